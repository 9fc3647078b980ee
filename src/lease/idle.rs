//! Shows every user which sessions are detached, and for how long they have been idle.
//!
//! Like an announcement, a notice is the name of an abstract socket.

use std::collections::BTreeMap;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use super::sessions::seconds_now;
use super::{SessionId, socket};
use crate::sys::poll::{Interest, readable};
use crate::sys::socket::peer_credentials;

/// A name goes on with the session's ID, and with the time since which it is idle, or else `busy`.
const PREFIX: &str = "cudabox-detached/";

pub struct IdleNotice {
    id: SessionId,
    /// The socket, and the time that is in its name.
    current: Option<(UnixListener, Option<u64>)>,
}

impl IdleNotice {
    pub fn new(id: SessionId) -> Self {
        Self { id, current: None }
    }

    /// `idle` is `None` while the session is busy.
    pub fn update(&mut self, idle: Option<Duration>) {
        let since = idle.map(|idle| seconds_now().saturating_sub(idle.as_secs()));
        let is_same = |old: Option<u64>| match old.zip(since) {
            // Both times are rounded.
            Some((old, new)) => old.abs_diff(new) <= 1,
            None => old == since,
        };
        if !self.current.as_ref().is_some_and(|(_, old)| is_same(*old)) {
            let time = since.map_or("busy".into(), |seconds| seconds.to_string());
            let listener = socket::listen(&format!("{PREFIX}{}/{time}", self.id));
            self.current = listener.ok().map(|listener| (listener, since));
        }
    }

    /// Call [`Self::close_connections`] when this is ready.
    pub fn interest(&self) -> Interest<'_> {
        self.current.as_ref().and_then(|(listener, _)| readable(listener))
    }

    pub fn close_connections(&self) {
        self.current.iter().for_each(|(listener, _)| socket::close_connections(listener));
    }
}

/// The idle time of each detached session, by its ID and its owner. A busy session's time is zero.
pub fn idle_times() -> BTreeMap<(SessionId, u32), Duration> {
    let read = |name: String| {
        let (id, since) = name.strip_prefix(PREFIX)?.split_once('/')?;
        let owner = peer_credentials(&socket::connect(&name).ok()?).ok()?.uid;
        let seconds = since.parse().map_or(0, |since| seconds_now().saturating_sub(since));
        Some(((SessionId(u32::from_str_radix(id, 16).ok()?), owner), Duration::from_secs(seconds)))
    };
    socket::names().into_iter().filter_map(read).collect()
}
