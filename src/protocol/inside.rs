//! cudabox's own paths in a box. They are under `/dev`, the only directory in which a box can
//! create mount points without changing the host.

use std::path::{Path, PathBuf};

/// A tmpfs that allows programs to run.
pub const ROOT: &str = "/dev/cudabox";
/// cudabox's executable, which runs as init (the box's first process), relative to [`ROOT`].
pub const INIT: &str = "init";
/// The scripts that start the tools, relative to [`ROOT`]. It is first on `PATH`.
pub const BIN: &str = "bin";
/// In an image, the host's libraries that init needs, relative to [`ROOT`].
pub const LIBRARIES: &str = "lib";
/// In an image, the host's dynamic loader, relative to [`ROOT`].
pub const LOADER: &str = "lib/init";
/// With Docker or Podman, the socket through which init reaches cudabox, relative to [`ROOT`]. In a
/// devcontainer, this is instead the directory that holds the start permit.
pub const CONTROL: &str = "control";
/// The box's GPUs, for a cudabox that is started inside it.
pub const GPUS: &str = "/dev/cudabox/gpus";
/// In an image, links to the host driver's libraries.
pub const DRIVER: &str = "/dev/cudabox/driver";
/// The session's directory of artifacts.
pub const ARTIFACTS: &str = "/dev/cudabox/artifacts";
/// An image's home directory, if the box has the host's `/tmp`.
pub const HOME: &str = "/dev/cudabox/home";

/// Paths that an engine creates in every container.
pub const ENGINE_PATHS: [&str; 10] = [
    "/.dockerenv",
    "/dev",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/mtab",
    "/etc/resolv.conf",
    "/proc",
    "/run/.containerenv",
    "/run/secrets",
    "/sys",
];

/// The absolute path of one of the relative names above.
pub fn path(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

/// Starts cudabox in an image, whose own loader and libraries may be too old for it. `root` is
/// a path to [`ROOT`].
pub fn command_in_image(root: impl AsRef<Path>) -> [String; 4] {
    let path = |name| root.as_ref().join(name).display().to_string();
    [path(LOADER), "--library-path".into(), path(LIBRARIES), path(INIT)]
}
