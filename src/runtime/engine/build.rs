//! Builds an image in an engine (Docker or Podman), and cleans up after a failed build.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::pin::pin;
use std::time::{Duration, Instant};

use bollard::query_parameters::{
    BuildImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use futures_util::{TryStreamExt, stream};
use tokio::time::timeout;

use super::build_log::{BuildLog, Line};
use super::client::failure;
use super::connection::Connection;
use super::pull::credentials;
use crate::config::Reference;
use crate::error::{Context, Error, Result};
use crate::plan::Image;
use crate::sys::signals::BlockedSignals;
use crate::ui::{self, TICK, Ui};

pub struct BuildSpec {
    /// The image's name. Its tag is a hash of the build's inputs.
    pub name: String,
    /// The Dockerfile's path in the context.
    pub dockerfile: String,
    pub arguments: HashMap<String, String>,
    /// The base images. The engine is given the user's login for their registries.
    pub bases: Vec<Reference>,
}

impl Connection {
    /// `context` is a tar archive.
    pub fn build(&self, spec: &BuildSpec, mut context: File, ui: Ui) -> Result<Image> {
        super::own_images::record_image_in(self.engine());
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
        let mut log = BuildLog::default();
        let events = self.api().build_image(options, Some(logins), Some(body));
        let work = events.try_for_each(|event| {
            for line in event.stream.unwrap_or_default().lines() {
                let line = console::strip_ansi_codes(line.trim());
                if matches!(Line::parse(&line), Line::Step { .. }) {
                    spinner.set_message(ui::printable(&line));
                }
                log.add(&line);
            }
            std::future::ready(Ok(()))
        });
        let Some(built) = self.wait(self.unless_interrupted(work, blocked_signals)) else {
            self.remove_unnamed(&log.new_layers);
            return Err(Error::new("the image's build was interrupted"));
        };
        if let Err(error) = built {
            self.remove_unnamed(&log.new_layers);
            return Err(failure("the image's build failed", &error).causes(log.last_lines).hint(
                "correct the step that failed; syntax that needs BuildKit is not supported",
            ));
        }
        self.require(&spec.name)
    }

    /// Returns `None` if a signal arrives first. Docker cancels a build when its client
    /// disconnects. Podman does not, so this kills the build step that Podman is running.
    async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = T>,
        blocked_signals: &BlockedSignals,
    ) -> Option<T> {
        let mut work = pin!(work);
        while !blocked_signals.has_pending() {
            if let Ok(outcome) = timeout(TICK, &mut work).await {
                return Some(outcome);
            }
        }
        let (service, deadline) =
            (self.podman_service()?, Instant::now() + Duration::from_secs(10));
        loop {
            service.kill_build_steps();
            if timeout(TICK, &mut work).await.is_ok() || Instant::now() > deadline {
                return None;
            }
        }
    }

    /// Removes each of `layers` that has no name. The engine refuses to remove a layer that is in
    /// use.
    fn remove_unnamed(&self, layers: &[String]) {
        self.wait(async {
            let options = ListImagesOptions { all: true, ..Default::default() };
            let mut unnamed = self.api().list_images(Some(options)).await.unwrap_or_default();
            unnamed.retain(|image| image.repo_tags.iter().all(|tag| tag == "<none>:<none>"));
            for start in layers.iter().rev().map(|id| format!("sha256:{id}")) {
                // The IDs in Podman's output are too short for its API, so look up the full ID.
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
