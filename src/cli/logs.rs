//! `cudabox logs`: shows what a detached session has printed.

use super::options::SessionArguments;
use crate::detached::Directory;
use crate::error::Result;
use crate::ui;

pub fn main(arguments: &SessionArguments) -> Result<()> {
    let directory = Directory::find(&arguments.session)?;
    let ending =
        directory.ending().map(|it| format!("cudabox: session {} {it}\n", directory.name()));
    let log = directory.log();
    let newline = if log.is_empty() || log.ends_with('\n') { "" } else { "\n" };
    ui::report_bytes([&log, newline, &ending.unwrap_or_default()].concat().as_bytes())
}
