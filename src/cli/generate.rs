//! `cudabox generate`: completions and manual pages, from the command line's own definition.

use clap::CommandFactory;

use crate::cli::{Cli, Generate};
use crate::error::{Context, Result};
use crate::ui;

pub fn main(what: &Generate) -> Result<()> {
    match what {
        Generate::Completions { shell } => {
            // The generator would offer hidden verbs too.
            let all = Cli::command();
            let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
            let mut shown =
                clap::Command::new("cudabox").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut shown, "cudabox", &mut script);
            ui::report_bytes(&script)
        }
        Generate::Man { directory } => std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
            .context(format!("cannot write in {}", directory.display()))
            .map_err(|error| error.hint("name a directory of your own")),
    }
}
