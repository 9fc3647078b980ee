//! From what a real GPU has recorded for the programs with planted bugs, to their reports.

pub fn dump_of(_name: &str) -> Vec<u8> {
    crate::crashes::recorded()
}
