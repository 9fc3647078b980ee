//! Runs one rank of a parallel job under cuda-gdb, from its start.
//!
//! A launcher gives its ranks no terminal. So for this rank it starts only a placeholder, and
//! cuda-gdb starts the real one, with the placeholder's command, directory and environment.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use clap::Args;
use rustix::process::{Signal, kill_process};

use super::breakpoints::History;
use crate::error::{Context, Error, Result};
use crate::plan::Directories;
use crate::probe::process;
use crate::sys::signals::{Signals, shell_status, status_after};
use crate::text::shell_quoted;
use crate::ui::Ui;

pub const VERB: &str = "box-rank";
/// The placeholder writes its ID and the rank's command here, each followed by a NUL.
const COMMAND_FILE: &str = "rank";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
pub struct Options {
    #[arg(long)]
    rank: u32,
    #[command(flatten)]
    directories: Directories,
    /// An argument for cuda-gdb
    #[arg(long, allow_hyphen_values = true)]
    argument: Vec<OsString>,
    #[arg(required = true, last = true)]
    launcher: Vec<OsString>,
}

/// The arguments of the hidden verb, up to the launcher's command.
pub fn arguments(rank: u32, directories: &Directories, for_gdb: Vec<OsString>) -> Vec<OsString> {
    let mut argv = vec![VERB.into(), format!("--rank={rank}").into()];
    argv.extend(directories.to_arguments());
    argv.extend(for_gdb.into_iter().flat_map(|it| ["--argument".into(), it]));
    [argv, vec!["--".into()]].concat()
}

/// The commands through which the launcher starts each rank.
pub fn wrapper(rank: u32, scratch: &Path) -> String {
    let file = shell_quoted(&[scratch.join(COMMAND_FILE).into()]);
    format!(
        r#"[ "$rank" = {rank} ] || exec "$@"
trap 'exit 0' USR1
printf '%s\0' $$ "$@" >{file}.new && mv {file}.new {file}
sleep 1000000000 >/dev/null 2>&1 &
wait"#
    )
}

/// Returns the exit status of the first that has failed: cuda-gdb, the rank, or the launcher.
pub fn main(options: &Options) -> Result<u8> {
    let mut command = Command::new(&options.launcher[0]);
    // The terminal's input, and Ctrl-C, are for the debugger alone.
    command.args(&options.launcher[1..]).stdin(Stdio::null()).process_group(0);
    let mut launcher = command.spawn().context("cannot start the launcher")?;
    let text = wait_for_placeholder(options, &mut launcher)?;
    let mut words = text.strip_suffix(b"\0").unwrap_or(&text).split(|&byte| byte == 0);
    let pid = words.next().and_then(|pid| std::str::from_utf8(pid).ok()?.parse::<u32>().ok());
    let pid = pid.ok_or_else(|| Error::new("the rank's command is damaged"))?;

    let mut debugger = Command::new("cuda-gdb");
    debugger.args(&options.argument).args(words.map(OsStr::from_bytes));
    debugger.current_dir(format!("/proc/{pid}/cwd")).env_clear().envs(process::environment(pid));
    let mut debugger = debugger.spawn().context("cannot start cuda-gdb")?;
    // Ctrl-C at the debugger's prompt reaches this process too.
    let mut signals = Signals::catch([Signal::INT, Signal::QUIT]).context("cannot catch Ctrl-C")?;
    let status = debugger.wait().context("cannot wait for cuda-gdb")?;
    // A cuda-gdb that has no Python does not say how the rank has ended.
    let history = History::read(&options.directories.artifacts);
    let exit_code = history.map_or(status.success().then_some(0), |history| history.exit_code);
    if exit_code != Some(0) {
        Ui::Normal.notice("ending the other ranks");
        let of_rank = exit_code.filter(|_| status.success());
        return Ok(of_rank.map_or(shell_status(status), |code| code as u8));
    }
    // The other ranks may still be saving their results.
    let _ = process::id(pid).map(|it| kill_process(it, Signal::USR1));
    Ui::Normal.notice("waiting for the other ranks; Ctrl-C ends them");
    signals.take();
    while signals.take().is_empty() {
        match launcher.try_wait().context("cannot wait for the launcher")? {
            Some(job) => return Ok(shell_status(if status.success() { job } else { status })),
            None => std::thread::sleep(POLL_INTERVAL),
        }
    }
    Ok(status_after(Signal::INT.as_raw()))
}

fn wait_for_placeholder(options: &Options, launcher: &mut Child) -> Result<Vec<u8>> {
    loop {
        if let Ok(text) = fs::read(options.directories.scratch.join(COMMAND_FILE)) {
            return Ok(text);
        }
        if let Some(status) = launcher.try_wait().context("cannot wait for the launcher")? {
            let error = Error::new(format!("the job has ended without a rank {}", options.rank));
            return Err(match shell_status(status) {
                0 => error.hint("ranks are numbered from 0, and the rank must be on this machine"),
                code => error.cause(format!("the launcher has failed with status {code}")),
            });
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
