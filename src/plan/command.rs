//! Turns a workload into the command lines that init (the box's first process) runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{PlanInputs, Subject, Tool, Tools};
use crate::error::{Error, Result};
use crate::probe::gpu::Capability;
use crate::probe::libraries::Environment;
use crate::protocol::ProgramCheck;

pub(super) struct Commands {
    /// The start of any command line that runs cuda-gdb.
    pub debugger: Vec<OsString>,
    pub compile: Option<Vec<OsString>>,
    pub argv: Vec<OsString>,
    pub program_check: Option<ProgramCheck>,
}

impl Commands {
    /// `tools`, `cudabox` and `scratch` have the paths that the box sees.
    pub fn new(
        inputs: &PlanInputs,
        tools: &Tools,
        cudabox: &[OsString],
        scratch: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        let workload = inputs.workload;
        let mut debugger = vec![OsString::from(&tools.debugger.path)];
        // PYTHONHOME is meant for the program. With it, the pinned debugger's Python cannot start.
        if tools.debugger.is_pinned && environment.contains_key(OsStr::new("PYTHONHOME")) {
            debugger.extend(["-eiex", "set python ignore-environment on"].map(Into::into));
        }
        let mut argv = match workload.tool {
            Some(Tool::Debugger) => debugger.clone(),
            Some(Tool::Sanitizer) => vec!["compute-sanitizer".into()],
            Some(Tool::Cudabox) => cudabox.into(),
            None => Vec::new(),
        };
        let for_old = workload.for_older_debuggers.iter().find(|it| tools.debugger.release < it.0);
        argv.extend(for_old.map_or(&workload.tool_arguments, |it| &it.1).clone());

        // The position of the user's program in `argv`. It is above 0 only if a tool comes first.
        let index = if workload.subject.is_some() { argv.len() } else { 0 };
        let mut compile = None;
        match &workload.subject {
            // For a script, a tool must be given the interpreter. Without a tool, Linux reads `#!`.
            Some(Subject::Program(program)) if index > 0 => argv.extend(program.argv.clone()),
            Some(Subject::Program(program)) => argv.push(program.name.clone()),
            Some(Subject::Source(source)) => {
                let output = scratch.join(source.file_stem().unwrap_or_default());
                let cards = inputs.gpus.capabilities();
                let nvcc = tools.compiler.as_ref();
                compile =
                    nvcc.map(|it| nvcc_argv(&it.path, source, &output, &cards)).transpose()?;
                if let Some((argv, host)) = compile.as_mut().zip(tools.host_compiler.as_ref()) {
                    argv.extend(["-ccbin".into(), host.path.clone().into()]);
                }
                argv.push(output.into());
            }
            None => {}
        }
        argv.extend(workload.arguments.clone());

        let is_in_image = inputs.image.is_some();
        let needs_check = is_in_image || workload.program().is_some_and(|it| !it.is_checked);
        let program_check = needs_check.then_some(ProgramCheck { index, is_in_image });
        Ok(Self { debugger, compile, argv, program_check })
    }
}

fn nvcc_argv(
    nvcc: &Path,
    source: &Path,
    output: &Path,
    cards: &[Capability],
) -> Result<Vec<OsString>> {
    // nvcc copies paths, unquoted, into shell commands and comma-separated lists.
    let is_unsafe = |byte: &&u8| b"\"$`\\,".contains(byte) || byte.is_ascii_control();
    if let Some(&byte) = source.as_os_str().as_bytes().iter().find(is_unsafe) {
        return Err(Error::new(format!("cannot compile {}", source.display()))
            .cause(format!("nvcc cannot take a path with {:?} in it", char::from(byte)))
            .hint("rename the file or its directory"));
    }
    let mut argv = vec![nvcc.into(), "-g".into(), "-G".into()];
    argv.extend(cards.iter().map(|Capability(major, minor)| {
        format!("-gencode=arch=compute_{major}{minor},code=sm_{major}{minor}").into()
    }));
    argv.extend(["-Wno-deprecated-gpu-targets", "-x", "cu", "-o"].map(Into::into));
    argv.extend([output.into(), source.into()]);
    Ok(argv)
}
