//! `cudabox ps`: lists the sessions of all users on this machine.

use std::time::Duration;

use serde::Serialize;

use super::options::ReportOptions;
use crate::error::Result;
use crate::lease::{self, GpuKey, ListedSession};
use crate::probe::machine::Machine;
use crate::probe::user;
use crate::text::duration;
use crate::ui::{self, Ui};

pub fn main(arguments: &ReportOptions) -> Result<()> {
    let (sessions, table) = (lease::list_sessions(), lease::read_table());
    // Only the driver knows the GPUs' indices. A query wakes a laptop's sleeping GPU, so the driver
    // is asked only if some GPU is held.
    let gpus =
        if table.is_empty() { Vec::new() } else { Machine::probe().unwrap_or_default().gpus };
    let labels: Vec<_> = gpus.iter().map(|gpu| (GpuKey::of(gpu), gpu.label())).collect();
    let idle_times = lease::idle_times();
    let entry = |session: &ListedSession| {
        let held = table.held_by_session(session.info.id);
        let known = labels.iter().filter(|(key, _)| held.contains(key)).map(|(_, it)| it.clone());
        // Under Slurm, another job's GPU may be hidden from us. Such a GPU is shown as `?`.
        let gpus = known.chain(std::iter::repeat("?".into())).take(held.len()).collect();
        let idle =
            idle_times.get(&(session.info.id, session.uid)).filter(|_| !session.info.is_waiting);
        let state = match idle {
            Some(_) => State::Detached,
            None if session.info.is_waiting => State::Waiting,
            None => State::Running,
        };
        Entry {
            holder: Holder::new(session),
            state,
            gpus,
            idle_seconds: idle.map(Duration::as_secs),
        }
    };
    let sessions: Vec<_> = sessions.iter().map(entry).collect();
    if arguments.json {
        return ui::report_json(&Report { sessions });
    }
    if sessions.is_empty() {
        Ui::Normal.note("no session is running");
        return Ok(());
    }
    ui::report_table(
        ["USER", "SESSION", "GPUS", "PROGRAM", "AGE", "NOTE"],
        sessions.into_iter().map(row),
    )
}

fn row(Entry { holder, state, gpus, idle_seconds }: Entry) -> [String; 6] {
    let gpus = match state {
        State::Waiting => "waiting".into(),
        _ if gpus.is_empty() => "-".into(),
        _ => gpus.join(","),
    };
    [
        holder.user,
        holder.name,
        gpus,
        holder.program,
        duration(Duration::from_secs(holder.age_seconds)),
        idle_seconds.map_or(String::new(), |it| {
            format!("detached, idle {}", duration(Duration::from_secs(it)))
        }),
    ]
}

/// The output of `--json`.
#[derive(Serialize)]
struct Report {
    sessions: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    holder: Holder,
    state: State,
    gpus: Vec<String>,
    /// Only a detached session has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_seconds: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Waiting,
    Running,
    Detached,
}

/// A session, as both `ps --json` and `gpus --json` describe it.
#[derive(Serialize)]
pub struct Holder {
    user: String,
    name: String,
    program: String,
    age_seconds: u64,
}

impl Holder {
    pub fn new(ListedSession { info, uid, .. }: &ListedSession) -> Self {
        Self {
            user: user::name_of(*uid),
            name: info.name.to_string(),
            program: info.program.clone(),
            age_seconds: info.age().as_secs(),
        }
    }
}
