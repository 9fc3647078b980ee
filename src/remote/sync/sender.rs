//! The local end of the sync channel: sends the project, and tells the user the outcome.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde::de::DeserializeOwned;

use super::messages::{FileRequest, SyncReport, SyncRequest, TransferEnded};
use super::project::{EXTERNAL_PROGRAMS, Project};
use super::rsync;
use crate::error::{Context, Error, Result};
use crate::remote::connection::{Connection, Tty};
use crate::remote::protocol::{read_message, write_message};
use crate::text::{counted, listed};
use crate::ui::Ui;

/// How many names one message lists.
const MAX_NAMES: usize = 5;

impl Connection {
    /// Updates the project's copy on the remote machine, and returns the path of that copy.
    pub fn sync(&self, project: &Project, ui: Ui) -> Result<PathBuf> {
        let copy = self.sync_directory()?.join(project.copy_name());
        let mut command = self.remote_cudabox(Tty::None, "box-sync");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut receiver = command.spawn().context("cannot run ssh")?;
        let mut report = SyncReport::default();
        let outcome = ui.while_busy(&format!("copying the project to {}", self.target), || {
            let outcome = self.exchange(&mut receiver, project, &copy, &mut report);
            let _ = receiver.wait();
            outcome
        });

        let target = &self.target;
        // Even a sync that failed may have renamed files.
        for (name, backup) in &report.backups {
            let (name, backup) = (name.display(), backup.display());
            ui.notice(format!("{name} was changed or in use on {target}; it is kept as {backup}"));
        }
        outcome.map_err(|error| {
            Error::new(format!("cannot copy the project to {target}"))
                .causes([error.message].into_iter().chain(error.causes))
                .hints(error.hints)
        })?;
        let files = counted(report.files_copied, "file");
        let cwd = project.cwd_in(&copy);
        ui.note(format!("copied {files}; outputs will be in {target}:{}", cwd.display()));
        announce_versions(report, project.program_name(), target, ui);
        Ok(copy)
    }

    fn exchange(
        &self,
        receiver: &mut Child,
        project: &Project,
        copy: &Path,
        report: &mut SyncReport,
    ) -> Result<()> {
        let pipes = receiver.stdin.take().zip(receiver.stdout.take().map(BufReader::new));
        let (mut input, mut output) = pipes.ok_or_else(channel_closed)?;
        let entries = project.manifest.clone().into_iter().collect();
        // If a write fails, the read that follows it reports the closed channel.
        let _ = write_message(&mut input, &SyncRequest { copy: copy.into(), entries });
        let transferred = read_reply(&mut output).and_then(|it| self.transfer(project, copy, it));
        let _ = write_message(&mut input, &TransferEnded);
        let installed = read_reply(&mut output);
        *report = read_message(&mut output).unwrap_or_default();
        transferred.and(installed)
    }

    fn transfer(&self, project: &Project, copy: &Path, request: FileRequest) -> Result<()> {
        let staging = Path::new(&request.staging_directory);
        let mut names = request.names;
        // A program from outside the project has another source directory, so it is sent
        // separately.
        let external = project.program.as_ref().filter(|it| !it.starts_with(&project.root));
        let position = names.iter().position(|it| Some(it.into()) == project.program_name());
        if let Some((program, position)) = external.zip(position) {
            names.remove(position);
            let name = program.file_name().unwrap_or_default().to_owned();
            let [staging, copy] = [staging, copy].map(|it| it.join(EXTERNAL_PROGRAMS));
            rsync::send(self, program.parent().unwrap_or(program), &[name], &staging, &copy)?;
        }
        rsync::send(self, &project.root, &names, staging, copy)
    }
}

fn read_reply<T: DeserializeOwned>(output: &mut impl BufRead) -> Result<T> {
    read_message(output).unwrap_or_else(|| Err(channel_closed()))
}

fn channel_closed() -> Error {
    Error::new("the remote cudabox stopped answering").hint("check the connection, and try again")
}

/// Says which version the launch uses, for files that were changed on the remote machine.
fn announce_versions(report: SyncReport, program: Option<PathBuf>, target: &str, ui: Ui) {
    let is_program = |name: &OsString| program.as_deref() == Some(name.as_ref());
    let (kept_program, kept): (Vec<_>, Vec<_>) = report.kept.into_iter().partition(is_program);
    if !kept.is_empty() {
        let names = kept.iter().take(MAX_NAMES).map(|name| name.display().to_string());
        let rest = (kept.len() > MAX_NAMES).then(|| format!("and {} more", kept.len() - MAX_NAMES));
        ui.note(format!("using the versions changed on {target}: {}", listed(names.chain(rest))));
    }
    if let Some(name) = kept_program.first() {
        ui.notice(format!(
            "running {} as it was changed on {target}; to run your local version, `touch` it here",
            name.display()
        ));
    } else if let Some((name, _)) = report.backups.iter().find(|(name, _)| is_program(name)) {
        ui.notice(format!("running your local version of {}", name.display()));
    }
}
