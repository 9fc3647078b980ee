//! A program under cuda-gdb.

use std::ffi::OsString;
use std::fs;

use super::launcher::Launcher;
use super::line_info::{self, Build};
use crate::debugger::breakpoints::{self, History};
use crate::debugger::startup::Startup;
use crate::debugger::{GdbOptions, rank};
use crate::error::{Error, Result};
use crate::launch::Launch;
use crate::plan::{Subject, Tool, Workload};
use crate::probe::program::Program;
use crate::probe::toolkit::Feature;
use crate::probe::yama::Yama;
use crate::session::Outcome;
use crate::sys::fs::file_name;

/// A smaller library cannot have enough symbols to delay cuda-gdb.
const LARGE_LIBRARY: u64 = 20 << 20;
const ATTACH_TO_RANK: &str = "use `cudabox run`, and then `cudabox attach --rank`";

pub struct DebugOptions {
    pub gdb: GdbOptions,
    /// The session fails unless each breakpoint is hit.
    pub must_hit: bool,
    /// The rank of a launcher to debug, in place of the launcher itself.
    pub rank: Option<u32>,
    /// Kernels that are compiled at run time get debug information.
    pub has_device_debug: bool,
}

/// `subject` is the program or source file to debug. `arguments` are passed to that program.
pub fn workload(
    launch: &Launch,
    options: &DebugOptions,
    subject: Subject,
    arguments: &[OsString],
) -> Result<Workload> {
    let (mut gdb, directories) = (options.gdb.clone(), launch.directories());
    let mut workload = Workload {
        subject: Some(subject),
        arguments: arguments.into(),
        has_artifacts: true,
        ..gdb.workload()
    };
    if options.has_device_debug {
        // CuPy deletes the source that it has compiled, and keeps a copy here.
        let copies = line_info::enable(launch, &mut workload, Build::Debug);
        let copies = copies.filter(|directory| fs::create_dir_all(directory).is_ok());
        gdb.arguments.extend(copies.into_iter().flat_map(|it| ["--directory".into(), it.into()]));
    }
    // A rank's own program is not known yet.
    let may_be_python = options.rank.is_some() || workload.program().is_some_and(runs_python);
    let allowed = options.gdb.startup();
    let startup = Startup {
        defers_symbols: allowed.defers_symbols
            && (may_be_python || workload.program().is_some_and(has_large_library)),
        has_python_stacks: may_be_python,
        wraps_program: may_be_python && Yama::probe() == Yama::Descendants,
        breakpoints_file: Some(directories.artifacts.join(breakpoints::FILE)),
        ..allowed
    };
    workload.preloads_driver = may_be_python;
    workload.features.extend((may_be_python || options.must_hit).then_some(Feature::Python));
    workload.needs_cudabox = startup.has_python_stacks;

    let launcher = Launcher::of(&workload, launch.invocation);
    match (options.rank, launcher) {
        (Some(number), Some(Ok(launcher))) => {
            launcher.wrap_ranks(
                &mut workload,
                &directories,
                &rank::wrapper(number, &directories.scratch),
            );
            workload.tool = Some(Tool::Cudabox);
        }
        (Some(_), Some(Err(why))) => {
            return Err(Error::new("--rank cannot be used here").cause(why).hint(ATTACH_TO_RANK));
        }
        (Some(_), None) => {
            return Err(
                Error::new("--rank needs torchrun or Open MPI 4's mpirun").hint(ATTACH_TO_RANK)
            );
        }
        (None, Some(launcher)) => {
            let remedy = launcher.map_or(ATTACH_TO_RANK, |_| "to debug one of those, add --rank N");
            launch
                .invocation
                .ui
                .notice(format!("this debugs the launcher, and not its ranks; {remedy}"));
        }
        (None, None) => {}
    }
    startup.apply(&mut workload, |startup| {
        let for_gdb = [gdb.argv(startup), vec!["--args".into()]].concat();
        match options.rank {
            Some(number) => rank::arguments(number, &directories, for_gdb),
            None => for_gdb,
        }
    });
    Ok(workload)
}

/// Reads the history of the session's breakpoints, and deletes its file.
pub fn take_history(outcome: &Outcome) -> Option<History> {
    let directory = outcome.artifacts.as_ref()?;
    let history = History::read(directory);
    let _ = fs::remove_file(directory.join(breakpoints::FILE));
    let _ = fs::remove_dir(directory);
    history
}

fn runs_python(program: &Program) -> bool {
    let mut names = program.argv.iter().take(2).map(|it| file_name(it.as_ref()));
    names.any(|name| name.starts_with("python"))
}

fn has_large_library(program: &Program) -> bool {
    let mut libraries = program.files.iter().filter(|it| Some(*it) != program.executable.as_ref());
    libraries.any(|library| library.metadata().is_ok_and(|it| it.len() > LARGE_LIBRARY))
}
