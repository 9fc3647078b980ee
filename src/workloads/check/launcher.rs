//! Gives each rank of a parallel job a sanitizer of its own.
//!
//! One sanitizer can follow all of a job's processes, but its records do not say which process
//! they are from.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::launch::Invocation;
use crate::plan::{Directories, Workload};
use crate::sys::fs::file_name;
use crate::text::shell_quoted;

#[derive(Clone, Copy)]
pub enum Launcher {
    Torchrun,
    OpenMpi,
}

impl Launcher {
    /// The workload's program, if it is a launcher that can start its ranks through a script.
    pub fn of(workload: &Workload, invocation: &Invocation) -> Option<Self> {
        let (program, arguments) = (workload.program()?, &workload.arguments);
        let executable = program.executable.as_ref().and_then(|path| path.canonicalize().ok());
        let is_torchrun = Path::new(&program.name).ends_with("torchrun")
            || arguments.starts_with(&["-m".into(), "torch.distributed.run".into()]);
        let starts_python = || {
            let options = ["--no-python", "--no_python", "--run-path", "--run_path"];
            !arguments.iter().any(|argument| options.iter().any(|it| argument == it))
        };
        let launcher = if is_torchrun && starts_python() {
            Self::Torchrun
        } else if executable.is_some_and(|path| file_name(&path) == "orterun") {
            Self::OpenMpi
        } else {
            return None;
        };
        (!invocation.environment.contains_key(OsStr::new(launcher.variable()))).then_some(launcher)
    }

    /// Each rank's files are named `RANK.PID`, since a launcher may start a rank again.
    pub fn check_each_rank(
        self,
        workload: &mut Workload,
        options: &[OsString],
        directories: &Directories,
    ) {
        let (rank, interpreter) = match self {
            // The script runs in place of the launcher's own Python.
            Self::Torchrun => ("$RANK", r#""$(head -zn1 /proc/$PPID/cmdline | tr -d '\0')""#),
            Self::OpenMpi => ("$OMPI_COMM_WORLD_RANK", ""),
        };
        let file =
            format!("{}/\"{rank}.$$\"", shell_quoted(&[directories.artifacts.clone().into()]));
        let options = shell_quoted(options);
        let command =
            format!("compute-sanitizer {options} --save {file}.xml --log-file {file}.log");
        let script = directories.scratch.join("check-rank");
        let text = format!("#!/bin/sh\nexec {command} {interpreter} \"$@\"\n");
        workload.setup.scripts.push((script.clone().into(), text));
        workload.variables.push((self.variable(), Some(script.into())));
    }

    /// The variable that names the program through which each rank is started.
    fn variable(self) -> &'static str {
        match self {
            Self::Torchrun => "PYTHON_EXEC",
            Self::OpenMpi => "OMPI_MCA_orte_fork_agent",
        }
    }
}
