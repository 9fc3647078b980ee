//! What is to be done in the box, and the command lines that do it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Wish;
use crate::error::{Error, Result};
use crate::host::gpu::Capability;
use crate::host::program::Program;

pub enum Task {
    Run {
        words: Vec<OsString>,
        /// Absent for the toolchain's own programs, which only the box has on `PATH`.
        program: Option<Program>,
        is_shell: bool,
    },
    Debug(Debugging),
}

pub struct Debugging {
    pub subject: Subject,
    pub arguments: Vec<OsString>,
    pub commands: Vec<OsString>,
    pub gdb_arguments: Vec<OsString>,
    pub batch: bool,
    pub tui: bool,
}

pub enum Subject {
    Program(Program),
    Source(PathBuf),
}

type Words = Vec<OsString>;

impl Task {
    /// The file that the user named.
    pub fn program(&self) -> &Path {
        match self {
            Self::Run { words, .. } => words[0].as_ref(),
            Self::Debug(debugging) => match &debugging.subject {
                Subject::Program(program) => &program.files[0],
                Subject::Source(source) => source,
            },
        }
    }

    pub fn source(&self) -> Option<&Path> {
        match self {
            Self::Debug(Debugging { subject: Subject::Source(source), .. }) => Some(source),
            _ => None,
        }
    }

    /// The executable that the debugger will load, if it exists already.
    pub fn debuggee(&self) -> Option<&Path> {
        match self {
            Self::Debug(Debugging { subject: Subject::Program(program), .. }) => {
                Some(program.words[0].as_ref())
            }
            _ => None,
        }
    }

    pub(super) fn is_interactive(&self) -> bool {
        match self {
            Self::Run { is_shell, .. } => *is_shell,
            Self::Debug(debugging) => !debugging.batch,
        }
    }

    /// The files without which it cannot start.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Run { program: Some(program), .. }
            | Self::Debug(Debugging { subject: Subject::Program(program), .. }) => {
                program.files.clone()
            }
            _ => Vec::from_iter(self.source().map(Path::to_owned)),
        }
    }

    /// The user's words that may name files.
    pub(super) fn words(&self) -> Vec<&OsStr> {
        match self {
            Self::Run { words, .. } => words[1..].iter().map(AsRef::as_ref).collect(),
            Self::Debug(Debugging { arguments, commands, gdb_arguments, .. }) => {
                let in_commands = commands.iter().flat_map(|command| {
                    command.as_bytes().split(|byte| b" <>".contains(byte)).map(OsStr::from_bytes)
                });
                let arguments = arguments.iter().chain(gdb_arguments).map(AsRef::as_ref);
                arguments.chain(in_commands).collect()
            }
        }
    }

    /// The compilation into `build`, if there is one, and the command itself.
    pub(super) fn commands(&self, wish: &Wish, build: &Path) -> Result<(Option<Words>, Words)> {
        let Wish { tools, gpus, environment, .. } = wish;
        let debugging = match self {
            Self::Run { words, .. } => return Ok((None, words.clone())),
            Self::Debug(debugging) => debugging,
        };
        let (compile, program) = match &debugging.subject {
            Subject::Program(program) => (None, program.words.clone()),
            Subject::Source(source) => {
                let output = build.join(source.file_stem().unwrap_or_default());
                let compile = tools.compiler.as_ref().map(|nvcc| {
                    compilation(&nvcc.tool.path, source, &output, &gpus.capabilities())
                });
                (compile.transpose()?, vec![output.into()])
            }
        };
        let mut command = vec![tools.debugger.tool.path.clone().into(), "--quiet".into()];
        // The program's Python home would keep the pinned debugger's own Python from starting.
        if tools.debugger.pinned.is_some() && environment.contains_key(OsStr::new("PYTHONHOME")) {
            command.extend(["-eiex", "set python ignore-environment on"].map(Into::into));
        }
        command.extend(debugging.batch.then(|| "--batch".into()));
        command.extend(debugging.tui.then(|| "--tui".into()));
        command.extend(debugging.gdb_arguments.iter().cloned());
        command.extend(debugging.commands.iter().flat_map(|it| ["--ex".into(), it.clone()]));
        command.push("--args".into());
        command.extend(program.into_iter().chain(debugging.arguments.iter().cloned()));
        Ok((compile, command))
    }
}

fn compilation(nvcc: &Path, source: &Path, output: &Path, cards: &[Capability]) -> Result<Words> {
    // nvcc pastes paths into shell commands and comma-separated lists of its own.
    let is_unsafe = |byte: &&u8| b"\"$`\\,".contains(byte) || byte.is_ascii_control();
    if let Some(&byte) = source.as_os_str().as_bytes().iter().find(is_unsafe) {
        return Err(Error::new(format!("cannot compile {}", source.display()))
            .cause(format!("nvcc cannot take a path with {:?} in it", char::from(byte)))
            .hint("rename the file or its directory"));
    }
    let mut words: Words = vec![nvcc.into(), "-g".into(), "-G".into()];
    words.extend(cards.iter().map(|Capability(major, minor)| {
        format!("-gencode=arch=compute_{major}{minor},code=sm_{major}{minor}").into()
    }));
    words.extend(["-Wno-deprecated-gpu-targets", "-x", "cu", "-o"].map(Into::into));
    words.extend([output.into(), source.into()]);
    Ok(words)
}
