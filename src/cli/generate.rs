//! `cudabox generate`: generates shell completions and manual pages from the CLI's definition.

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};

use super::Cli;
use crate::error::{Context, Result};
use crate::ui;

#[derive(Debug, Subcommand)]
pub enum Output {
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Write cudabox.1, and a page for each verb
    Man { directory: PathBuf },
}

pub fn main(output: &Output) -> Result<()> {
    match output {
        Output::Completions { shell } => {
            // Copy only the visible verbs, because the generator would also offer hidden ones.
            let all = Cli::command();
            let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
            let mut shown =
                clap::Command::new("cudabox").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut shown, "cudabox", &mut script);
            ui::report_bytes(&script)
        }
        Output::Man { directory } => std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
            .context(format!("cannot write in {}", directory.display()))
            .map_err(|error| error.hint("name a directory that you can write")),
    }
}
