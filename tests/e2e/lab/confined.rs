//! Runs this suite again in a place that forbids user namespaces: a default Docker container, or a
//! virtual machine with Debian's kernel.
//!
//! The inner suite is root there, and makes an ordinary user for each test as usual. It uses the
//! tools that the outer suite has installed, and its boxes are on Landlock.

use std::panic::{UnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;
use std::{env, fs, io};

use super::engines::Runtime;
use super::user::User;
use super::{LAB, SOURCE, SUITE, images, vm};
use crate::support::run::Ended;
use crate::support::{Ready, TIMEOUT};

const VARIABLE: &str = "CUDABOX_LAB";
/// Where the inner suite finds the outer one's `/etc`.
const OUTER_ETC: &str = "/srv/etc";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Container,
    VirtualMachine,
}

struct MountsForbidden;

/// `None` in the outer suite.
pub static PLACE: LazyLock<Option<Place>> = LazyLock::new(|| match &*env::var(VARIABLE).ok()? {
    "container" => Some(Place::Container),
    _ => Some(Place::VirtualMachine),
});

/// The runtime of a test that runs only once.
pub fn usual_runtime() -> Runtime {
    if PLACE.is_some() { Runtime::Landlock } else { Runtime::Bwrap }
}

/// Docker's seccomp filter forbids mounts, and keeps address randomization on.
pub fn in_container() -> bool {
    *PLACE == Some(Place::Container)
}

/// Call this before faking a part of the machine with a mount. In a container it ends the test.
pub fn needs_mounts() {
    if in_container() {
        resume_unwind(Box::new(MountsForbidden));
    }
}

/// Runs a test, which is skipped if it [`needs_mounts`] and cannot have them.
pub fn skipping_mounts(test: impl FnOnce() -> Ready + UnwindSafe) -> Ready {
    catch_unwind(test).unwrap_or_else(|cause| match cause.is::<MountsForbidden>() {
        true => Err("its machine is faked with a mount".into()),
        false => resume_unwind(cause),
    })
}

/// Does for the inner suite what needs no mounts.
pub(super) fn enter() -> io::Result<()> {
    ["/dev/dri", "/dev/infiniband", "/dev/nvidia-caps"].iter().try_for_each(fs::create_dir)?;
    // A container's first process must reap the orphans.
    super::continue_in_child()?;
    let mut nodes = super::STAND_INS.split(' ').chain(["nvidiactl"]);
    nodes.try_for_each(|node| super::make_node(&format!("/dev/{node}")))
}

/// The shell script that starts the inner suite.
fn script(place: &str, arguments: &str) -> String {
    format!(
        "tar -C {OUTER_ETC} -c --ignore-failed-read . 2>/dev/null | \
         tar -C /etc -x --overwrite; umask 022; \
         {VARIABLE}={place} INSTA_UPDATE=no INSTA_WORKSPACE_ROOT={SOURCE} PATH=$PATH:/usr/sbin exec {SUITE} {arguments}"
    )
}

/// The container has Docker's own seccomp filter and capabilities, so even its root cannot mount.
pub fn run_in_container(user: &User, arguments: &str) -> Ended {
    images::registry();
    let docker = format!(
        "docker run --rm --network none -v /usr:/usr:ro -v /opt:/opt:ro -v {LAB}:{LAB}:ro \
         -v /etc:{OUTER_ETC}:ro -e PATH lab-base sh -c \"$0\""
    );
    // Not `run`, whose time limit is that of one command.
    user.shell(&docker).arg(script("container", arguments)).output().unwrap().into()
}

/// The kernel has Yama on, and user namespaces off.
pub fn run_in_virtual_machine(user: &User, arguments: &str) -> Ended {
    let setup = format!(
        "uid=0; echo 0 >/proc/sys/user/max_user_namespaces; cd /host; mkdir /lab; mount --bind .{LAB} /lab
        mount -t tmpfs tmpfs srv; mkdir .{LAB} .{OUTER_ETC}; mount --bind /lab .{LAB}
        ip link set lo up; hostname lab; mount --bind etc .{OUTER_ETC}; mount -t tmpfs -o mode=755 tmpfs etc"
    );
    let time_limit = TIMEOUT * if arguments.is_empty() { 60 } else { 8 };
    let [ended] = vm::run(user, &setup, [&script("machine", arguments)], time_limit);
    ended
}
