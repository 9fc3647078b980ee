//! What is to be done in the box, and the command lines that do it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::dump::Dump;
use super::editor::Editor;
use super::instrument::{GdbOptions, Instrument};
use crate::error::{Error, Result};
use crate::probe::gpu::{Capability, Release};
use crate::probe::program::Program;

type Words = Vec<OsString>;

#[derive(Clone)]
pub enum Task {
    Run {
        words: Words,
        /// Absent for the toolchain's own programs, which only the box has on `PATH`.
        program: Option<Program>,
        is_shell: bool,
        dump: Option<Dump>,
    },
    Examine {
        instrument: Instrument,
        subject: Subject,
        arguments: Words,
    },
    Edit(Editor),
    OpenDump {
        file: PathBuf,
        options: GdbOptions,
    },
}

#[derive(Clone)]
pub enum Subject {
    Program(Program),
    Source(PathBuf),
}

/// Where the tools are in the box.
pub(super) struct Workshop<'a> {
    /// The words that start cuda-gdb.
    pub debugger: &'a [OsString],
    pub release: Release,
    pub nvcc: Option<&'a Path>,
    /// A directory of the box's own, for what the task makes.
    pub build: &'a Path,
}

#[derive(Default)]
pub(super) struct Steps {
    /// A link to make first, and its target.
    pub link: Option<(PathBuf, PathBuf)>,
    pub compile: Option<Words>,
    pub command: Words,
    /// Which word of the command is the user's program, or else 0.
    pub program: usize,
}

impl Task {
    /// The file that the user named.
    pub fn program(&self) -> &Path {
        match self {
            Self::Run { words, .. } => words[0].as_ref(),
            Self::Examine { subject: Subject::Program(program), .. } => {
                program.words[program.words.len() - 1].as_ref()
            }
            Self::Examine { subject: Subject::Source(file), .. } | Self::OpenDump { file, .. } => {
                file
            }
            Self::Edit(_) => "editor".as_ref(),
        }
    }

    pub fn source(&self) -> Option<&Path> {
        match self {
            Self::Examine { subject: Subject::Source(source), .. } => Some(source),
            _ => None,
        }
    }

    /// Whether cuda-gdb is to debug a live program.
    pub fn debugs(&self) -> bool {
        matches!(self, Self::Edit(_) | Self::Examine { instrument: Instrument::Debugger(_), .. })
    }

    /// The executable that is to be examined, if the host has it.
    pub fn executable(&self) -> Option<&Path> {
        match self {
            Self::Examine { subject: Subject::Program(program), .. } => {
                program.files.first().map(|_| program.words[0].as_ref())
            }
            _ => None,
        }
    }

    pub(super) fn editor(&self) -> Option<&Editor> {
        match self {
            Self::Edit(editor) => Some(editor),
            _ => None,
        }
    }

    fn gdb_options(&self) -> Option<&GdbOptions> {
        match self {
            Self::Examine { instrument: Instrument::Debugger(options), .. }
            | Self::OpenDump { options, .. } => Some(options),
            _ => None,
        }
    }

    pub(super) fn is_interactive(&self) -> bool {
        matches!(self, Self::Run { is_shell: true, .. } | Self::Edit(_))
            || self.gdb_options().is_some_and(|options| !options.batch)
    }

    /// The files without which it cannot start.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Run { program: Some(program), .. }
            | Self::Examine { subject: Subject::Program(program), .. } => program.files.clone(),
            Self::Examine { .. } | Self::OpenDump { .. } => vec![self.program().to_owned()],
            Self::Run { .. } | Self::Edit(_) => Vec::new(),
        }
    }

    /// The user's words that may name files.
    pub(super) fn words(&self) -> Vec<&OsStr> {
        let arguments = match self {
            Self::Run { words, .. } => &words[1..],
            Self::Examine { arguments, .. } | Self::Edit(Editor { arguments, .. }) => arguments,
            Self::OpenDump { .. } => &[],
        };
        let in_options = self.gdb_options().into_iter().flat_map(GdbOptions::paths);
        arguments.iter().map(AsRef::as_ref).chain(in_options).collect()
    }

    pub(super) fn steps(&self, workshop: &Workshop, cards: &[Capability]) -> Result<Steps> {
        let Workshop { debugger, release, nvcc, build } = *workshop;
        let mut steps = Steps::default();
        match self {
            Self::Run { words, .. } => steps.command = words.clone(),
            Self::Edit(editor) => steps.command = [debugger, &editor.words(release)].concat(),
            Self::OpenDump { file, options } => {
                // cuda-gdb's releases disagree on how a path is quoted, so it gets a plain one.
                let link = build.join("dump");
                let open = ["--ex".into(), format!("target cudacore {}", link.display()).into()];
                steps.command = [debugger, &open, &options.words()].concat();
                steps.link = Some((link, file.clone()));
            }
            Self::Examine { instrument, subject, arguments } => {
                steps.command = instrument.words(debugger);
                steps.program = steps.command.len();
                match subject {
                    Subject::Program(program) => steps.command.extend(program.words.clone()),
                    Subject::Source(source) => {
                        let output = build.join(source.file_stem().unwrap_or_default());
                        let compile = nvcc.map(|nvcc| compilation(nvcc, source, &output, cards));
                        steps.compile = compile.transpose()?;
                        steps.command.push(output.into());
                    }
                }
                steps.command.extend(arguments.clone());
            }
        }
        Ok(steps)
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
