//! Execute, outside the box: a session from its first file to its last.

mod attend;
mod delivery;
mod ending;
mod errand;
mod inherited;
mod input;
mod leftovers;
mod start;
mod store;
mod terminal;
mod typing;
mod visit;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;

use self::ending::{Ending, Interrupt};
pub use self::errand::Errand;
pub use self::inherited::Inherited;
pub use self::store::{Store, lay_out};
pub use self::visit::{Visit, find_own, find_own_exactly};
use crate::error::{Context, Error, Result};
use crate::lease::Lease;
use crate::plan::{Plan, SessionPaths};
use crate::probe::{devices, process, user};
use crate::protocol::{Channel, ToInit};
use crate::runtime::Runtime;
use crate::sys::signals::{status_after, stop_catching};
use crate::text::listed;
use crate::toolchain::InUse;
use crate::ui::Ui;

/// What marks a session's place on the machine. Init takes both over, and holds them to its end.
pub struct Standing {
    pub info: UnixListener,
    pub lease: Option<Lease>,
}

/// Checks the plan's GPU nodes and fetches its tools, which stay for as long as the result is held.
pub fn equip(plan: &Plan, ui: Ui) -> Result<Vec<Option<InUse>>> {
    let mut nvidia = plan.layout.devices.iter().filter(|node| devices::is_nvidia(node));
    nvidia.try_for_each(|node| devices::check(node))?;
    plan.tools.each().map(|tool| tool.provide(plan.mirror.as_ref(), ui)).collect()
}

/// Carries out a plan, and returns the command's exit status.
pub fn run(plan: &Plan, standing: Standing, inherited: &Inherited, ui: Ui) -> Result<u8> {
    let _in_use = equip(plan, ui)?;
    let runtimes = Runtime::candidates(plan, ui);

    // From here on there is something to clear away, so no signal may simply end cudabox.
    let mut signals = inherited.catch_signals().context("cannot catch signals")?;
    let store = Store::open(&plan.site.root)?;
    store.sweep(ui);
    let scratch = store.begin(plan)?;
    let door = scratch.listen(SessionPaths::DOOR).context("cannot make the session's socket")?;
    let stage = start::Stage { plan, scratch: &scratch, lease: standing.lease.as_ref(), ui };
    let outcome = match stage.first_that_works(&runtimes, &mut signals) {
        Ok(start::Outcome::Started(running)) => {
            announce(plan, &running, ui);
            let channel = &running.channel;
            let status = hand_over(channel, door, standing).and_then(|()| {
                attend::job(channel, &plan.job, plan.manner, inherited, &mut signals)
            });
            running.finish(&mut signals, ui);
            status.unwrap_or_else(|_| {
                Err(Error::new("the box ended before its command did")
                    .hint("its init was killed: by hand, by the engine, or for lack of memory"))
            })
        }
        Ok(start::Outcome::Interrupted(signal)) => Ok(Ending {
            status: status_after(signal.as_raw()),
            interrupt: (signal == Signal::INT).then_some(Interrupt::Forwarded),
        }),
        Err(error) => Err(error),
    };
    scratch.settle(&plan.tmp, ui);
    stop_catching();
    outcome.map(Ending::pass_on)
}

/// cudabox keeps no copy, so that a suspended one holds nothing once its box has been stopped.
fn hand_over(channel: &Channel, door: UnixListener, standing: Standing) -> io::Result<()> {
    let mut files = vec![door.as_fd(), standing.info.as_fd()];
    files.extend(standing.lease.as_ref().map(AsFd::as_fd));
    channel.send(&ToInit::Keep, &files)
}

fn announce(plan: &Plan, running: &start::Running, ui: Ui) {
    match running.runtime {
        Runtime::Engine(engine) => ui.note(format!("{}, on {engine}", plan.headline())),
        _ => ui.note(plan.headline()),
    }
    plan.notes.iter().for_each(|note| ui.note(note));

    let mut lost = user::extra_groups();
    if let Some(kept) = running.init().and_then(process::groups) {
        lost.retain(|group| !kept.contains(group));
        if !lost.is_empty() {
            ui.notice(format!(
                "the box has lost your groups {}: Podman keeps them only with crun, and in an image only from 4.5",
                listed(lost.into_iter().map(user::group_name))
            ));
        }
    }
}
