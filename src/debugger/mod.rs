//! Builds cuda-gdb's command lines, and attaches it to running processes.

mod attach;
pub mod breakpoints;
pub mod kernels;
pub mod python;
pub mod rank;
pub mod startup;
mod target;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub use self::attach::{HANGS_WITHOUT_CUDA, attach, attach_to_process};
use self::breakpoints::with_forced_condition;
use self::startup::Startup;
pub use self::target::TargetRequest;
use crate::plan::{Streams, Tool, Workload};
use crate::probe::toolkit::Feature;

/// What the user asks of cuda-gdb itself.
#[derive(Clone, Default)]
pub struct GdbOptions {
    /// Commands to run at start-up.
    pub commands: Vec<OsString>,
    pub arguments: Vec<OsString>,
    pub is_batch: bool,
    pub uses_tui: bool,
    /// An editor drives cuda-gdb through its machine interface.
    pub is_for_editor: bool,
    /// In a detached session, the token that marks the events of `console.py`.
    pub console_token: Option<String>,
}

/// The optional parts of cuda-gdb that its own arguments ask for.
pub fn features_used_by(arguments: &[OsString]) -> Vec<Feature> {
    let feature = |argument: &OsString| match argument.to_str()?.split(' ').next()? {
        "-tui" | "--tui" | "layout" | "tui" => Some(Feature::Tui),
        "python" | "py" | "dap" => Some(Feature::Python),
        word => (word.ends_with(".py") || word.ends_with("=dap")).then_some(Feature::Python),
    };
    arguments.iter().filter_map(feature).collect()
}

impl GdbOptions {
    /// The options for a cuda-gdb whose output cudabox reads. That cuda-gdb ignores the user's
    /// start-up files, applies the settings, runs the commands and exits.
    pub fn scripted(settings: &[&str], commands: &[&str]) -> Self {
        let settings = settings.iter().flat_map(|setting| ["-iex", setting]);
        Self {
            commands: commands.iter().map(Into::into).collect(),
            arguments: ["-nx"].into_iter().chain(settings).map(Into::into).collect(),
            is_batch: true,
            ..Self::default()
        }
    }

    /// If there are any locations, sets a breakpoint at each and runs the program first.
    pub fn running_to(mut self, locations: &[OsString]) -> Self {
        let commands = locations.iter().map(|it| ["break".as_ref(), &**it].join(OsStr::new(" ")));
        self.commands.splice(0..0, commands.chain(locations.first().map(|_| "run".into())));
        self
    }

    /// The parts of cudabox's start-up that these options allow or need.
    pub fn startup(&self) -> Startup {
        Startup {
            // The user's own arguments may name scripts, which expect cuda-gdb to have all symbols.
            defers_symbols: self.arguments.is_empty() || self.is_for_editor,
            is_for_editor: self.is_for_editor,
            console_token: self.console_token.clone(),
            ..Startup::default()
        }
    }

    /// A workload that runs cuda-gdb with these options, and with no program yet.
    pub fn workload(&self) -> Workload {
        // Any word of a command may be a path, as in `run </tmp/input`.
        let in_commands = self.commands.iter().flat_map(|command| {
            command.as_bytes().split(|byte| b" <>'\"".contains(byte)).map(OsStr::from_bytes)
        });
        let tool_arguments = self.argv(None);
        Workload {
            tool: Some(Tool::Debugger),
            features: features_used_by(&tool_arguments)
                .into_iter()
                .chain(self.console_token.as_ref().map(|_| Feature::Python))
                .collect(),
            tool_arguments,
            possible_paths: self
                .arguments
                .iter()
                .cloned()
                .chain(in_commands.map(Into::into))
                .collect(),
            streams: self.streams(),
            ..Workload::default()
        }
    }

    /// The arguments that follow cuda-gdb's own name. With no `startup`, cudabox changes nothing.
    pub fn argv(&self, startup: Option<&Startup>) -> Vec<OsString> {
        let flags = [("--quiet", true), ("--batch", self.is_batch), ("--tui", self.uses_tui)];
        let flags = flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag.into());
        let adapt =
            |it: &OsString| startup.map_or_else(|| it.clone(), |_| with_forced_condition(it));
        let commands = self.commands.iter().flat_map(|it| ["--ex".into(), adapt(it)]);
        let own = startup.into_iter().flat_map(Startup::arguments);
        let check = self.console_token.iter().flat_map(|_| startup::CONSOLE_CHECK.map(Into::into));
        flags
            .chain(own)
            .chain(check)
            .chain(self.arguments.iter().cloned())
            .chain(commands)
            .collect()
    }

    fn streams(&self) -> Streams {
        // After its terminal has closed, cuda-gdb can wait for ever. The session must end then, so
        // that the GPU is released.
        Streams {
            is_interactive: !self.is_batch,
            ends_when_terminal_closes: true,
            ends_when_input_closes: self.is_for_editor,
            ..Streams::default()
        }
    }
}
