//! What cudabox sets up in a cuda-gdb that a user will type at. The user's own start-up files and
//! commands override all of it.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::plan::Workload;
use crate::probe::gpu::Release;
use crate::protocol::SELF_VARIABLE;
use crate::toolchain::Cache;

/// Older releases are based on gdb 10 or earlier. They lack options and events that are used here.
pub const OLDEST: Release = Release(11, 8);
/// From this release, cuda-gdb prints the driver's log. Libraries fill that log with harmless
/// errors. Without it, a failed call of the program's own is still shown.
pub const WITH_DRIVER_LOGS: Release = Release(13, 0);

/// These run before the user's `.cuda-gdbinit`.
const DEFAULTS: [&str; 5] = [
    "set breakpoint pending on",
    "set print thread-events off",
    "set print inferior-events off",
    // The system's pretty-printers, such as those for `std::vector`.
    "add-auto-load-scripts-directory /usr/share/gdb/auto-load",
    "add-auto-load-safe-path /usr/share/gdb/auto-load",
];

/// The scripts travel in the environment, which reaches a debugger both inside and outside a box.
/// Form feeds separate them.
const SCRIPTS: &str = "CUDABOX_SCRIPTS";
/// Runs the scripts, if this cuda-gdb has Python. Only then does it have the function `$_strlen`.
const RUN_SCRIPTS: &str = r#"eval "%s", $_isvoid($_strlen) ? "echo" : "python [exec(it, {}) for it in __import__('os').environ['CUDABOX_SCRIPTS'].split(chr(12))]""#;

/// Ends a detached session's cuda-gdb if it could not run `console.py`.
pub const CONSOLE_CHECK: [&str; 4] = [
    "-iex",
    r#"eval "%s", $_isvoid($cudabox_console) ? "echo error: --detach needs cuda-gdb 11.8 or later, with Python\\nhint: start the session with --toolchain 12 or 13\\n" : "echo""#,
    "-iex",
    r#"eval "%s", $_isvoid($cudabox_console) ? "quit 125" : "echo""#,
];

/// The optional parts. Each needs a cuda-gdb that has Python, except the first.
#[derive(Clone, Default)]
pub struct Startup {
    pub hides_driver_logs: bool,
    pub defers_symbols: bool,
    pub attaches: bool,
    /// An editor drives cuda-gdb through its machine interface.
    pub is_for_editor: bool,
    pub has_python_stacks: bool,
    /// The program is started through a wrapper, which lets `py-bt` read it under Yama.
    pub wraps_program: bool,
    /// See [`GdbOptions::console_token`](super::GdbOptions::console_token).
    pub console_token: Option<String>,
    /// Where the history of the breakpoints is written.
    pub breakpoints_file: Option<PathBuf>,
}

impl Startup {
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let scripts = [
            (self.defers_symbols, include_str!("scripts/symbols.py")),
            (self.has_python_stacks, include_str!("scripts/python_stack.py")),
            (self.breakpoints_file.is_some(), include_str!("scripts/breakpoints.py")),
            (self.console_token.is_some(), include_str!("scripts/console.py")),
        ];
        let scripts = scripts.into_iter().filter_map(|(is_wanted, it)| is_wanted.then_some(it));
        let scripts =
            Vec::from_iter([include_str!("scripts/prelude.py")].into_iter().chain(scripts));
        let mut variables = vec![(SCRIPTS, scripts.join("\x0c").into())];
        variables.extend(bytecode_cache().map(|it| ("CUDABOX_BYTECODE", it.into())));
        variables.extend(self.attaches.then(|| ("CUDABOX_ATTACHES", "1".into())));
        variables.extend(self.is_for_editor.then(|| ("CUDABOX_FOR_EDITOR", "1".into())));
        variables.extend(self.console_token.clone().map(|it| ("CUDABOX_CONSOLE", it.into())));
        variables.extend(self.wraps_program.then(|| ("CUDABOX_WRAPS", "1".into())));
        variables
            .extend(self.breakpoints_file.clone().map(|it| ("CUDABOX_BREAKPOINTS", it.into())));
        variables
    }

    /// Gives a workload the variables, and the arguments for each release of cuda-gdb. `arguments`
    /// builds those from what that release can be given.
    pub fn apply(
        &self,
        workload: &mut Workload,
        arguments: impl Fn(Option<&Self>) -> Vec<OsString>,
    ) {
        workload.variables.extend(self.variables().into_iter().map(|(name, it)| (name, Some(it))));
        workload.cache_directory = bytecode_cache();
        workload.tool_arguments =
            arguments(Some(&Self { hides_driver_logs: true, ..self.clone() }));
        workload.for_older_debuggers =
            vec![(OLDEST, arguments(None)), (WITH_DRIVER_LOGS, arguments(Some(self)))];
    }

    pub fn arguments(&self) -> Vec<OsString> {
        let names = self.variables().into_iter().map(|(name, _)| name);
        let names = names.chain(self.has_python_stacks.then_some(SELF_VARIABLE));
        // The program must not inherit these.
        let removals = names.map(|name| format!("unset environment {name}"));
        let late = [RUN_SCRIPTS.into()].into_iter().chain(removals);
        let quiet = self.hides_driver_logs.then_some("set cuda driver_logs off");
        let early = DEFAULTS.into_iter().chain(quiet).flat_map(|it| ["-eiex".into(), it.into()]);
        early.chain(late.flat_map(|it| ["-iex".into(), it.into()])).collect()
    }
}

/// Where `prelude.py` keeps compiled pretty-printers. An image does not have this directory.
pub(super) fn bytecode_cache() -> Option<PathBuf> {
    Some(Cache::locate().ok()?.bytecode())
}
