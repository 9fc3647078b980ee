//! Announces and lists sessions. To *announce* itself, a session listens on an abstract Unix socket
//! whose name describes the session.
//!
//! A socket name has at most 107 bytes, and disappears with its session. No data is sent: a client
//! connects only to ask the kernel which user and process own the socket.

use std::fmt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::Pid;

use super::{SessionId, SessionName, socket};
use crate::error::{Context, Error, Result};
use crate::probe::user;
use crate::sys::fs::file_name;
use crate::sys::socket::peer_credentials;

const PREFIX: &str = "cudabox/1/";

/// What a session reports about itself. Any user can announce a session, so the data can be false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionInfo {
    pub id: SessionId,
    pub name: SessionName,
    /// The file name only. The directory and the arguments may be private.
    pub program: String,
    pub is_waiting: bool,
    /// When it started to wait or to run, in seconds since the Unix epoch.
    pub since: u64,
}

impl SessionInfo {
    pub fn new(name: Option<SessionName>, program: &Path) -> Self {
        Self {
            id: SessionId(fastrand::u32(1..)),
            name: name.unwrap_or_else(|| SessionName::for_program(program, fastrand::u16(..))),
            program: sanitized(&file_name(program)),
            is_waiting: false,
            since: 0,
        }
    }

    /// Makes the session visible to `ps`, with the current time, until the socket is closed.
    pub fn announce(&self) -> Result<UnixListener> {
        let name = Self { since: seconds_now(), ..self.clone() }.socket_name();
        socket::listen(&name).context("cannot announce the session")
    }

    /// Commands find a session by its name, so one user's sessions must have different names.
    pub fn check_name_is_free(&self) -> Result<()> {
        let Self { id, name, .. } = self;
        if find_sessions(|other| other.name == *name && other.id != *id)
            .iter()
            .any(ListedSession::is_own)
        {
            return Err(Error::new(format!("you already have a session named {name}"))
                .hint(format!("choose another name, or end it: cudabox stop {name}")));
        }
        Ok(())
    }

    pub fn age(&self) -> Duration {
        Duration::from_secs(seconds_now().saturating_sub(self.since))
    }

    fn socket_name(&self) -> String {
        let Self { id, name, program, is_waiting, since } = self;
        format!("{PREFIX}{id}/{since}/{}/{name}/{program}", if *is_waiting { 'w' } else { 'r' })
    }

    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.strip_prefix(PREFIX)?.split('/').collect();
        let [id, since, state, name, program, ..] = fields[..] else {
            return None;
        };
        Some(Self {
            id: SessionId(u32::from_str_radix(id, 16).ok()?),
            name: name.parse().ok()?,
            program: sanitized(program),
            is_waiting: state == "w",
            since: since.parse().ok()?,
        })
    }
}

/// Shortens a program's name and replaces unusual characters, so that it is safe on a terminal.
fn sanitized(program: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "_-.+".contains(c) { c } else { '?' };
    program.chars().take(30).map(safe).collect()
}

pub(super) fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// An announced session, with its owner as the kernel reports it.
#[derive(Clone, Debug)]
pub struct ListedSession {
    pub info: SessionInfo,
    pub uid: u32,
    /// The process that announced the session. `None` if that process is in a PID namespace that we
    /// cannot see.
    pub pid: Option<Pid>,
}

impl ListedSession {
    pub fn is_own(&self) -> bool {
        self.uid == user::uid()
    }
}

impl fmt::Display for ListedSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, age) = (user::name_of(self.uid), crate::text::duration(self.info.age()));
        write!(f, "{user} (session {}, since {age} ago)", self.info.name)
    }
}

/// The sessions of all users, oldest first.
pub fn list_sessions() -> Vec<ListedSession> {
    find_sessions(|_| true)
}

/// The sessions that match, oldest first. No connection is made to the other sessions.
pub fn find_sessions(matches: impl Fn(&SessionInfo) -> bool) -> Vec<ListedSession> {
    let identify = |name: &String| {
        let info = SessionInfo::parse(name).filter(&matches)?;
        let owner = peer_credentials(&socket::connect(name).ok()?).ok()?;
        Some(ListedSession { info, uid: owner.uid, pid: Pid::from_raw(owner.pid) })
    };
    let mut sessions: Vec<_> = socket::names().iter().filter_map(identify).collect();
    sessions.sort_by_key(|session| session.info.since);
    sessions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_socket_name_is_accepted_and_can_be_parsed() {
        let name = "n".repeat(40).parse().ok();
        let info = SessionInfo::new(name, Path::new(&format!("/secret/\x1b[2J{}", "é".repeat(99))));
        info.announce().unwrap();
        assert!(info.program.starts_with("??2J?"));
        assert_eq!(SessionInfo::parse(&info.socket_name()), Some(info));
    }

    #[test]
    fn socket_names_have_the_format_that_other_releases_use() {
        let info = SessionInfo {
            id: SessionId(0x2a),
            name: "train".parse().unwrap(),
            program: "python3".into(),
            is_waiting: true,
            since: 1_798_714_415,
        };
        assert_eq!(info.socket_name(), "cudabox/1/0000002a/1798714415/w/train/python3");
        let running = SessionInfo { is_waiting: false, ..info };
        assert_eq!(running.socket_name(), "cudabox/1/0000002a/1798714415/r/train/python3");
    }

    #[test]
    fn mutations_of_a_socket_name_are_safe_to_print() {
        crate::fuzz::text(&["cudabox/1/6b2df39b/1798714415/r/app-536c/app"], |text| {
            if let Some(info) = SessionInfo::parse(text) {
                let shown =
                    format!("{}{}{}", info.name, info.program, crate::text::duration(info.age()));
                assert!(shown.len() < 100 && !shown.contains(char::is_control));
            }
        });
    }
}
