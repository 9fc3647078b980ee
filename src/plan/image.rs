//! A box that runs an image: which of the host's files it gets, and where.

use std::path::{Path, PathBuf};

use super::{SessionPaths, ToolFiles};
use crate::config::RuntimeChoice;
use crate::error::{Error, Result};
use crate::probe::imports::Imports;
use crate::probe::libraries::Environment;
use crate::probe::mounts::Mount;
use crate::probe::tmp::TMP;
use crate::probe::toolkit::NIX_STORE;
use crate::protocol::inside;
use crate::sys::fs::file_name;

/// Mounting one of these from the host would cover the image's own files.
const SYSTEM_DIRECTORIES: [&str; 11] =
    ["/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/run", "/sbin", "/usr", "/usr/local", "/var"];

/// An image that an engine (Docker or Podman) has.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub name: String,
    /// The box is created from this ID, because the name may move to another image meanwhile.
    pub id: String,
    pub engine: RuntimeChoice,
    pub environment: Environment,
}

pub struct ImageInputs {
    pub image: Image,
    pub project: PathBuf,
    pub imports: Imports,
}

/// The additional things that a box needs when it runs an image.
#[derive(Default)]
pub(super) struct ImagePlan {
    pub mounts: Vec<Mount>,
    /// Each symbolic link to create in the box, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Each file to write in the session's directory, and its text.
    pub files: Vec<(PathBuf, String)>,
}

impl ImagePlan {
    pub fn new(
        inputs: &ImageInputs,
        paths: &SessionPaths,
        home: &Path,
        is_wsl: bool,
    ) -> Result<Self> {
        let ImageInputs { project, imports, .. } = inputs;
        let is_virtual = ["/dev", "/proc", "/sys"].iter().any(|it| project.starts_with(it));
        if is_system(project) || is_virtual {
            let message = format!("{} cannot be the project directory", project.display());
            return Err(Error::new(message)
                .cause("it would cover the image's own files")
                .hint("start from your project's directory"));
        }
        let mut plan = Self::default();
        // For a project under /tmp, `TmpPlan` decides how the box sees it.
        plan.mounts.extend((!project.starts_with(TMP)).then(|| Mount::writable(project, project)));

        // Init (the box's first process) uses the host's libraries, so that it starts in any image.
        if let Some(loader) = &imports.loader {
            plan.mounts.push(Mount::read_only(loader, inside::path(inside::LOADER)));
            for library in &imports.own_libraries {
                let target = inside::path(inside::LIBRARIES).join(file_name(library));
                plan.mounts.push(Mount::read_only(library, target));
            }
        }
        for (name, file) in &imports.driver {
            plan.link_to_host(Path::new(inside::DRIVER).join(name), file, &file_name(file));
        }
        if let Some(program) = &imports.nvidia_smi {
            plan.link_to_host(inside::path("bin/nvidia-smi"), program, "nvidia-smi");
        }
        plan.mounts.extend(is_wsl.then(|| Mount::read_only("/usr/lib/wsl", "/usr/lib/wsl")));

        let passwd = format!(
            "{}{}:/bin/sh\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            imports.passwd_start,
            home.display()
        );
        for (name, text) in [("passwd", passwd), ("group", imports.group.clone())] {
            plan.files.push((paths.file(name), text));
            plan.mounts.push(Mount::read_only(paths.file(name), Path::new("/etc").join(name)));
        }
        Ok(plan)
    }

    /// Mounts a tool's files. Returns the tool with the paths that it has in the box.
    pub fn mount_tool(&mut self, tool: &ToolFiles, project: &Path) -> Result<ToolFiles> {
        let root = tool.root.as_path();
        if is_system(root) {
            return Err(Error::new(format!("cannot use {} in an image", tool.path.display()))
                .cause(format!("its files are spread over {}", root.display()))
                .hint("use a pinned toolchain: add --toolchain 12 or 13"));
        }
        // A toolchain may work only at its own path. It is moved only where it would hide the
        // image's toolkit or Python. NVIDIA's own installations work at any path.
        let may_hide = ["/usr/local/cuda", "/opt/cuda"]
            .iter()
            .any(|it| root.to_string_lossy().starts_with(it))
            || root == Path::new("/opt/conda");
        let (source, target) = if root.starts_with(NIX_STORE) {
            (NIX_STORE.as_ref(), NIX_STORE.into())
        } else if may_hide && !tool.is_pinned {
            (root, inside::path("toolkits").join(root.strip_prefix("/").unwrap_or(root)))
        } else {
            (root, root.to_owned())
        };
        // Spack and environment modules keep a tool's libraries in other directories.
        let is_elsewhere = |library: &&PathBuf| {
            !["/usr".as_ref(), "/lib".as_ref(), "/lib64".as_ref(), source]
                .iter()
                .any(|it| library.starts_with(it))
        };
        let libraries =
            tool.libraries.iter().filter(is_elsewhere).map(|it| Mount::read_only(it, it));
        let mounts = libraries.chain([Mount::read_only(source, &target)]);
        // What is in the project is already there, and stays writable.
        self.mounts.extend(mounts.filter(|it| tool.is_pinned || !it.target.starts_with(project)));
        let moved = |path: &PathBuf| target.join(path.strip_prefix(source).unwrap_or(path));
        Ok(ToolFiles {
            path: moved(&tool.path),
            programs: tool.programs.iter().map(|(name, path)| (*name, moved(path))).collect(),
            ..tool.clone()
        })
    }

    /// Mounts one of the host's files under the name `name`, and makes `link` point to it.
    fn link_to_host(&mut self, link: PathBuf, file: &Path, name: &str) {
        let target = inside::path("host").join(name);
        self.mounts.push(Mount::read_only(file, &target));
        self.links.push((link, target));
    }
}

fn is_system(directory: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|it| directory == Path::new(it))
}
