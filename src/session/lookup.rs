//! Finds one of the user's sessions by name.

use super::SessionClient;
use crate::error::{Error, Result};
use crate::lease::{self, ListedSession};
use crate::probe::descendants::ProcessInfo;
use crate::probe::{process, user};
use crate::text::listed;

/// The user's session called `name`, or else their only session whose name starts with `name`.
pub fn find_own(name: &str) -> Result<ListedSession> {
    find(name, !name.is_empty())
}

/// Like [`find_own`], but accepts only the whole name. Use it for commands that cannot be undone:
/// if the named session has just ended, its name could match the start of another session's name.
pub fn find_own_exactly(name: &str) -> Result<ListedSession> {
    find(name, false)
}

/// What an argument that is a session's name or a process ID refers to.
pub enum Found {
    /// If a process was named, this also has that process's ID in the box.
    Session(ListedSession, Option<u32>),
    /// A process that is in none of the user's sessions.
    Process(ProcessInfo),
}

/// A number is a process ID, unless it is the whole name of a session.
pub fn find_session_or_process(text: &str) -> Result<Found> {
    let Some(pid) = text.parse().ok().filter(|_| find_own_exactly(text).is_err()) else {
        return Ok(Found::Session(find_own(text)?, None));
    };
    match find_with_process(pid) {
        Some((session, pid_inside)) => Ok(Found::Session(session, pid_inside)),
        None => ProcessInfo::find(pid).map(Found::Process),
    }
}

/// The user's session that has the process with this ID on the host, and that process's ID in the
/// box. If the process is the session's own cudabox, there is no such ID.
fn find_with_process(pid: u32) -> Option<(ListedSession, Option<u32>)> {
    lease::list_sessions().into_iter().filter(ListedSession::is_own).find_map(|session| {
        if session.pid.is_some_and(|it| it.to_string() == pid.to_string()) {
            return Some((session, None));
        }
        let details = SessionClient::connect(&session).ok()?.details;
        let inside = process::in_namespace(pid, &details.pid_namespace)?;
        details.processes.iter().any(|it| it.pid == inside).then_some((session, Some(inside)))
    })
}

fn find(name: &str, allows_prefix: bool) -> Result<ListedSession> {
    let (own, others): (Vec<_>, Vec<_>) =
        lease::list_sessions().into_iter().partition(ListedSession::is_own);
    let named = |sessions: &[ListedSession], is_match: &dyn Fn(&str) -> bool| {
        Vec::from_iter(sessions.iter().filter(|it| is_match(&it.info.name.to_string())).cloned())
    };
    let mut found = named(&own, &|it| it == name);
    let of_others = named(&others, &|it| it == name);
    if found.is_empty() && of_others.is_empty() && allows_prefix {
        found = named(&own, &|it| it.starts_with(name));
    }
    let problem = match (&found[..], of_others.first()) {
        ([only], _) => return Ok(only.clone()),
        ([], Some(other)) => format!("session {name} belongs to {}", user::name_of(other.uid)),
        ([], None) => format!("you have no session named {name}"),
        _ => format!("several of your sessions start with {name}"),
    };
    let hint = if own.is_empty() {
        "you have no running session; `cudabox ps` lists those of all users".into()
    } else {
        format!("your sessions are {}", listed(own.iter().map(|session| &session.info.name)))
    };
    Err(Error::new(problem).hint(hint))
}
