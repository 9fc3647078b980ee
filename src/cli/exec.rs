//! `cudabox exec`: runs another command in a running session.

use std::ffi::OsString;

use clap::Args;

use super::options::HostOption;
use crate::error::Result;
use crate::plan::Streams;
use crate::probe::user;
use crate::session::{SessionClient, find_own};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The session's name, or the start of it
    session: String,
    /// A command, followed by its own arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(Arguments { session, command, .. }: &Arguments) -> Result<u8> {
    let client = SessionClient::connect(&find_own(session)?)?;
    // Use the session's SHELL, because the caller's shell may not exist in the session's image.
    let shell = || user::shell(&client.details.job.environment.iter().cloned().collect());
    let argv = if command.is_empty() { vec![shell()] } else { command.clone() };
    client.exec(argv, Streams { is_interactive: command.is_empty(), ..Streams::default() })
}
