//! A box on an image: what is brought in from the host, and where it goes.

use std::path::{Path, PathBuf};

use super::{SessionPaths, inside};
use crate::config::RuntimeChoice;
use crate::error::{Error, Result};
use crate::probe::imports::Imports;
use crate::probe::libraries::Environment;
use crate::probe::mounts::Mount;
use crate::probe::tmp::TMP;
use crate::probe::toolkit::NIX_STORE;
use crate::sys::fs::file_name;
use crate::toolchain::Toolchain;

/// An image that an engine has.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub name: String,
    /// Its ID, so that the box is made from the very image that was looked at.
    pub id: String,
    pub engine: RuntimeChoice,
    pub environment: Environment,
}

pub struct ImageInputs {
    pub image: Image,
    pub project: PathBuf,
    pub imports: Imports,
}

/// What the plan gains from an image.
#[derive(Default)]
pub(super) struct Furnishings {
    pub mounts: Vec<Mount>,
    /// Each link, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Each file to write in the session's directory, and its text.
    pub files: Vec<(&'static str, String)>,
    /// The words that come before init's own path.
    pub loader: Vec<String>,
}

const SYSTEM: [&str; 11] =
    ["/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/run", "/sbin", "/usr", "/usr/local", "/var"];

fn is_system(directory: &Path) -> bool {
    SYSTEM.iter().any(|it| directory == Path::new(it))
}

impl Furnishings {
    pub fn new(
        ImageInputs { project, imports, .. }: &ImageInputs,
        site: &SessionPaths,
        wsl: bool,
    ) -> Result<Self> {
        if is_system(project) || ["/dev", "/proc", "/sys"].iter().any(|it| project.starts_with(it))
        {
            return Err(Error::new(format!(
                "{} cannot be the project directory",
                project.display()
            ))
            .cause("it would cover the image's own files")
            .hint("start from your project's directory"));
        }
        let own = Path::new(inside::OWN);
        let mut new = Self::default();
        new.mounts.extend((!project.starts_with(TMP)).then(|| Mount::writable(project, project)));

        // Init runs on the host's libraries, whatever the image has.
        if let Some(loader) = &imports.loader {
            let (directory, place) = (own.join("lib"), own.join("lib/init"));
            new.loader = vec![
                place.display().to_string(),
                "--library-path".into(),
                directory.display().to_string(),
            ];
            new.mounts.push(Mount::read_only(loader, place));
            let libraries = imports.own_libraries.iter();
            new.mounts
                .extend(libraries.map(|it| Mount::read_only(it, directory.join(file_name(it)))));
        }
        for (name, file) in &imports.driver {
            let place = own.join("host").join(file_name(file));
            new.links.push((Path::new(inside::DRIVER).join(name), place.clone()));
            new.mounts.push(Mount::read_only(file, place));
        }
        if let Some(program) = &imports.nvidia_smi {
            new.links.push((own.join("bin/nvidia-smi"), own.join("host/nvidia-smi")));
            new.mounts.push(Mount::read_only(program, own.join("host/nvidia-smi")));
        }
        new.mounts.extend(wsl.then(|| Mount::read_only("/usr/lib/wsl", "/usr/lib/wsl")));
        for (name, text) in [("passwd", &imports.passwd), ("group", &imports.group)] {
            new.files.push((name, text.clone()));
            new.mounts
                .push(Mount::read_only(site.directory().join(name), Path::new("/etc").join(name)));
        }
        Ok(new)
    }

    /// Mounts a toolchain, and returns where its root is then.
    pub fn bring(&mut self, toolchain: &Toolchain) -> Result<PathBuf> {
        let root = toolchain.root();
        if is_system(root) {
            return Err(Error::new(format!(
                "cannot bring {} into an image",
                toolchain.tool.path.display()
            ))
            .cause(format!("its files are spread over {}", root.display()))
            .hint("use a pinned one: --toolchain 12 or 13"));
        }
        // These two kinds know their own paths. Any other must not cover the image's toolkit.
        let (source, target) = match &toolchain.pinned {
            Some(_) => (root, root.to_owned()),
            None if root.starts_with(NIX_STORE) => (NIX_STORE.as_ref(), NIX_STORE.into()),
            None => (
                root,
                Path::new(inside::OWN)
                    .join("toolkits")
                    .join(root.strip_prefix("/").unwrap_or(root)),
            ),
        };
        self.mounts.push(Mount::read_only(source, &target));
        Ok(target.join(root.strip_prefix(source).unwrap_or(root)))
    }
}
