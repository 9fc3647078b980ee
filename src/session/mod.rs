//! Execute, outside the box: a session from its first file to its last.

mod attend;
mod errand;
mod inherited;
mod leftovers;
mod start;
mod store;
mod terminal;

pub use self::errand::{errand, outcome_of};
pub use self::inherited::Inherited;
pub use self::store::Store;
use crate::error::{Context, Result};
use crate::events::status_after;
use crate::host::{devices, process, user};
use crate::plan::Plan;
use crate::runtime::Runtime;
use crate::ui::{Ui, listed};

/// Carries out a plan, and returns the command's exit status.
pub fn run(plan: &Plan, inherited: &Inherited, ui: Ui) -> Result<u8> {
    let mut nvidia = plan.layout.devices.iter().filter(|node| devices::is_nvidia(node));
    nvidia.try_for_each(|node| devices::check(node))?;
    let provided = plan.tools.each().map(|tool| tool.provide(plan.mirror.as_ref(), ui));
    let _in_use = provided.collect::<Result<Vec<_>>>()?;
    let runtimes = Runtime::candidates(plan, ui);

    // From here on there is something to clear away, so no signal may simply end cudabox.
    let mut signals = inherited.catch_signals().context("cannot catch signals")?;
    let store = Store::open(&plan.site.root)?;
    store.sweep(ui);
    let scratch = store.begin(plan)?;
    let outcome = match start::first_that_works(&runtimes, plan, &scratch, &mut signals, ui) {
        Ok(start::Outcome::Started(running)) => {
            announce(plan, &running, ui);
            let status = attend::command(&running.channel, plan, inherited, &mut signals);
            running.finish(&mut signals, ui);
            status
        }
        Ok(start::Outcome::Interrupted(signal)) => Ok(status_after(signal.as_raw())),
        Err(error) => Err(error),
    };
    scratch.settle(&plan.tmp, ui);
    outcome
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
                "the box has lost your groups {}: Podman keeps them only with crun",
                listed(lost.into_iter().map(user::group_name))
            ));
        }
    }
}
