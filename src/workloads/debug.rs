//! A program under cuda-gdb.

use std::ffi::OsString;
use std::fs;

use super::launcher::Launcher;
use super::line_info::{self, Build};
use crate::debugger::breakpoints::{self, History};
use crate::debugger::startup::{self, Startup};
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
        gdb.arguments.extend(copies.into_iter().flat_map(|it| ["--directory".into(), it.into()]));
    }
    // A rank's own program is not known yet.
    let may_be_python = options.rank.is_some() || workload.program().is_some_and(runs_python);
    let startup = Startup {
        defers_symbols: options.gdb.may_defer_symbols()
            && (may_be_python || workload.program().is_some_and(has_large_library)),
        has_python_stacks: may_be_python,
        wraps_program: may_be_python && Yama::probe() == Yama::Descendants,
        breakpoints_file: Some(directories.artifacts.join(breakpoints::FILE)),
        ..Startup::default()
    };
    workload.variables.extend(startup.variables().into_iter().map(|(name, it)| (name, Some(it))));
    workload.features.extend((may_be_python || options.must_hit).then_some(Feature::Python));
    workload.needs_cudabox = startup.has_python_stacks;

    let launcher = Launcher::of(&workload, launch.invocation);
    let newest = Startup { hides_driver_logs: true, ..startup.clone() };
    let mut arguments = [Some(&newest), Some(&startup), None]
        .map(|it| [gdb.argv(it), vec!["--args".into()]].concat());
    match (options.rank, launcher) {
        (Some(number), Some(launcher)) => {
            launcher.wrap_ranks(
                &mut workload,
                &directories,
                &rank::wrapper(number, &directories.scratch),
            );
            workload.tool = Some(Tool::Cudabox);
            arguments = arguments.map(|for_gdb| {
                let mut argv = vec![rank::VERB.into(), format!("--rank={number}").into()];
                argv.extend(directories.to_arguments());
                argv.extend(for_gdb.into_iter().flat_map(|it| ["--argument".into(), it]));
                [argv, vec!["--".into()]].concat()
            });
        }
        (Some(_), None) => {
            return Err(Error::new(
                "--rank needs torchrun without --no-python, or Open MPI 4's mpirun",
            )
            .hint("with another launcher, use `cudabox run`, and then `cudabox attach --rank`"));
        }
        (None, Some(_)) => launch.invocation.ui.notice(
            "this debugs the launcher, and not its ranks; to debug one of those, add --rank N",
        ),
        (None, None) => {}
    }
    let [current, older, oldest] = arguments;
    Ok(Workload {
        tool_arguments: current,
        for_older_debuggers: vec![(startup::OLDEST, oldest), (startup::WITH_DRIVER_LOGS, older)],
        ..workload
    })
}

/// Reads the history of the session's breakpoints, and deletes its file.
pub fn take_history(outcome: &Outcome) -> History {
    let Some(directory) = &outcome.artifacts else { return History::default() };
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
