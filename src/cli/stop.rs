//! `cudabox stop`: ends a session.

use clap::Args;

use super::options::HostOption;
use crate::error::Result;
use crate::session;
use crate::ui::Ui;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The session's whole name
    session: String,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let session = session::find_own_exactly(&arguments.session)?;
    session::stop(&session)?;
    Ui::Normal.note(format!("stopped {}", session.info.name));
    Ok(())
}
