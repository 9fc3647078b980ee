//! Has an engine build an image, and clears up after a build that fails.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{Read, Seek};
use std::pin::pin;
use std::time::{Duration, Instant};

use bollard::query_parameters::{
    BuildImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use futures_util::{TryStreamExt, stream};
use tokio::time::timeout;

use super::client::{Connection, failure};
use super::pull::credentials;
use crate::config::Reference;
use crate::error::{Context, Error, Result};
use crate::plan::Image;
use crate::sys::signals::BlockedSignals;
use crate::ui::{self, TICK, Ui};

pub struct BuildSpec {
    /// Derived from its content.
    pub name: String,
    /// The Dockerfile's path in the context.
    pub dockerfile: String,
    pub arguments: HashMap<String, String>,
    /// The images that it starts from, for their credentials.
    pub bases: Vec<Reference>,
}

/// How much of a failed build's output is shown.
const LAST_LINES: usize = 12;

impl Connection {
    /// `context` is a tar archive.
    pub fn build(&self, spec: &BuildSpec, mut context: File, ui: Ui) -> Result<Image> {
        super::stock::note_use_of(self.engine());
        context.rewind().context("cannot read the build's files")?;
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            match (&context).take(1 << 20).read_to_end(&mut chunk) {
                Ok(0) => None,
                read => Some(read.map(|_| chunk.into())),
            }
        });
        let body = bollard::body_try_stream(stream::iter(chunks));
        let options = BuildImageOptions {
            dockerfile: spec.dockerfile.clone(),
            t: Some(spec.name.clone()),
            buildargs: Some(spec.arguments.clone()),
            rm: true,
            forcerm: true,
            ..BuildImageOptions::default()
        };
        let logins = spec.bases.iter().filter_map(credentials);
        let logins = logins.filter_map(|login| Some((login.serveraddress.clone()?, login)));

        let logins = logins.collect();

        let blocked_signals = self.blocked_signals();
        let spinner = ui.spinner("sending the build's files");
        spinner.enable_steady_tick(TICK);
        let mut log = Log::default();
        let events = self.api().build_image(options, Some(logins), Some(body));
        let work = events.try_for_each(|event| {
            for line in event.stream.unwrap_or_default().lines() {
                let line = console::strip_ansi_codes(line.trim());
                if line.to_lowercase().starts_with("step ") {
                    spinner.set_message(ui::printable(&line));
                }
                log.add(&line);
            }
            std::future::ready(Ok(()))
        });
        let Some(built) = self.wait(self.unless_interrupted(work, blocked_signals)) else {
            self.remove_unnamed(&log.layers);
            return Err(Error::new("the image's build was interrupted"));
        };
        if let Err(error) = built {
            self.remove_unnamed(&log.layers);
            return Err(failure("the image's build failed", &error)
                .causes(log.last_lines)
                .hint("mend the step that failed; BuildKit's own syntax is not supported"));
        }
        self.expect(&spec.name)
    }

    /// Docker ends a build when its client goes. Podman goes on, unless a step fails.
    async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = T>,
        blocked_signals: &BlockedSignals,
    ) -> Option<T> {
        let mut work = pin!(work);
        while !blocked_signals.is_due() {
            if let Ok(outcome) = timeout(TICK, &mut work).await {
                return Some(outcome);
            }
        }
        let (service, deadline) = (self.service()?, Instant::now() + Duration::from_secs(10));
        loop {
            service.end_steps();
            if timeout(TICK, &mut work).await.is_ok() || Instant::now() > deadline {
                return None;
            }
        }
    }

    /// The engine keeps any that a container or another image needs.
    fn remove_unnamed(&self, layers: &[String]) {
        self.wait(async {
            let options = ListImagesOptions { all: true, ..Default::default() };
            let mut unnamed = self.api().list_images(Some(options)).await.unwrap_or_default();
            unnamed.retain(|image| image.repo_tags.iter().all(|tag| tag == "<none>:<none>"));
            for start in layers.iter().rev().map(|id| format!("sha256:{id}")) {
                // Podman logs fewer digits than it accepts.
                if let Some(image) = unnamed.iter().find(|image| image.id.starts_with(&start)) {
                    let options = RemoveImageOptions { noprune: true, ..Default::default() };
                    let _ = self.api().remove_image(&image.id, Some(options), None).await;
                }
            }
        });
    }

    pub fn tag(&self, image: &Image, name: &Reference) -> Result<()> {
        let (repository, tag) = name.parts();
        let options = TagImageOptions { repo: Some(repository.into()), tag: Some(tag.into()) };
        self.wait(self.api().tag_image(&image.name, Some(options))).map_err(|error| {
            failure(&format!("cannot name the image {name}"), &error).hint("use a lower-case name")
        })
    }
}

/// What is remembered of a build's output.
#[derive(Default)]
struct Log {
    last_lines: VecDeque<String>,
    /// The images that this build has made, as opposed to found.
    layers: Vec<String>,
    step_made_nothing: bool,
}

impl Log {
    fn add(&mut self, line: &str) {
        let result = line.strip_prefix("---> ").or(line.strip_prefix("--> "));
        match result {
            Some(id) if id.len() > 8 && id.chars().all(|c| c.is_ascii_hexdigit()) => {
                self.layers.extend((!self.step_made_nothing).then(|| id.to_owned()));
            }
            Some(remark) => self.step_made_nothing |= remark.starts_with("Using cache"),
            None if line.is_empty() => {}
            None => {
                if line.to_lowercase().starts_with("step ") {
                    self.step_made_nothing = line.to_lowercase().contains(": from ");
                }
                self.last_lines.push_back(line.to_owned());
                self.last_lines.drain(..self.last_lines.len().saturating_sub(LAST_LINES));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_layers_are_remembered_through_mutations() {
        let output = "Step 1/3 : FROM a\n---> 111111111111\nStep 2/3 : RUN b\n---> Using cache\n\
                      ---> 222222222222\nSTEP 3/3: RUN c\n--> 33333333333";
        let read = |output: &str| {
            let mut log = Log::default();
            output.lines().for_each(|line| log.add(line));
            log
        };
        assert_eq!(read(output).layers, ["33333333333"]);
        crate::fuzz::text(&[output], |output| {
            assert!(read(output).layers.iter().all(|id| id.len() > 8))
        });
    }
}
