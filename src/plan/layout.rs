//! What a runtime must build around init, on top of the host's files or an image, and a fresh `/dev`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::image::Furnishings;
use super::{PlanInputs, SessionPaths, TmpPlan};
use crate::config::Network;
use crate::error::{Error, Result};
use crate::probe::display::X_SOCKETS;
use crate::probe::facts::HostFacts;
use crate::probe::mounts::Mount;
use crate::probe::tmp::TMP;

/// cudabox's own paths in a box. Only under `/dev` can they be made without touching the host.
pub mod inside {
    /// A tmpfs that allows programs to run.
    pub const OWN: &str = "/dev/cudabox";
    pub const INIT: &str = "/dev/cudabox/init";
    pub const SOCKET: &str = "/dev/cudabox/control";
    /// In an image, the host driver's libraries under each of their names.
    pub const DRIVER: &str = "/dev/cudabox/driver";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Parents come before their children.
    pub mounts: Vec<Mount>,
    pub devices: Vec<PathBuf>,
    pub network: Network,
    pub shares_process_ids: bool,
    /// What stands under the mounts, if not the host's files.
    pub image: Option<String>,
    /// The words that come before init's own path.
    pub loader: Vec<String>,
}

impl Layout {
    pub(super) fn new(
        wish: &PlanInputs,
        site: &SessionPaths,
        tmp: &TmpPlan,
        found: &HostFacts,
        furnishings: &Furnishings,
    ) -> Result<Self> {
        let image = wish.image.as_ref();
        let place = if image.is_some() { Path::new(TMP) } else { &found.real_tmp };
        let bound: Vec<_> = tmp
            .bound()
            .map(|name| Mount::writable(Path::new(TMP).join(name), place.join(name)))
            .collect();
        let mut mounts = vec![
            Mount::read_only(&found.cudabox, inside::INIT),
            Mount::writable(site.directory().join(SessionPaths::SOCKET), inside::SOCKET),
            Mount::writable(site.tmp(), place),
        ];
        mounts.extend(bound.clone());
        for mount in &found.mounts {
            check(mount, &found.display_sockets, place)?;
        }
        for mount in furnishings.mounts.iter().chain(&found.mounts) {
            mounts.retain(|earlier| earlier.target != mount.target);
            mounts.push(mount.clone());
        }
        let is_in_view = |socket: &&PathBuf| {
            let shown = match socket.starts_with(place) {
                true => bound.iter().any(|it| socket.starts_with(&it.target)),
                false => image.is_none_or(|image| socket.starts_with(&image.project)),
            };
            shown && !found.mounts.iter().any(|mount| socket.starts_with(&mount.target))
        };
        for socket in found.display_sockets.iter().filter(is_in_view) {
            mounts.retain(|earlier| earlier.target != *socket);
            mounts.push(Mount::read_only("/dev/null", socket));
        }
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(Self {
            mounts,
            devices: found.devices.clone(),
            network: wish.settings.network.unwrap_or_default(),
            shares_process_ids: wish.task.editor().is_some_and(|editor| editor.is_outside_a_box),
            image: image.map(|wish| wish.image.id.clone()),
            loader: furnishings.loader.clone(),
        })
    }
}

/// A `--mount` must not undo what the box is for.
fn check(mount: &Mount, display_sockets: &[PathBuf], tmp: &Path) -> Result<()> {
    let Mount { source, target, .. } = mount;
    let holds = |path: &Path, inner: &Path| inner.starts_with(path);
    let is_shared_memory = |path: &Path| path.parent().is_some_and(|it| it.starts_with("/dev/shm"));
    let is_dev = |path: &Path| {
        holds(path, "/dev".as_ref()) || (path.starts_with("/dev") && !is_shared_memory(path))
    };
    let mut sockets = display_sockets.iter().map(PathBuf::as_path).chain([X_SOCKETS.as_ref()]);
    let (why, hint) = if is_dev(source) {
        ("it would bring in the host's devices", "use --gpu or --device, or mount less")
    } else if source.starts_with("/proc") {
        ("it would bring in the host's processes", "the box has a /proc of its own")
    } else if sockets.any(|socket| holds(source, socket)) {
        ("it would bring in a display's socket", "mount only the entries in it that you need")
    } else if is_dev(target) || target.starts_with("/proc") || target == tmp {
        ("its target must stay the box's own", "choose another target")
    } else {
        return Ok(());
    };
    let refusal = format!("cannot mount {} at {}", source.display(), target.display());
    Err(Error::new(refusal).cause(why).hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mount_undoes_the_box() {
        let sockets = ["/run/user/7/wayland-0".into()];
        for (source, target, allowed) in [
            ("/data", "/mnt", true),
            ("/tmp/data", "/tmp/data", true),
            ("/dev/shm/set", "/dev/shm/set", true),
            ("/run/user/7/keyring", "/mnt", true),
            ("/", "/mnt", false),
            ("/dev", "/mnt", false),
            ("/dev/dri", "/mnt", false),
            ("/dev/shm", "/dev/shm", false),
            ("/proc/1", "/mnt", false),
            ("/tmp", "/mnt", false),
            ("/tmp/.X11-unix", "/tmp/.X11-unix", false),
            ("/run/user", "/mnt", false),
            ("/data", "/tmp", false),
            ("/data", "/dev/dri", false),
            ("/data", "/", false),
        ] {
            let verdict = check(&Mount::writable(source, target), &sockets, TMP.as_ref());
            assert_eq!(verdict.is_ok(), allowed, "{source} at {target}");
        }
    }
}
