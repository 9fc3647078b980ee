//! What is to be done in the box, and the command lines that do it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::gpu::Capability;
use crate::host::program::Program;

#[derive(Clone)]
pub enum Task {
    Run {
        words: Vec<OsString>,
        /// Absent for the toolchain's own programs, which only the box has on `PATH`.
        program: Option<Program>,
        is_shell: bool,
    },
    Debug(Debugging),
}

#[derive(Clone)]
pub struct Debugging {
    pub subject: Subject,
    pub arguments: Vec<OsString>,
    pub options: GdbOptions,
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
    pub fn words(&self) -> Words {
        let flags = [("--quiet", true), ("--batch", self.batch), ("--tui", self.tui)];
        let flags = flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag.into());
        let commands = self.commands.iter().flat_map(|it| ["--ex".into(), it.clone()]);
        flags.chain(self.arguments.iter().cloned()).chain(commands).collect()
    }

    /// The words in them that may name files.
    fn paths(&self) -> impl Iterator<Item = &OsStr> {
        let in_commands = self.commands.iter().flat_map(|command| {
            command.as_bytes().split(|byte| b" <>".contains(byte)).map(OsStr::from_bytes)
        });
        self.arguments.iter().map(AsRef::as_ref).chain(in_commands)
    }
}

#[derive(Clone)]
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
                Subject::Program(program) => program.words[program.words.len() - 1].as_ref(),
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
                program.files.first().map(|_| program.words[0].as_ref())
            }
            _ => None,
        }
    }

    pub(super) fn is_interactive(&self) -> bool {
        match self {
            Self::Run { is_shell, .. } => *is_shell,
            Self::Debug(debugging) => !debugging.options.batch,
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
            Self::Debug(Debugging { arguments, options, .. }) => {
                arguments.iter().map(AsRef::as_ref).chain(options.paths()).collect()
            }
        }
    }

    /// `debugger` is the words that start cuda-gdb, and `build` where a source is compiled to.
    pub(super) fn steps(
        &self,
        debugger: &[OsString],
        nvcc: Option<&Path>,
        cards: &[Capability],
        build: &Path,
    ) -> Result<Steps> {
        let debugging = match self {
            Self::Run { words, .. } => {
                return Ok(Steps { compile: None, command: words.clone(), program: 0 });
            }
            Self::Debug(debugging) => debugging,
        };
        let (compile, program) = match &debugging.subject {
            Subject::Program(program) => (None, program.words.clone()),
            Subject::Source(source) => {
                let output = build.join(source.file_stem().unwrap_or_default());
                let compile = nvcc.map(|nvcc| compilation(nvcc, source, &output, cards));
                (compile.transpose()?, vec![output.into()])
            }
        };
        let start = [debugger, &debugging.options.words(), &["--args".into()]].concat();
        let command = [&start[..], &program, &debugging.arguments].concat();
        Ok(Steps { compile, command, program: start.len() })
    }
}

pub(super) struct Steps {
    pub compile: Option<Words>,
    pub command: Words,
    /// Which word of the command is the user's program.
    pub program: usize,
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
