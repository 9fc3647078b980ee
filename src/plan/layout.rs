//! The mounts, devices and network that a runtime must give a box.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::image::ImagePlan;
use super::tmpdir::TmpdirPlan;
use super::{HostSetup, Placement, PlanInputs, SessionPaths, TmpPlan};
use crate::config::Network;
use crate::error::{Error, Result};
use crate::probe::display::X_SOCKETS;
use crate::probe::facts::HostFacts;
use crate::probe::mounts::{Mount, SHARED_MEMORY};
use crate::probe::tmp::{Entry, HOME, TMP};
use crate::protocol::inside;

/// A box starts with the files of the host or of an image, and a fresh `/dev`. The layout is what
/// the runtime adds to those.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Sorted so that a directory is mounted before anything inside it.
    pub mounts: Vec<Mount>,
    pub devices: Vec<PathBuf>,
    pub network: Network,
    /// The box must have the host's process IDs, even if it is a container. A bubblewrap box always
    /// has them.
    pub needs_host_pids: bool,
    /// The ID of the image, if there is one.
    pub image: Option<String>,
    /// Init (the box's first process) must be started through the host's dynamic loader, which is
    /// among the mounts.
    pub has_loader: bool,
}

impl Layout {
    /// The command line that starts init, given the path of [`inside::ROOT`].
    ///
    /// A session passes `.` and starts init in that directory. Init then has no `cudabox` in its
    /// arguments, so `pkill -9 -f cudabox` leaves it alive to clean up.
    pub fn init_argv(&self, root: &Path) -> Vec<String> {
        match self.has_loader {
            true => inside::command_in_image(root).into(),
            false => vec![root.join(inside::INIT).display().to_string()],
        }
    }
}

/// The parts of a plan that decide what is mounted.
pub(super) struct LayoutInputs<'a> {
    pub inputs: &'a PlanInputs<'a>,
    pub facts: &'a HostFacts,
    pub tmp: &'a TmpPlan,
    pub tmpdir: &'a TmpdirPlan,
    pub image: &'a ImagePlan,
}

impl LayoutInputs<'_> {
    /// Also adds to `setup` the directories, links and mount points that the layout depends on.
    pub fn layout(&self, setup: &mut HostSetup) -> Result<Layout> {
        let Self { inputs, facts, .. } = self;
        let paths = inputs.paths();
        let mut mounts = vec![Mount::read_only(&facts.executable, inside::path(inside::INIT))];
        mounts.extend(self.tmp_mounts(&paths, setup));
        if inputs.placement != Placement::Devcontainer {
            mounts.push(Mount::writable(SHARED_MEMORY, SHARED_MEMORY));
        }
        if inputs.workload.has_artifacts {
            mounts.push(Mount::writable(paths.file(SessionPaths::ARTIFACTS), inside::ARTIFACTS));
        }
        mounts.extend(self.image.mounts.iter().chain(&inputs.workload.mounts).cloned());
        for mount in &facts.mounts {
            check(mount, &facts.display_sockets, self.tmp_target())?;
            mounts.push(Mount { target: self.in_moved_home(&mount.target), ..mount.clone() });
        }
        for path in self.tmpdir.host_paths() {
            let target = self.under_tmp_target(path);
            let is_read_only = covering_mount(&target, &mounts).is_some_and(|it| it.read_only);
            if is_read_only || !self.is_visible(&target, &mounts) {
                mounts.push(Mount::writable(path, target));
            }
        }
        let sockets = facts.display_sockets.iter().filter(|it| self.is_visible(it, &mounts));
        let covers: Vec<_> = sockets.map(|socket| Mount::read_only("/dev/null", socket)).collect();

        // Of two mounts with one target, the later one wins.
        let by_target = mounts.into_iter().chain(covers).map(|it| (it.target.clone(), it));
        let mounts: Vec<_> = BTreeMap::from_iter(by_target).into_values().collect();
        setup.mount_points = mount_points(&mounts, &paths.file(SessionPaths::TMP));
        let image = inputs.image.as_ref();
        Ok(Layout {
            mounts,
            devices: facts.devices.clone(),
            network: inputs.settings.network.unwrap_or_default(),
            needs_host_pids: inputs.workload.needs_host_pids,
            image: image.map(|inputs| inputs.image.id.clone()),
            has_loader: image.is_some_and(|inputs| inputs.imports.loader.is_some()),
        })
    }

    fn tmp_mounts(&self, paths: &SessionPaths, setup: &mut HostSetup) -> Vec<Mount> {
        let (private, target) = (paths.file(SessionPaths::TMP), self.tmp_target());
        let home = self.inputs.image.as_ref().map(|_| private.join("home"));
        setup.directories.extend([private.clone()].into_iter().chain(home.clone()));
        let TmpPlan::Private(shared) = self.tmp else {
            let mut mounts = vec![Mount::writable(TMP, target)];
            mounts.extend(home.map(|home| Mount::writable(home, inside::HOME)));
            // Hide the X server's sockets behind an empty directory, but only if the host has their
            // directory. If it is missing, the runtime would create it on the host, and that would
            // block other users' X servers.
            if self.facts.has_x_socket_directory {
                let empty = paths.file("x11");
                mounts.push(Mount::writable(&empty, self.under_tmp_target(X_SOCKETS.as_ref())));
                setup.directories.push(empty);
            }
            return mounts;
        };
        let mut mounts = vec![Mount::writable(&private, target)];
        for (name, entry) in shared {
            match entry {
                Entry::Link(to) => setup.links.push((private.join(name), to.clone())),
                _ => mounts.push(Mount::writable(Path::new(TMP).join(name), target.join(name))),
            }
        }
        mounts
    }

    /// Where the box's `/tmp` is mounted. The host's `/tmp` may be a symbolic link, so a box with
    /// the host's files uses the real path.
    fn tmp_target(&self) -> &Path {
        if self.inputs.image.is_some() { TMP.as_ref() } else { &self.facts.real_tmp }
    }

    fn under_tmp_target(&self, path: &Path) -> PathBuf {
        path.strip_prefix(TMP).map_or_else(|_| path.into(), |rest| self.tmp_target().join(rest))
    }

    /// An image's home is usually `/tmp/home`, but is elsewhere if the box has the host's `/tmp`.
    /// This moves a mount's target in the same way.
    fn in_moved_home(&self, target: &Path) -> PathBuf {
        let rest = target.strip_prefix(HOME).ok().filter(|_| self.inputs.image.is_some());
        rest.map_or_else(|| target.into(), |rest| self.tmp.image_home().join(rest))
    }

    /// Whether the box sees the host's own file at this path.
    fn is_visible(&self, path: &Path, mounts: &[Mount]) -> bool {
        match covering_mount(path, mounts) {
            Some(mount) => self.under_tmp_target(&mount.source) == mount.target,
            None => self.inputs.image.is_none(),
        }
    }
}

/// The deepest mount that is at or above `path`.
fn covering_mount<'a>(path: &Path, mounts: &'a [Mount]) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.target)).max_by_key(|mount| &mount.target)
}

/// The mount points that must exist in the private directory `backing`, each with the source that
/// is mounted on it. cudabox creates them first. Otherwise Docker or Podman would create them as
/// root, and the user could not remove them.
fn mount_points(mounts: &[Mount], backing: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mount_point = |(index, mount): (usize, &Mount)| {
        let parent = covering_mount(&mount.target, &mounts[..index])?;
        let point = parent.source.join(mount.target.strip_prefix(&parent.target).ok()?);
        point.starts_with(backing).then(|| (point, mount.source.clone()))
    };
    mounts.iter().enumerate().filter_map(mount_point).collect()
}

/// Refuses a `--mount` that would expose something that the box hides, or cover something that the
/// box needs.
fn check(mount: &Mount, display_sockets: &[PathBuf], tmp: &Path) -> Result<()> {
    let Mount { source, target, .. } = mount;
    let touches_dev = |path: &Path| {
        Path::new("/dev").starts_with(path)
            || (path.starts_with("/dev") && !path.starts_with(SHARED_MEMORY))
    };
    let mut sockets = display_sockets.iter().map(PathBuf::as_path).chain([X_SOCKETS.as_ref()]);
    let (why, hint) = if touches_dev(source) {
        ("it would bring in the host's devices", "use --gpu or --device, or mount less")
    } else if source.starts_with("/proc") {
        ("it would bring in the host's processes", "the box already has a /proc")
    } else if sockets.any(|socket| socket.starts_with(source)) {
        ("it would bring in a display's socket", "mount only the entries in it that you need")
    } else if touches_dev(target) || target.starts_with("/proc") || target == tmp {
        ("the box needs its own files at that target", "choose another target")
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
    fn no_mount_brings_back_what_the_box_hides() {
        let sockets = ["/run/user/7/wayland-0".into()];
        for (source, target, is_allowed) in [
            ("/data", "/mnt", true),
            ("/tmp/data", "/tmp/data", true),
            ("/dev/shm/set", "/dev/shm/set", true),
            ("/run/user/7/keyring", "/mnt", true),
            ("/", "/mnt", false),
            ("/dev", "/mnt", false),
            ("/dev/dri", "/mnt", false),
            ("/proc/1", "/mnt", false),
            ("/tmp", "/mnt", false),
            ("/tmp/.X11-unix", "/tmp/.X11-unix", false),
            ("/run/user", "/mnt", false),
            ("/data", "/tmp", false),
            ("/data", "/dev/dri", false),
            ("/data", "/", false),
        ] {
            let result = check(&Mount::writable(source, target), &sockets, TMP.as_ref());
            assert_eq!(result.is_ok(), is_allowed, "{source} at {target}");
        }
    }
}
