//! Who is running what. Each session listens on an abstract socket whose name says so.
//!
//! A name is at most 107 bytes and vanishes with its session. Nothing is ever read from the
//! socket, so no session can stall another; connecting only asks the kernel whose it is.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;

use super::{SessionId, SessionName};
use crate::error::{Context, Result};
use crate::probe::user;
use crate::sys::fs::file_name;

const PREFIX: &str = "cudabox/1/";

/// What a session says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionInfo {
    pub id: SessionId,
    pub name: SessionName,
    /// Without its directory or its arguments, which are their owner's business.
    pub program: String,
    pub is_waiting: bool,
    /// Seconds since the epoch.
    pub since: u64,
}

impl SessionInfo {
    pub fn new(name: Option<SessionName>, program: &Path) -> Self {
        Self {
            id: SessionId(fastrand::u32(1..)),
            name: name.unwrap_or_else(|| SessionName::after(program, fastrand::u16(..))),
            program: tamed(&file_name(program)),
            is_waiting: false,
            since: 0,
        }
    }

    /// Shows it, as of now, for as long as the socket is open.
    pub fn announce(&self) -> Result<UnixListener> {
        let name = Self { since: seconds_now(), ..self.clone() }.spelled();
        let socket =
            SocketAddr::from_abstract_name(name).and_then(|it| UnixListener::bind_addr(&it));
        let socket = socket.and_then(|it| it.set_nonblocking(true).map(|()| it));
        socket.context("cannot announce the session")
    }

    pub fn age(&self) -> Duration {
        Duration::from_secs(seconds_now().saturating_sub(self.since))
    }

    fn spelled(&self) -> String {
        let Self { id, name, program, is_waiting, since } = self;
        format!("{PREFIX}{id}/{since}/{}/{name}/{program}", if *is_waiting { 'w' } else { 'r' })
    }

    pub(super) fn read(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.strip_prefix(PREFIX)?.split('/').collect();
        let [id, since, state, name, program, ..] = fields[..] else {
            return None;
        };
        Some(Self {
            id: SessionId(u32::from_str_radix(id, 16).ok()?),
            name: name.parse().ok()?,
            program: tamed(program),
            is_waiting: state == "w",
            since: since.parse().ok()?,
        })
    }
}

fn tamed(program: &str) -> String {
    let tame = |c: char| if c.is_ascii_alphanumeric() || "_-.+".contains(c) { c } else { '?' };
    program.chars().take(30).map(tame).collect()
}

fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// A badge, and the kernel's word for who wears it.
#[derive(Clone, Debug)]
pub struct ListedSession {
    pub info: SessionInfo,
    pub uid: u32,
    /// The process that announced it, unless that is in a PID namespace that we cannot see.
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

/// Everyone's sessions, oldest first.
pub fn list_sessions() -> Vec<ListedSession> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(PREFIX)).collect();
    let mut sessions: Vec<_> = names.into_iter().filter_map(identify).collect();
    sessions.sort_by_key(|session| session.info.since);
    sessions
}

fn identify(name: &str) -> Option<ListedSession> {
    let info = SessionInfo::read(name)?;
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?).ok()?;
    let owner =
        nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials).ok()?;
    Some(ListedSession { info, uid: owner.uid(), pid: Pid::from_raw(owner.pid()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_badge_fits_a_socket_and_reads_back() {
        let name = "n".repeat(40).parse().ok();
        let info = SessionInfo::new(name, Path::new(&format!("/secret/\x1b[2J{}", "é".repeat(99))));
        info.announce().unwrap();
        assert!(info.program.starts_with("??2J?"));
        assert_eq!(SessionInfo::read(&info.spelled()), Some(info));
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::text(&["cudabox/1/6b2df39b/1798714415/r/app-536c/app"], |text| {
            if let Some(info) = SessionInfo::read(text) {
                let shown =
                    format!("{}{}{}", info.name, info.program, crate::text::duration(info.age()));
                assert!(shown.len() < 100 && !shown.contains(char::is_control));
            }
        });
    }
}
