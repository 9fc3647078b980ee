//! cudabox beside its peers, as ratios of medians from one run.
//!
//! `cargo bench` measures what this machine allows, and names what it cannot. An argument picks one
//! part. `gpu`, `step`, `stacks`, `fault`, `kernel-12`, `kernel-13`, `attach-12` and `attach-13` need
//! a real GPU, and `lab` uses the simulated machine. `launches`, `interfaces`, `queue`, `detached` and
//! `evidence` are the parts of `lab`. `symbols` needs neither.

mod detached;
mod evidence;
mod gpu;
mod interfaces;
mod kernel_symbols;
#[allow(dead_code, reason = "the end-to-end suite uses the rest")]
#[path = "../../tests/e2e/lab/mod.rs"]
mod lab;
mod launches;
mod queue;
mod reports;
#[allow(dead_code, reason = "the end-to-end suite uses the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;
mod symbols;
mod table;

use self::lab::engines::Runtime;
use self::lab::user::User;
use self::support::Ready;

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |half: &str| named.is_empty() || named.iter().any(|name| name == half);
    table::heading();
    if is_wanted("gpu") {
        table::or_skipped("the real GPU", gpu::measure());
    }
    for (name, measure) in reports::MEASURES.into_iter().filter(|(name, _)| is_wanted(name)) {
        table::or_skipped(name, reports::run(measure));
    }
    if is_wanted("symbols") {
        table::or_skipped("symbols", symbols::measure());
    }
    for (name, series, measure) in kernel_symbols::MEASURES.into_iter().filter(|it| is_wanted(it.0))
    {
        table::or_skipped(name, kernel_symbols::run(series, measure));
    }
    let parts = [
        ("launches", &launches::MEASURES[..]),
        ("interfaces", &interfaces::MEASURES),
        ("queue", &queue::MEASURES),
        ("detached", &detached::MEASURES),
        ("evidence", &evidence::MEASURES),
    ];
    let wanted = parts.into_iter().filter(|(name, _)| is_wanted("lab") || is_wanted(name));
    let measures: Vec<_> = wanted.flat_map(|(_, measures)| measures).copied().collect();
    if !measures.is_empty() {
        table::or_skipped("the simulated machine", in_the_lab(&measures));
    }
}

fn in_the_lab(measures: &[(&str, launches::Measure)]) -> Ready {
    lab::enter()?;
    lab::install_tools();
    for (name, measure) in measures {
        let user = User::new(Runtime::Bwrap);
        user.uses_machine("four-free");
        table::or_skipped(name, measure(&user));
    }
    Ok(())
}
