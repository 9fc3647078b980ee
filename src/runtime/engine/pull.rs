//! Finds an image in an engine (Docker or Podman), or pulls the image with the user's own
//! credentials.

use std::collections::HashMap;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;

use super::client::{NOT_FOUND, failure, status_of};
use super::connection::Connection;
use crate::config::{Reference, Variable};
use crate::error::{Error, Result};
use crate::plan::Image;
use crate::ui::Ui;

impl Connection {
    pub fn find(&self, name: &str) -> Result<Option<Image>> {
        let found = match self.wait(self.api().inspect_image(name, None::<InspectImageOptions>)) {
            Ok(found) => found,
            Err(error) if status_of(&error) == NOT_FOUND => return Ok(None),
            Err(error) => {
                return Err(
                    failure(&format!("cannot look up {name}"), &error).hint("check its name")
                );
            }
        };
        let variables = found.config.and_then(|config| config.env).unwrap_or_default();
        let variables = variables.iter().map(|text| Variable::parse(text.as_ref()));
        Ok(Some(Image {
            name: name.to_owned(),
            id: found.id.unwrap_or_else(|| name.to_owned()),
            engine: self.engine().choice(),
            environment: variables.filter_map(|it| Some((it.name, it.value?))).collect(),
        }))
    }

    /// Like [`Self::find`], for an image that the engine has just pulled or built.
    pub fn require(&self, name: &str) -> Result<Image> {
        self.find(name)?.ok_or_else(|| {
            let engine = self.engine();
            Error::new(format!("{engine} does not have {name}, and gave no reason"))
                .hint(format!("try the same with the `{engine}` command"))
        })
    }

    pub fn find_or_pull(&self, reference: &Reference, ui: Ui) -> Result<Image> {
        let name = reference.to_string();
        if let Some(image) = self.find(&name)? {
            return Ok(image);
        }
        ui.note(format!("pulling {reference}"));
        let (repository, tag) = reference.parts();
        let options = CreateImageOptions {
            from_image: Some(repository.into()),
            tag: Some(tag.into()),
            ..CreateImageOptions::default()
        };
        let (bar, mut layers) = (ui.download_bar(0), HashMap::new());
        let events = self.api().create_image(Some(options), None, credentials(reference));
        let pulled = self.wait(events.try_for_each(|event| {
            if let (Some("Downloading"), Some(progress)) =
                (event.status.as_deref(), event.progress_detail)
            {
                let bytes = |count: Option<i64>| count.unwrap_or(0).unsigned_abs();
                layers.insert(event.id, (bytes(progress.current), bytes(progress.total)));
                bar.set_length(layers.values().map(|(_, total)| total).sum());
                bar.set_position(layers.values().map(|(done, _)| done).sum());
            }
            std::future::ready(Ok(()))
        }));
        pulled.map_err(|error| {
            let login =
                format!("{} login {}", self.engine(), reference.registry().unwrap_or_default());
            failure(&format!("cannot pull {reference}"), &error)
                .hint(format!("check its name; for a private image, run `{}`", login.trim()))
        })?;
        self.require(&name)
    }
}

/// The login that `docker login` or `podman login` has stored for this image's registry.
fn credentials(reference: &Reference) -> Option<DockerCredentials> {
    // The key under which Docker stores the login for its default registry.
    const DEFAULT: &str = "https://index.docker.io/v1/";
    // A registry named `docker.io` is the default registry too, so it uses that key.
    let server = reference
        .registry()
        .filter(|name| !DEFAULT.contains(&format!(".{name}/")))
        .unwrap_or(DEFAULT);
    let stored = docker_credential::get_credential(server)
        .or_else(|_| docker_credential::get_podman_credential(server));
    let mut credentials =
        DockerCredentials { serveraddress: Some(server.into()), ..Default::default() };
    match stored.ok()? {
        DockerCredential::IdentityToken(token) => credentials.identitytoken = Some(token),
        DockerCredential::UsernamePassword(name, password) => {
            (credentials.username, credentials.password) = (Some(name), Some(password));
        }
    }
    Some(credentials)
}
