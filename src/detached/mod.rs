//! Debugging sessions that outlive their terminal.
//!
//! `--detach` forks a *server*, which owns a pty and forks a *worker*. The worker goes on with the
//! verb on that pty, as it would on the user's terminal. `send` and `resume` connect to the server.

mod client;
mod console;
mod directory;
mod events;
mod excerpt;
mod log;
mod protocol;
mod senders;
mod server;
mod start;
mod state;

pub use self::client::Client;
pub use self::directory::Directory;
pub use self::excerpt::Excerpt;
pub use self::protocol::{Commands, Ending, Reply};
pub use self::start::{DetachOptions, Forked, detach};
pub use self::state::{Activity, State};
