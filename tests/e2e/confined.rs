//! This suite again, where user namespaces are forbidden.

use std::env;

use crate::lab::user::User;
use crate::lab::{confined, images, vm};
use crate::support::Ready;
use crate::support::run::Ended;
use crate::tests;

tests! {
    BWRAP: [the_suite_passes_under_debians_kernel],
    DOCKER: [the_suite_passes_in_a_default_container],
}

/// Emulation is slow, so by default the virtual machine runs only some of the tests of every runtime.
/// The rest of those run on Landlock in the container and in the outer suite.
const IN_VIRTUAL_MACHINE: &str = "::landlock --skip contention:: --skip stress:: --skip leases:: \
                                  --skip streams:: --skip symbols:: --skip terminal:: --skip differential::";
/// The tests that are skipped for these reasons run in the outer suite.
const KNOWN_LIMITS: [&str; 2] = ["is faked with a mount)", "needs namespaces)"];

/// `CONFINED_TESTS` has the arguments for the inner suite. If it is empty, all tests run.
fn filters(default: &str) -> String {
    env::var("CONFINED_TESTS").unwrap_or(default.into())
}

/// Reports what the inner suite has skipped, and its totals.
#[expect(clippy::print_stderr, reason = "skipped tests are reported by name")]
fn check(place: &str, ended: Ended) -> Ready {
    let ended = ended.exits(0).never_shows("ok. 0 passed");
    let skipped = Vec::from_iter(ended.stdout.lines().filter(|it| it.contains("... ignored")));
    let totals = ended.stdout.lines().filter(|it| it.starts_with("test result"));
    for line in skipped.iter().copied().chain(totals) {
        eprintln!("{place}: {}", line.trim_start_matches("test "));
    }
    let unexpected = skipped.iter().find(|it| !KNOWN_LIMITS.iter().any(|why| it.ends_with(why)));
    unexpected.map_or(Ok(()), |line| Err((*line).into()))
}

fn the_suite_passes_in_a_default_container(user: User) -> Ready {
    images::ready()?;
    check("in the container", confined::run_in_container(&user, &filters("")))
}

fn the_suite_passes_under_debians_kernel(user: User) -> Ready {
    vm::ready()?;
    let ended = confined::run_in_virtual_machine(&user, &filters(IN_VIRTUAL_MACHINE));
    check("under Debian's kernel", ended)
}
