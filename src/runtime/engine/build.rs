//! Builds an image with the engine's own command, `docker build` or `podman build`.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bollard::query_parameters::{RemoveImageOptions, TagImageOptions};
use regex::Regex;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::Engine;
use super::client::failure;
use super::connection::Connection;
use crate::config::{Build, Reference};
use crate::error::{Context, Error, Result};
use crate::plan::Image;
use crate::probe::process;
use crate::sys::command::output;
use crate::sys::signals::{BlockedSignals, SignalSet};
use crate::text::plain_text;
use crate::ui::{self, TICK, Ui};

/// How many lines of a failed build's output are shown.
const LAST_LINES: usize = 20;
const CLEAN_UP_TIME: Duration = Duration::from_secs(5);
/// From this release, the `docker` command uses BuildKit by itself wherever it can.
const DOCKER_WITH_BUILDKIT: u32 = 23;

pub enum BuildSource<'a> {
    Project(&'a Build),
    /// A tar archive that has a Dockerfile, and a `NAME=value` for that file.
    Archive(File, String),
}

/// What a builder has printed.
#[derive(Default)]
struct Output {
    last_lines: VecDeque<String>,
    steps: Vec<String>,
}

impl Output {
    fn add(&mut self, line: &str) {
        self.steps.extend(announced_step(line).map(Into::into));
        self.last_lines.push_back(line.trim_end().to_owned());
        self.last_lines.drain(..self.last_lines.len().saturating_sub(LAST_LINES));
    }
}

/// The instruction that a line of BuildKit or of Podman announces.
fn announced_step(line: &str) -> Option<&str> {
    // Docker's legacy builder does not say what a base's triggers are.
    if line.contains("# Executing ") && line.contains(" build trigger") {
        return Some("COPY . .");
    }
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:#\d+ \[.*?\]|(?:\[\d+/\d+\] )?STEP [\d/]+:) (?:ONBUILD )?")
            .expect("the pattern is valid")
    });
    Some(&line[STEP.find(line)?.end()..])
}

impl Engine {
    /// Returns the instructions of the build, including those that a base has added with `ONBUILD`.
    pub fn build(self, name: &str, source: BuildSource, ui: Ui) -> Result<Vec<String>> {
        super::own_images::record_image_in(self);
        let mut command = self.build_command();
        // A box has the host's network, so its build has that too.
        command.args(["--network=host", "--force-rm", "--tag", name]).stdin(Stdio::null());
        match source {
            BuildSource::Project(build) => {
                command.arg("--file").arg(build.dockerfile_path());
                command.args(build.target.iter().map(|it| format!("--target={it}")));
                for argument in &build.arguments {
                    let parts = [&argument.name].into_iter().chain(&argument.value);
                    let parts = Vec::from_iter(parts.map(|it| it.as_os_str()));
                    command.arg("--build-arg").arg(parts.join(OsStr::new("=")));
                }
                command.arg(&build.context)
            }
            BuildSource::Archive(archive, argument) => {
                command.args(["--build-arg", &argument, "-"]).stdin(archive)
            }
        };
        let ended = self.run_builder(command, ui).context(format!("cannot run `{self} build`"));
        match ended.map_err(|it| it.hint(format!("install the `{self}` command")))? {
            (status, output) if status.success() => Ok(output.steps),
            (_, Output { last_lines, .. }) => Err(Error::new("the image's build failed")
                .causes(last_lines.clone())
                .hint(self.remedy(&Vec::from(last_lines).concat()))),
        }
    }

    fn build_command(self) -> Command {
        let mut command = self.command();
        command.arg("build").env("BUILDKIT_PROGRESS", "plain");
        match self {
            // Podman's own format drops the instruction SHELL.
            Self::Podman => {
                command.args(["--layers", "--format=docker"]);
            }
            Self::Docker if std::env::var_os("DOCKER_BUILDKIT").is_some() => {}
            Self::Docker if docker_release().is_some_and(|it| it < DOCKER_WITH_BUILDKIT) => {
                command.env("DOCKER_BUILDKIT", "1");
            }
            Self::Docker => {}
        }
        command
    }

    fn run_builder(self, mut command: Command, ui: Ui) -> io::Result<(ExitStatus, Output)> {
        // A pending signal ends cudabox when this is dropped, after the builder has cleaned up.
        let signals = BlockedSignals::terminating();
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer).process_group(0);
        // SAFETY: both calls are plain system calls, which allocate nothing.
        unsafe {
            command.pre_exec(|| {
                SignalSet::default().block_only();
                Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
            })
        };
        let mut builder = command.spawn()?;
        drop(command);

        let (spinner, mut printed) = (ui.spinner("building"), Output::default());
        let mut next_interrupt = Instant::now();
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(reader).split(b'\n').map_while(io::Result::ok);
        std::thread::scope(|scope| {
            scope.spawn(move || output.for_each(|line| drop(sender.send(plain_text(&line)))));
            loop {
                match lines.recv_timeout(TICK) {
                    Ok(line) if line.trim().is_empty() => {}
                    Ok(line) => {
                        spinner.suspend(|| ui.detail(&line));
                        spinner.set_message(ui::printable(&line));
                        printed.add(&line);
                    }
                    Err(RecvTimeoutError::Timeout) => spinner.tick(),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if signals.has_pending() && Instant::now() >= next_interrupt {
                    next_interrupt = Instant::now() + CLEAN_UP_TIME;
                    self.interrupt(Pid::from_child(&builder));
                }
            }
        });
        Ok((builder.wait()?, printed))
    }

    /// At a signal, Podman leaves its working container behind. So its current step is killed
    /// instead, and it cleans up as after any failure.
    fn interrupt(self, builder: Pid) {
        let own_namespace = process::pid_namespace("self");
        let is_step = |&pid: &Pid| {
            process::pid_namespace(pid) != own_namespace
                && process::ancestors(pid).any(|it| it == builder)
        };
        match process::all().find(is_step).filter(|_| self == Self::Podman) {
            Some(step) => drop(kill_process(step, Signal::KILL)),
            None => drop(kill_process(builder, Signal::INT)),
        }
    }

    fn remedy(self, output: &str) -> &'static str {
        let has = |texts: &[&str]| texts.iter().any(|it| output.to_lowercase().contains(it));
        let is_unknown = has(&["unknown flag", "unknown instruction", "only supports the"]);
        match self {
            _ if has(&[
                "failed to compute cache key",
                "checking on sources under",
                "copy failed",
            ]) =>
            {
                "if the Dockerfile copies from another directory, write \
                 `build: {context: DIRECTORY, dockerfile: FILE}`"
            }
            Self::Docker
                if has(&["legacy builder"]) && has(&["requires buildkit", "unknown flag"]) =>
            {
                "this step needs BuildKit: install Docker's buildx plugin"
            }
            Self::Docker if is_unknown => {
                "correct the step that failed; newer syntax needs Docker 23 with buildx, or the \
                 first line `# syntax=docker/dockerfile:1`"
            }
            Self::Podman if is_unknown => {
                "correct the step that failed; here-documents and `COPY --link` need a recent Podman 5"
            }
            _ => "correct the step that failed; --verbose shows all of the output",
        }
    }
}

/// The major release of the `docker` command.
fn docker_release() -> Option<u32> {
    let mut command = Engine::Docker.command();
    command.arg("--version");
    plain_text(&output(command).ok()?).split([' ', '.']).find_map(|word| word.parse().ok())
}

impl Connection {
    pub fn tag(&self, image: &Image, name: &Reference) -> Result<()> {
        let (repository, tag) = name.parts();
        let options = TagImageOptions { repo: Some(repository.into()), tag: Some(tag.into()) };
        self.wait(self.api().tag_image(&image.id, Some(options))).map_err(|error| {
            failure(&format!("cannot name the image {name}"), &error).hint("use a lower-case name")
        })
    }

    /// Another launch may have removed the old name already.
    pub fn rename(&self, image: &Image, name: &Reference) -> Result<()> {
        self.tag(image, name)?;
        let _ = self.wait(self.api().remove_image(&image.name, None::<RemoveImageOptions>, None));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_builder_announces_its_steps() {
        for (line, expected) in [
            ("#5 [dev 2/3] COPY a[1] /b", Some("COPY a[1] /b")),
            ("#6 [2/1] ONBUILD COPY pins /", Some("COPY pins /")),
            ("[1/2] STEP 2/3: ADD pins /", Some("ADD pins /")),
            ("# Executing 2 build triggers", Some("COPY . .")),
            ("#7 3.1 [12/40] Copy header foo.h", None),
            ("#5 DONE 0.1s", None),
        ] {
            assert_eq!(announced_step(line), expected);
        }
    }
}
