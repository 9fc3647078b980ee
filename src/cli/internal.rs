//! The hidden verbs through which cudabox starts its own helper processes.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Subcommand;
use rustix::process::Pid;

use crate::config::Files;
use crate::debugger::{python, rank};
use crate::error::Result;
use crate::probe::cuda_order;
use crate::probe::descendants::ProcessInfo;
use crate::protocol::{INIT_VERB, OPEN_VERB};
use crate::sys::signal_scope;
use crate::ui::{self, Ui};
use crate::workloads::stacks;
use crate::{devcontainer, doctor, init, monitor, remote, runtime};

#[derive(Debug, Subcommand)]
pub enum InternalVerb {
    /// Be the first process of a box
    #[command(hide = true, name = INIT_VERB)]
    BoxInit { socket: Option<PathBuf> },
    /// Wait in the caller's process group, to show which signals are sent to the group
    #[command(hide = true, name = signal_scope::VERB)]
    Idle,
    /// Run a program, and record why it crashes or where it is stopped
    #[command(hide = true, name = monitor::VERB)]
    Monitor(monitor::Options),
    /// Print the host stacks of processes, as JSON
    #[command(hide = true, name = stacks::VERB)]
    BoxStacks { pids: Vec<i32> },
    /// Print the Python stacks of a process
    #[command(hide = true, name = python::STACKS_VERB)]
    PythonStacks { pid: i32 },
    /// Run a program that the other children of its parent may read
    #[command(hide = true, name = python::WRAPPER_VERB)]
    Traceable {
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Run a launcher, with one of its ranks under cuda-gdb
    #[command(hide = true, name = rank::VERB)]
    Rank(rank::Options),
    /// Create a session's container, and remove it when it has ended
    #[command(hide = true, name = runtime::KEEPER_VERB)]
    Keeper,
    /// Launch one small kernel, for `doctor` to stop in
    #[command(hide = true, name = doctor::KERNEL_VERB)]
    Kernel,
    /// Print the UUIDs of the GPUs that CUDA shows, in its order
    #[command(hide = true, name = cuda_order::VERB)]
    CudaOrder,
    /// Choose a GPU for the devcontainer that is about to start
    #[command(hide = true, name = devcontainer::PREPARE_VERB)]
    PrepareDevcontainer(devcontainer::Options),
    /// Let others enter the directories of the image's own user
    #[command(hide = true, name = OPEN_VERB)]
    OpenDirectories { path: Option<PathBuf> },
    /// Fail if the user cannot use the programs of a devcontainer's image
    #[command(hide = true, name = init::devcontainer::CHECK_VERB)]
    CheckAccess,
    /// Run a devcontainer's Python or pip, unless only the image's own user may
    #[command(hide = true, name = init::python_guard::VERB)]
    GuardPython {
        name: String,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Be the first process of a devcontainer
    #[command(hide = true, name = init::devcontainer::VERB)]
    DevcontainerInit,
    /// Serve another machine's --host
    #[command(hide = true)]
    BoxHost,
    /// Run the verb that another machine has sent
    #[command(hide = true)]
    BoxSession { token: String },
    /// Update a project's copy for another machine's --sync
    #[command(hide = true)]
    BoxSync,
}

impl InternalVerb {
    /// Recognises the two verbs that every launch starts, without the cost of building the parser.
    pub fn parse_quickly() -> Option<Self> {
        let mut arguments = std::env::args_os().skip(1);
        match arguments.next()?.to_str()? {
            INIT_VERB => Some(Self::BoxInit { socket: arguments.next().map(Into::into) }),
            signal_scope::VERB => Some(Self::Idle),
            _ => None,
        }
    }

    pub fn run(&self) -> Result<u8> {
        match self {
            Self::BoxInit { socket } => init::main(socket.as_deref())?,
            Self::Idle => signal_scope::idle(),
            Self::Monitor(options) => return monitor::main(options),
            Self::BoxStacks { pids } => {
                let processes = pids.iter().filter_map(|&pid| ProcessInfo::of(Pid::from_raw(pid)?));
                let records = stacks::host_stacks(&Vec::from_iter(processes));
                ui::report_bytes(format!("\n{}", serde_json::json!(records)).as_bytes())?
            }
            Self::PythonStacks { pid } => ui::report(python::stacks(*pid)?)?,
            Self::Traceable { command } => python::become_traceable(command)?,
            Self::Rank(options) => return rank::main(options),
            Self::Keeper => {
                // The keeper is the process that drives Docker or Podman. The cudabox process that
                // started the keeper reads this error, and shows it to the user.
                if let Err(error) = runtime::keep_container() {
                    ui::error_as_json(&error);
                    return Ok(error.kind as u8);
                }
            }
            Self::CudaOrder => ui::report([cuda_order::visible_uuids()?])?,
            Self::Kernel => doctor::launch_kernel()?,
            Self::OpenDirectories { path } => init::image_access::open(path.as_deref()),
            Self::PrepareDevcontainer(options) => {
                devcontainer::prepare(Files::read(Ui::Normal)?, options)?
            }
            Self::CheckAccess => init::image_access::check()?,
            Self::GuardPython { name, arguments } => {
                return Err(init::python_guard::run(name, arguments));
            }
            Self::DevcontainerInit => init::devcontainer::main()?,
            Self::BoxHost => remote::serve_control_channel()?,
            Self::BoxSession { token } => return super::remote::serve_session(token),
            Self::BoxSync => remote::serve_sync()?,
        }
        Ok(0)
    }
}
