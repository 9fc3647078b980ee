//! `cudabox send`: gives commands to a detached session's debugger.

use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::options::{HostOption, TIMED_OUT, parse_timeout};
use crate::debugger::breakpoints::with_forced_condition;
use crate::detached::{Activity, Client, Commands, Ending, Reply, State};
use crate::error::{Error, Kind, Result};
use crate::text::{counted, duration};
use crate::ui::{self, Ui};

/// With `--json`, long output keeps this many bytes of its start, and as many of its end.
const JSON_PART: usize = 8 << 10;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The session's name, or its first letters
    session: String,
    /// cuda-gdb's commands, one in each argument [default: wait for the next stop]
    #[arg(value_name = "COMMAND")]
    commands: Vec<String>,
    /// Give up waiting after this long, and exit with 124; the program goes on
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
    /// Stop the program first
    #[arg(long)]
    interrupt: bool,
    /// Print the state, the focus, the frame and the output as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub remote: HostOption,
}

/// The output of `--json`.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    state: Option<&'a State>,
    output: &'a str,
    omitted_bytes: u64,
    /// Why the exit status is not 0.
    error: Option<&'a str>,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let (name, mut reply) = ask(arguments).inspect_err(|error| {
        let error = Some(error.message.as_str());
        let report = Report { state: None, output: "", omitted_bytes: 0, error };
        let _ = arguments.json.then(|| ui::report_json(&report));
    })?;
    let (status, problem) = conclude(&reply, arguments, &name);
    if arguments.json {
        reply.output.shorten(JSON_PART);
    }
    let omitted_bytes = reply.output.omitted;
    let output = reply
        .output
        .text(&format!("[{omitted_bytes} bytes are left out: see `cudabox logs {name}`]"));
    if arguments.json {
        let error = problem.as_ref().map(|it| it.message.as_str());
        ui::report_json(&Report {
            state: Some(&reply.state),
            output: &output,
            omitted_bytes,
            error,
        })?;
    } else {
        ui::report_bytes(output.as_bytes())?;
    }
    if let Some(Error { message, causes, hints, .. }) = problem {
        [message].iter().chain(&causes).chain(&hints).for_each(|line| Ui::Normal.notice(line));
    }
    Ok(status)
}

/// Also returns the session's whole name.
fn ask(arguments: &Arguments) -> Result<(String, Reply)> {
    let client = Client::connect(&arguments.session)?;
    let forced = |command: &String| with_forced_condition(command.as_ref()).display().to_string();
    let reply = client.send(Commands {
        commands: arguments.commands.iter().map(forced).collect(),
        timeout: arguments.timeout,
        interrupts: arguments.interrupt,
    })?;
    Ok((client.name(), reply))
}

/// The exit status, and what the user must be told if it is not 0.
fn conclude(reply: &Reply, arguments: &Arguments, name: &str) -> (u8, Option<Error>) {
    let started = arguments.commands.len().saturating_sub(reply.skipped);
    let waited = duration(arguments.timeout);
    let (status, problem) = match reply.ending {
        Ending::Done => return (0, None),
        Ending::SessionEnded(0) if reply.skipped == 0 => return (0, None),
        Ending::SessionEnded(status) => {
            (Kind::Failed as u8, Error::new(format!("the session has ended with status {status}")))
        }
        Ending::Failed => (1, Error::new(format!("command {started} failed"))),
        Ending::TimedOut => {
            let is_running = reply.state.activity == Activity::Running;
            let what = if is_running {
                "the program is still running"
            } else {
                "cuda-gdb is still busy, or waits for an answer,"
            };
            let hint = match arguments.interrupt {
                true => format!(
                    "SIGINT has not stopped it: `cudabox resume {name}` shows it, and `cudabox stop {name}` ends it"
                ),
                false => {
                    format!("`cudabox send {name}` waits for longer, and --interrupt stops it")
                }
            };
            (TIMED_OUT, Error::new(format!("{what} after {waited}")).hint(hint))
        }
    };
    let skipped =
        (reply.skipped > 0).then(|| format!("{} did not run", counted(reply.skipped, "command")));
    (status, Some(problem.causes(skipped)))
}
