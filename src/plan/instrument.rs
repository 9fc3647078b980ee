//! The tools that examine a program, and what the user asks of them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;

#[derive(Clone)]
pub enum Instrument {
    Debugger(GdbOptions),
    Sanitizer(Check),
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Check {
    /// Accesses out of bounds or out of line
    Memcheck,
    /// Races on shared memory
    Racecheck,
    /// Reads of global memory that was never written
    Initcheck,
    /// Misuse of barriers
    Synccheck,
}

impl Instrument {
    /// The words that come before the program. `debugger` is those that start cuda-gdb.
    pub(super) fn words(&self, debugger: &[OsString]) -> Vec<OsString> {
        match self {
            Self::Debugger(options) => [debugger, &options.words(), &["--args".into()]].concat(),
            Self::Sanitizer(check) => {
                let check = format!("{check:?}").to_lowercase();
                // By itself it exits with 0 whatever it finds.
                ["compute-sanitizer", "--tool", &check, "--error-exitcode", "1"]
                    .map(Into::into)
                    .into()
            }
        }
    }
}

/// What the user asks of cuda-gdb itself.
#[derive(Clone, Default)]
pub struct GdbOptions {
    pub commands: Vec<OsString>,
    pub arguments: Vec<OsString>,
    pub batch: bool,
    pub tui: bool,
}

impl GdbOptions {
    pub fn words(&self) -> Vec<OsString> {
        let flags = [("--quiet", true), ("--batch", self.batch), ("--tui", self.tui)];
        let flags = flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag.into());
        let commands = self.commands.iter().flat_map(|it| ["--ex".into(), it.clone()]);
        flags.chain(self.arguments.iter().cloned()).chain(commands).collect()
    }

    /// The words in them that may name files.
    pub(super) fn paths(&self) -> impl Iterator<Item = &OsStr> {
        let in_commands = self.commands.iter().flat_map(|command| {
            command.as_bytes().split(|byte| b" <>'\"".contains(byte)).map(OsStr::from_bytes)
        });
        self.arguments.iter().map(AsRef::as_ref).chain(in_commands)
    }
}
