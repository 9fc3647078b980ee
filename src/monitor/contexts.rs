//! Counts a process's references to its primary CUDA contexts.
//!
//! Only the release of the last reference destroys a context. A library may retain and release one
//! in each of its calls, so the other releases must not be delayed.

use std::collections::HashMap;

use rustix::process::Pid;

/// A `CUdevice`.
pub type Device = i32;

#[derive(Default)]
pub struct PrimaryContexts(HashMap<Device, Context>);

#[derive(Default)]
struct Context {
    references: u32,
    /// Present while the count is zero.
    last_release: Option<Release>,
}

struct Release {
    caller: Pid,
    context_threads: Vec<Pid>,
}

/// In both methods, `threads` lists the threads that the driver has for the process's contexts.
impl PrimaryContexts {
    pub fn retain(&mut self, device: Device, caller: Pid, threads: impl FnOnce() -> Vec<Pid>) {
        let context = self.0.entry(device).or_default();
        // Another thread's release may not have run yet.
        let finished = context.last_release.take().filter(|it| it.caller == caller);
        // A context that has outlived its last release has a reference that was not counted. One
        // thread can pass a breakpoint unseen while another steps over it.
        let has_survived = finished
            .is_some_and(|it| !it.context_threads.is_empty() && it.context_threads == threads());
        context.references += 1 + u32::from(has_survived);
    }

    /// Returns whether this release may destroy the context.
    pub fn release(
        &mut self,
        device: Device,
        caller: Pid,
        threads: impl FnOnce() -> Vec<Pid>,
    ) -> bool {
        let context = self.0.entry(device).or_default();
        context.references = context.references.saturating_sub(1);
        let is_last = context.references == 0;
        context.last_release = is_last.then(|| Release { caller, context_threads: threads() });
        is_last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: Pid = Pid::INIT;

    fn threads(ids: &[i32]) -> impl FnOnce() -> Vec<Pid> {
        || ids.iter().map(|&id| Pid::from_raw(id).unwrap()).collect()
    }

    #[test]
    fn each_device_has_its_own_count() {
        let mut contexts = PrimaryContexts::default();
        [0, 0, 1].into_iter().for_each(|device| contexts.retain(device, CALLER, threads(&[])));
        let are_last = [0, 1, 0].map(|device| contexts.release(device, CALLER, threads(&[7, 8])));
        assert_eq!(are_last, [false, true, true]);
    }

    #[test]
    fn a_context_that_is_made_again_starts_from_zero() {
        let mut contexts = PrimaryContexts::default();
        for own in [8, 9, 10] {
            contexts.retain(1, CALLER, threads(&[7]));
            assert!(contexts.release(1, CALLER, threads(&[7, own])));
        }
    }

    #[test]
    fn a_reference_that_was_missed_costs_one_delay() {
        let mut contexts = PrimaryContexts::default();
        let are_last = [(); 3].map(|()| {
            contexts.retain(0, CALLER, threads(&[7]));
            contexts.release(0, CALLER, threads(&[7]))
        });
        assert_eq!(are_last, [true, false, false]);
        assert!(contexts.release(0, CALLER, threads(&[7])));
    }

    #[test]
    fn a_retain_during_another_threads_delay_counts_once() {
        let mut contexts = PrimaryContexts::default();
        for caller in threads(&[2, 3, 4])() {
            contexts.retain(0, caller, threads(&[7]));
            assert!(contexts.release(0, caller, threads(&[7])));
        }
    }
}
