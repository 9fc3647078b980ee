//! Runs cudabox on another machine, through the user's own `ssh`.
//!
//! There is one login. Its first channel is the lifeline: it carries the request, so that no
//! argument or secret passes through a shell, and then signals and signs of life. Further
//! channels of the same connection carry `rsync` and the session's own streams.

mod far;
mod login;
mod mi;
mod near;
mod replica;
mod sync;
mod transplant;

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::far::{answer, arrive};
pub use self::login::Login;
pub use self::near::Streams;
pub use self::replica::receive;
pub use self::transplant::{move_into, needed_files};

/// Starts each line of ours, since a login script may print lines too.
const MARK: &str = "cudabox> ";
/// Releases that agree in this much understand each other's requests.
const RELEASE: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
const BEAT: Duration = Duration::from_secs(5);
/// A connection that is silent for so long is lost, even if no packet has said so.
const SILENCE: Duration = Duration::from_secs(60);

/// The far end's first words. Every release must be able to read them.
#[derive(Serialize, Deserialize)]
struct Greeting {
    release: String,
    #[serde(default)]
    cudabox: PathBuf,
    /// Names the socket at which the session picks up the lifeline.
    #[serde(default)]
    token: String,
    /// Where synced projects go. It exists, if it is given.
    #[serde(default)]
    copies: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The whole command line, starting with the program's name.
    pub words: Vec<OsString>,
    pub directory: OsString,
    pub is_copy: bool,
    pub variables: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
enum Pulse {
    Alive,
    Signal(i32),
}

fn say(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(format!("\n{MARK}{}\n", serde_json::to_string(message)?).as_bytes())?;
    to.flush()
}

/// `None` once the other end has gone, or has said something that makes no sense.
fn hear<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    let line =
        from.split(b'\n').map_while(Result::ok).find(|line| line.starts_with(MARK.as_bytes()))?;
    serde_json::from_slice(&line[MARK.len()..]).ok()
}
