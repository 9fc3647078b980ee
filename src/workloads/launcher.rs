//! Makes a launcher of parallel jobs start each rank through a script.

use std::ffi::OsStr;
use std::path::Path;

use crate::launch::Invocation;
use crate::plan::{Directories, Workload};
use crate::sys::fs::file_name;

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

    /// `commands` is a shell script. It gets the rank in `$rank`, and the rank's command in `$@`.
    pub fn wrap_ranks(self, workload: &mut Workload, directories: &Directories, commands: &str) {
        let prologue = match self {
            // The script runs in place of the launcher's own Python.
            Self::Torchrun => {
                r#"rank=$RANK; set -- "$(head -zn1 /proc/$PPID/cmdline | tr -d '\0')" "$@""#
            }
            Self::OpenMpi => "rank=$OMPI_COMM_WORLD_RANK",
        };
        let script = directories.scratch.join("start-rank");
        let text = format!("#!/bin/sh\n{prologue}\n{commands}\n");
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
