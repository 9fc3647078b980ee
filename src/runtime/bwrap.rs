//! The bubblewrap runtime, which needs no daemon and no root.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::config::{Mirror, Network};
use crate::error::{Context, Error, Result};
use crate::plan::Layout;
use crate::probe::mounts::Mount;
use crate::probe::namespaces;
use crate::protocol::{INIT_VERB, inside};
use crate::sys::command::output;
use crate::toolchain::{InUse, Pinned};
use crate::ui::Ui;

/// Ubuntu's AppArmor allows only the distribution's own copy.
const PREFERRED: &str = "/usr/bin/bwrap";
/// With this option of bubblewrap 0.12, a stale network mount is no error.
const SKIP_BROKEN_MOUNTS: &str = "--not-a-security-boundary";

/// One way to run bubblewrap.
#[derive(Clone)]
pub struct Bwrap {
    program: PathBuf,
    skips_broken_mounts: bool,
    /// Prevents `clean` from removing a pinned copy, which is one that cudabox has downloaded.
    _in_use: Option<Arc<InUse>>,
}

/// The ways to try, in order. If the host has no bubblewrap, downloads one.
pub fn find(mirror: Option<&Mirror>, ui: Ui) -> Result<Vec<Bwrap>> {
    let mut copies: Vec<_> = on_host().into_iter().map(|program| (program, None)).collect();
    if copies.is_empty() {
        namespaces::try_to_create()?;
        let fetch = || {
            let pinned = Pinned::bubblewrap()?;
            Ok((pinned.program(), Some(Arc::new(pinned.provide(mirror, ui)?))))
        };
        copies.push(
            fetch().map_err(|it: Error| it.hint("or install your distribution's bubblewrap"))?,
        );
    }
    let ways = |skips_broken_mounts| {
        copies.iter().cloned().map(move |(program, _in_use)| Bwrap {
            program,
            skips_broken_mounts,
            _in_use,
        })
    };
    Ok(ways(false).chain(ways(true)).collect())
}

fn on_host() -> Vec<PathBuf> {
    // A package can name its own `bwrap` at build time, as the Nix package does.
    let packaged = option_env!("CUDABOX_BWRAP").map(PathBuf::from);
    let on_path = which::which_all("bwrap").into_iter().flatten();
    let mut copies = Vec::new();
    for copy in which::which(PREFERRED).into_iter().chain(on_path).chain(packaged) {
        copies.extend(copy.canonicalize().ok().filter(|it| !copies.contains(it)));
    }
    copies
}

/// Fails unless bubblewrap can make a box here. Nothing is downloaded.
pub fn try_out() -> Result<()> {
    if on_host().is_empty() && !Pinned::bubblewrap().is_ok_and(|it| it.is_installed()) {
        return namespaces::try_to_create();
    }
    let mut first_error = None;
    for way in find(None, Ui::Silent)? {
        match way.try_out() {
            Ok(()) => return Ok(()),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error.map_or(Ok(()), Err)
}

impl Bwrap {
    fn base_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.skips_broken_mounts.then_some(SKIP_BROKEN_MOUNTS)).env_clear();
        command.args([
            "--unshare-user-try",
            "--cap-drop",
            "ALL",
            "--bind",
            "/",
            "/",
            "--dev",
            "/dev",
        ]);
        command
    }

    fn try_out(&self) -> Result<()> {
        let mut command = self.base_command();
        command.args(["/bin/sh", "-c", "echo works"]);
        let printed = output(command).context("it cannot be started")?;
        match String::from_utf8_lossy(&printed).lines().last().unwrap_or_default() {
            "works" => Ok(()),
            message => Err(explain_failure(message)),
        }
    }

    /// The box has the host's process IDs. The driver names its sockets after process IDs, so the
    /// names in two boxes cannot collide.
    ///
    /// `--die-with-parent` is not used. It misses a parent that dies early, and it would kill init
    /// (the box's first process) before init has killed the rest of the box.
    pub fn command(&self, layout: &Layout) -> Result<Command> {
        let mut command = self.base_command();
        add_hidden_options(&mut command, &Self::options(layout))
            .context("cannot pass bubblewrap its options")?;
        command.args(layout.init_argv(".".as_ref())).arg(INIT_VERB);
        Ok(command)
    }

    fn options(layout: &Layout) -> Vec<&OsStr> {
        let network = (layout.network == Network::None).then_some("--unshare-net");
        let first = ["--bind-try", "/dev/mqueue", "/dev/mqueue", "--tmpfs", inside::ROOT];
        let devices = layout.devices.iter().map(|node| ("--dev-bind", node, node));
        let mounts = layout.mounts.iter().map(|mount| {
            let option = match mount {
                Mount { read_only: true, .. } => "--ro-bind",
                Mount { source, .. } if source.starts_with("/dev") => "--dev-bind-try",
                // An entry of the host's /tmp may have been removed since it was probed.
                _ => "--bind-try",
            };
            (option, &mount.source, &mount.target)
        });
        let binds = devices.chain(mounts).flat_map(|(option, source, target)| {
            [option.as_ref(), source.as_os_str(), target.as_os_str()]
        });
        // Make /dev read-only, because a file that is created in the box's own /dev would be lost.
        // Outside a box, creating such a file fails too.
        let last = ["--remount-ro", "/dev", "--chdir", inside::ROOT].map(OsStr::new);
        network.into_iter().chain(first).map(OsStr::new).chain(binds).chain(last).collect()
    }
}

/// Passes options through a file, so that `pkill -f cudabox` does not match bubblewrap. If that
/// killed bubblewrap and cudabox just after bubblewrap's fork, the child would wait for ever.
fn add_hidden_options(command: &mut Command, options: &[&OsStr]) -> io::Result<()> {
    let file = File::from(memfd_create("options", MemfdFlags::CLOEXEC)?);
    let text =
        Vec::from_iter(options.iter().flat_map(|it| it.as_bytes().iter().copied().chain([0])));
    file.write_all_at(&text, 0)?;
    command.args(["--args", &file.as_raw_fd().to_string()]);
    // SAFETY: fcntl is async-signal-safe. bubblewrap closes the file once it has read it.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&file, FdFlags::empty())?)) };
    Ok(())
}

/// bubblewrap reports its errors only as text, so that text is examined here.
pub fn explain_failure(message: &str) -> Error {
    let error = Error::new(message.trim_start_matches("bwrap: "));
    let has_any = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    if has_any(&["Stale file handle", "not connected", "Host is down"]) {
        error.hint("unmount that file system, or install bubblewrap 0.12, which can skip it")
    } else if has_any(&["namespace", "uid map", "not permitted", "Permission denied"]) {
        namespaces::add_cause_and_remedy(error)
    } else {
        error.hint("--dry-run shows what it was asked to mount")
    }
}
