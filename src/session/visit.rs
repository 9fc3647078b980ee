//! A second cudabox at the door of a running session, for `exec`, `attach` and `stop`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use super::{Ending, Inherited, Store, attend};
use crate::error::{Context, Error, Result};
use crate::lease::{self, ListedSession};
use crate::plan::Manner;
use crate::probe::user;
use crate::protocol::{Channel, FromInit, ToInit, Welcome};
use crate::sys::signals::stop_catching;
use crate::text::listed;

/// The user's session with this name, or else the only one whose name starts with it.
pub fn find_own(name: &str) -> Result<ListedSession> {
    find(name, !name.is_empty())
}

/// For what cannot be undone: once a session is gone, its name may be the start of another's.
pub fn find_own_exactly(name: &str) -> Result<ListedSession> {
    find(name, false)
}

fn find(name: &str, may_be_short: bool) -> Result<ListedSession> {
    let (own, others): (Vec<_>, Vec<_>) =
        lease::list_sessions().into_iter().partition(ListedSession::is_own);
    let named = |sessions: &[ListedSession], is_match: &dyn Fn(&str) -> bool| {
        Vec::from_iter(sessions.iter().filter(|it| is_match(&it.info.name.to_string())).cloned())
    };
    let mut found = named(&own, &|it| it == name);
    let foreign = named(&others, &|it| it == name);
    if found.is_empty() && foreign.is_empty() && may_be_short {
        found = named(&own, &|it| it.starts_with(name));
    }
    let problem = match (&found[..], foreign.first()) {
        ([only], _) => return Ok(only.clone()),
        ([], Some(other)) => format!("session {name} belongs to {}", user::name_of(other.uid)),
        ([], None) => format!("you have no session named {name}"),
        _ => format!("several of your sessions start with {name}"),
    };
    let hint = match listed(own.iter().map(|session| &session.info.name)) {
        names if names.is_empty() => {
            "none of yours is running; `cudabox ps` lists everyone's".into()
        }
        names => format!("yours are {names}"),
    };
    Err(Error::new(problem).hint(hint))
}

pub struct Visit {
    channel: Channel,
    pub welcome: Welcome,
}

impl Visit {
    pub fn begin(session: &ListedSession) -> Result<Self> {
        let refusal = Error::new(format!("cannot enter session {}", session.info.name));
        let Some(stream) = Store::existing().find_map(|store| store.knock(&session.info).ok())
        else {
            let why = if session.info.is_waiting {
                "it is waiting for a GPU"
            } else {
                "it is still fetching its tools or starting, or is a devcontainer"
            };
            return Err(refusal.cause(why).hint("try again once it has started"));
        };
        let channel = Channel(stream);
        let greet = || {
            channel.0.set_read_timeout(Some(Duration::from_secs(10)))?;
            let (greeting, _) = channel.receive()?;
            channel.0.set_read_timeout(None).map(|()| greeting)
        };
        match greet() {
            Ok(FromInit::Welcome(welcome)) => Ok(Self { channel, welcome: *welcome }),
            _ => Err(refusal
                .cause("its init does not answer")
                .hint("it may be starting or ending, or be of another release of cudabox")),
        }
    }

    /// The session's own, which is the one that its box has.
    pub fn shell(&self) -> OsString {
        user::shell(&self.welcome.job.environment)
    }

    /// With the session's directory and environment, and the visitor's terminal and files.
    pub fn run(
        self,
        command: Vec<OsString>,
        interactive: bool,
        inherited: &Inherited,
    ) -> Result<u8> {
        let mut job = self.welcome.job;
        job.command = command;
        job.environment.extend(env::var_os("TERM").map(|term| (OsStr::new("TERM").into(), term)));
        let mut signals = inherited.catch_signals().context("cannot catch signals")?;
        let manner = Manner { interactive, ..Manner::default() };
        let status = attend::job(&self.channel, &job, manner, inherited, &mut signals);
        stop_catching();
        let ending = status.unwrap_or_else(|_| {
            Err(Error::new("the session has ended, and this command with it")
                .hint("a session lasts only as long as its own command"))
        });
        ending.map(Ending::pass_on)
    }

    pub fn stop(self) {
        // If that cannot be sent, the session is ending already.
        let _ = self.channel.send(&ToInit::Stop, &[]);
    }
}
