//! Prepares the build of a project's own Dockerfile.
//!
//! Only the files that the Dockerfile copies are sent to the engine (Docker or Podman). So an edit
//! to another file does not cause a rebuild, and the engine receives no unrelated file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::context::copied_files;
use super::dockerfile;
use crate::error::{Context, Error, Result};
use crate::runtime::{BuildSpec, OWN_IMAGES};
use crate::sys::fs::file_name;

pub struct ProjectImage {
    pub spec: BuildSpec,
    context: PathBuf,
    /// The files to send to the engine, relative to `context`.
    files: Vec<PathBuf>,
}

impl ProjectImage {
    pub fn read(path: &Path) -> Result<Self> {
        let failure = format!("cannot read {}", path.display());
        if !path.is_file() {
            return Err(Error::new(failure)
                .cause("there is no such file")
                .hint("set `build:` to the path of a Dockerfile"));
        }
        let path = path.canonicalize().context(&failure)?;
        let text = fs::read_to_string(&path)
            .context(&failure)
            .map_err(|it| it.hint("save it as UTF-8"))?;
        let (context, dockerfile) = (path.parent().unwrap_or(&path).to_owned(), file_name(&path));
        let inputs = dockerfile::inputs(&text);

        let failure = format!("cannot read the build's files in {}", context.display());
        let mut files = copied_files(&context, &inputs.sources).context(&failure)?;
        files.retain(|file| file != Path::new(&dockerfile));
        files.push(dockerfile.clone().into());
        let hash = hash(&context, &files).context(failure)?;
        let name = format!("{OWN_IMAGES}-project:{hash}");
        let spec = BuildSpec { name, dockerfile, arguments: HashMap::new(), bases: inputs.bases };
        Ok(Self { spec, context, files })
    }

    pub fn pack(&self, archive: &mut tar::Builder<File>) -> io::Result<()> {
        self.files.iter().try_for_each(|name| {
            let path = self.context.join(name);
            let (file, mut header) = (path.symlink_metadata()?, tar::Header::new_gnu());
            header.set_metadata_in_mode(&file, tar::HeaderMode::Deterministic);
            // Restore the permissions: `Deterministic` makes a private file readable by everyone.
            header.set_mode(file.mode() & 0o7777);
            match file.file_type() {
                kind if kind.is_symlink() => {
                    archive.append_link(&mut header, name, fs::read_link(path)?)
                }
                kind if kind.is_dir() => archive.append_data(&mut header, name, io::empty()),
                _ => archive.append_data(&mut header, name, File::open(path)?.take(file.len())),
            }
        })
    }
}

/// The image's tag. A change to this calculation makes every user rebuild their image.
fn hash(context: &Path, files: &[PathBuf]) -> io::Result<String> {
    let mut digest = Sha256::new();
    for name in files {
        let path = context.join(name);
        let file = path.symlink_metadata()?;
        let size = if file.is_file() { file.len() } else { 0 };
        digest.update(format!("{name:?} {:o} {size}", file.mode()));
        if file.is_symlink() {
            digest.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else if file.is_file() {
            let mut content = BufReader::new(File::open(path)?);
            while let chunk @ [_, ..] = content.fill_buf()? {
                digest.update(chunk);
                let length = chunk.len();
                content.consume(length);
            }
        }
    }
    Ok(hex::encode(&digest.finalize()[..6]))
}
