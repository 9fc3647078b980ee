//! Makes a launcher of parallel jobs start each rank through a script.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::launch::Invocation;
use crate::plan::{Directories, Workload};
use crate::sys::fs::file_name;

#[derive(Clone, Copy)]
pub enum Launcher {
    Torchrun,
    OpenMpi,
}

impl Launcher {
    /// `None` unless the workload's program is a launcher. An error says why that launcher cannot
    /// start its ranks through a script.
    pub fn of(workload: &Workload, invocation: &Invocation) -> Option<Result<Self, String>> {
        let (program, arguments) = (workload.program()?, &workload.arguments);
        let executable = program.executable.as_ref().and_then(|path| path.canonicalize().ok());
        let name = file_name(program.name.as_ref());
        // Python's own options, such as `-u`, may come before the module.
        let first_operand = arguments.iter().find(|it| !it.as_bytes().starts_with(b"-"));
        let launcher = if name == "torchrun"
            || first_operand.is_some_and(|it| it == "torch.distributed.run")
        {
            let options = ["--no-python", "--no_python", "--run-path", "--run_path"];
            match options.into_iter().find(|option| arguments.contains(&option.into())) {
                Some(option) => return Some(Err(format!("torchrun has {option}"))),
                None => Self::Torchrun,
            }
        } else if executable.is_some_and(|path| file_name(&path) == "orterun") {
            Self::OpenMpi
        } else {
            let is_mpi = ["mpirun", "mpiexec"].contains(&&*name);
            return is_mpi.then(|| Err(format!("this {name} is not that of Open MPI 4")));
        };
        Some(match invocation.environment.contains_key(OsStr::new(launcher.variable())) {
            true => Err(format!("{} is set", launcher.variable())),
            false => Ok(launcher),
        })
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
