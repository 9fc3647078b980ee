//! Counts a process's references to its primary CUDA contexts.
//!
//! Only the release of the last reference destroys a context. A library may retain and release one
//! in each of its calls, so the other releases must not be delayed.

use std::collections::HashMap;

use rustix::process::Pid;

/// A `CUdevice`.
pub type Device = i32;

/// Each method takes `threads`, which lists the driver's threads for the process's contexts.
#[derive(Default)]
pub struct PrimaryContexts(HashMap<Device, Context>);

#[derive(Default)]
struct Context {
    references: u32,
    /// The latest call, if it should have created or destroyed the context.
    change: Option<Change>,
}

struct Change {
    caller: Pid,
    threads_before: Vec<Pid>,
}

impl PrimaryContexts {
    pub fn retain(&mut self, device: Device, caller: Pid, threads: impl Fn() -> Vec<Pid>) {
        let context = self.0.entry(device).or_default();
        // Another thread's call may not have run yet.
        let finished = context.change.take().filter(|it| it.caller == caller);
        if let Some(change) = finished.filter(|it| it.threads_before == threads()) {
            context.references = match context.references {
                // The context has outlived its last release, so it has a reference that was missed.
                // One thread can pass a breakpoint unseen while another steps over it.
                0 if !change.threads_before.is_empty() => 1,
                // The first retain has failed, as when the GPU's memory is full.
                _ => 0,
            };
        }
        context.references += 1;
        if context.references == 1 {
            context.change = Some(Change { caller, threads_before: threads() });
        }
    }

    /// Returns whether this release may destroy the context.
    pub fn release(&mut self, device: Device, caller: Pid, threads: impl Fn() -> Vec<Pid>) -> bool {
        let context = self.0.entry(device).or_default();
        context.references = context.references.saturating_sub(1);
        let is_last = context.references == 0;
        context.change = is_last.then(|| Change { caller, threads_before: threads() });
        is_last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: Pid = Pid::INIT;

    fn threads(ids: &[i32]) -> impl Fn() -> Vec<Pid> {
        || ids.iter().map(|&id| Pid::from_raw(id).unwrap()).collect()
    }

    #[test]
    fn each_device_has_its_own_count() {
        let mut contexts = PrimaryContexts::default();
        contexts.retain(0, CALLER, threads(&[]));
        [0, 1].into_iter().for_each(|device| contexts.retain(device, CALLER, threads(&[7])));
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
    fn a_retain_that_failed_is_not_counted() {
        let mut contexts = PrimaryContexts::default();
        (0..3).for_each(|_| contexts.retain(1, CALLER, threads(&[7])));
        assert!(contexts.release(1, CALLER, threads(&[7, 8])));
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
