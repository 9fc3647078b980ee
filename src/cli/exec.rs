//! `cudabox exec`: another command in a running session.

use crate::cli;
use crate::error::Result;
use crate::session::{Inherited, Visit, find_own};

pub fn main(arguments: &cli::Exec) -> Result<u8> {
    let inherited = Inherited::capture();
    let visit = Visit::begin(&find_own(&arguments.session)?)?;
    let is_shell = arguments.command.is_empty();
    let words = if is_shell { vec![visit.shell()] } else { arguments.command.clone() };
    visit.run(words, is_shell, &inherited)
}
