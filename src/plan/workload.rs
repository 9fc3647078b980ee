//! What a verb wants to run in a box.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::probe::gpu::Release;
use crate::probe::mounts::Mount;
use crate::probe::program::Program;
use crate::probe::toolkit::Feature;
use crate::protocol::Setup;

/// A command and everything that it needs, as plain data.
///
/// The command line is `tool`, `tool_arguments`, `subject` (the user's program) and `arguments`, in
/// that order.
#[derive(Clone, Default)]
pub struct Workload {
    pub tool: Option<Tool>,
    pub tool_arguments: Vec<OsString>,
    /// What replaces `tool_arguments` if the box's cuda-gdb is older than a release. The oldest
    /// release comes first.
    pub for_older_debuggers: Vec<(Release, Vec<OsString>)>,
    pub subject: Option<Subject>,
    pub arguments: Vec<OsString>,
    /// The program that an editor loads by itself. It gets the same checks as a `subject`.
    pub named_program: Option<PathBuf>,
    /// The parts of `tool_arguments` that the user wrote, and that may be paths.
    pub possible_paths: Vec<OsString>,
    /// Other files of the host that the command cannot start without.
    pub input_files: Vec<PathBuf>,
    /// Variables to set. `None` removes one.
    pub variables: Vec<(&'static str, Option<OsString>)>,
    /// Options to add at the end of variables that hold lists of options, after a space.
    pub appended_options: Vec<(&'static str, &'static str)>,
    /// The driver's library is loaded before any other, if the box has a GPU.
    ///
    /// JAX and TensorFlow have functions that are named like the driver's variables. If cuda-gdb
    /// meets those first, it takes them for the driver, and then never sees a kernel.
    pub preloads_driver: bool,
    /// A directory of the host that the launch creates if it can. The command works without it.
    pub cache_directory: Option<PathBuf>,
    pub setup: Setup,
    pub mounts: Vec<Mount>,
    /// What the command needs of cuda-gdb.
    pub features: Vec<Feature>,
    /// The toolchain must have compute-sanitizer.
    pub needs_sanitizer: bool,
    /// The command gets [`SELF_VARIABLE`](crate::protocol::SELF_VARIABLE).
    pub needs_cudabox: bool,
    /// The command writes to [`Directories::artifacts`].
    pub has_artifacts: bool,
    /// The reason why the box needs the host's `/tmp`, if it does. The text follows "because" in
    /// the line that a launch prints.
    pub host_tmp_reason: Option<&'static str>,
    /// The box must have the host's process IDs, even on Docker and Podman.
    pub needs_host_pids: bool,
    pub streams: Streams,
}

/// A program that runs the user's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Debugger,
    Sanitizer,
    /// cudabox's own executable, with a hidden verb.
    Cudabox,
}

/// The user's program.
#[derive(Clone)]
pub enum Subject {
    Program(Program),
    /// A CUDA source file, which is compiled first.
    Source(PathBuf),
}

/// How the command's standard streams are connected.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streams {
    /// If true, the command gets no input, and its output is returned instead of shown. If false,
    /// the command gets the caller's streams, and the signals that cudabox receives.
    pub is_captured: bool,
    /// The user types input, so the command gets a terminal even if its output goes to a pipe.
    pub is_interactive: bool,
    /// The session ends when the terminal closes, even if the command ignores SIGHUP.
    pub ends_when_terminal_closes: bool,
    /// The session ends when standard input closes, even if the command is not reading it.
    pub ends_when_input_closes: bool,
    pub input_rewriter: Option<InputRewriter>,
}

/// Given the line that has been typed so far and the next key, returns text to insert before that
/// key.
pub type InputRewriter = fn(line: &[u8], key: u8) -> &'static [u8];

/// The session's directories that a workload may use, by their paths in the box.
#[derive(Clone, Debug, clap::Args)]
pub struct Directories {
    /// For helper files. It is deleted with the session.
    #[arg(long)]
    pub scratch: PathBuf,
    /// For results, such as dumps. It is kept after the session. A hidden file is only for the verb
    /// that runs the session, so it is deleted if that verb has been killed.
    #[arg(long)]
    pub artifacts: PathBuf,
}

impl Directories {
    /// The options that pass these directories to a hidden verb.
    pub fn to_arguments(&self) -> [OsString; 4] {
        let Self { scratch, artifacts } = self;
        ["--artifacts".into(), artifacts.into(), "--scratch".into(), scratch.into()]
    }
}

impl Streams {
    pub fn captured() -> Self {
        Self { is_captured: true, ..Self::default() }
    }
}

impl Workload {
    pub fn source(&self) -> Option<&Path> {
        match &self.subject {
            Some(Subject::Source(source)) => Some(source),
            _ => None,
        }
    }

    pub fn program(&self) -> Option<&Program> {
        match &self.subject {
            Some(Subject::Program(program)) => Some(program),
            _ => None,
        }
    }

    /// The host's files that the command cannot start without.
    pub(super) fn required_files(&self) -> impl Iterator<Item = &Path> {
        let program_files = self.program().into_iter().flat_map(|program| &program.files);
        program_files.chain(&self.input_files).map(PathBuf::as_path).chain(self.source())
    }

    /// Every argument that the user wrote.
    pub(super) fn user_arguments(&self) -> impl Iterator<Item = &OsStr> {
        self.arguments.iter().chain(&self.possible_paths).map(OsString::as_os_str)
    }
}
