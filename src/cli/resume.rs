//! `cudabox resume`: puts this terminal on a detached session.

use super::options::SessionArguments;
use crate::detached::Client;
use crate::error::Result;
use crate::ui::Ui;

pub fn main(arguments: &SessionArguments) -> Result<u8> {
    Client::connect(&arguments.session)?.resume(Ui::Normal)
}
