//! Runs cudabox on another machine (`--host`), through the user's own `ssh`.
//!
//! cudabox logs in once, and opens several SSH channels on that connection:
//!
//! | channel | remote verb | what it carries |
//! | --- | --- | --- |
//! | control | `box-host` | the command line, signals and keep-alive messages |
//! | sync | `box-sync` | for `--sync`, the list of files; `rsync` has its own channel |
//! | session | `box-session` | the command's standard streams and exit status |
//!
//! The command line travels on the control channel so that no shell sees an argument or a secret.

mod client;
mod connection;
mod mi;
mod protocol;
mod server;
mod supervisor;
mod sync;

pub use self::client::Streams;
pub use self::connection::Connection;
pub use self::protocol::Request;
pub use self::server::{ControlChannel, serve_control_channel};
pub use self::supervisor::{Forked, fork_worker};
pub use self::sync::{Project, serve_sync};
