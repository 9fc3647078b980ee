//! Reads a `.conda` package: a zip file that holds two `.tar.zst` archives, one with the metadata
//! and one with the files.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use zip::ZipArchive;

use super::relocate::FileMode;

pub struct CondaPackage {
    zip: ZipArchive<File>,
    pub index: Index,
    files: Vec<PackagedFile>,
}

/// The fields of `info/index.json` that cudabox needs.
#[derive(Deserialize)]
pub struct Index {
    pub name: String,
    pub version: String,
    /// Set if the package runs on every platform.
    pub noarch: Option<NoArch>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum NoArch {
    /// Its paths are relative to the prefix, as in other packages.
    Generic,
    /// Its paths start with `site-packages`, whose location depends on Python's version.
    Python,
}

/// `info/paths.json`.
#[derive(Deserialize)]
struct Paths {
    paths: Vec<PackagedFile>,
}

#[derive(Deserialize)]
pub struct PackagedFile {
    #[serde(rename = "_path")]
    pub path: PathBuf,
    /// Text in the file that must be replaced with the path of the prefix.
    pub prefix_placeholder: Option<String>,
    #[serde(default)]
    pub file_mode: FileMode,
}

impl CondaPackage {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut zip = ZipArchive::new(File::open(path)?)?;
        let (mut index, mut paths) = (None, None);
        for entry in inner_archive(&mut zip, "info-")?.entries()? {
            let entry = entry?;
            match &*entry.path_bytes() {
                b"info/index.json" => index = Some(serde_json::from_reader(BufReader::new(entry))?),
                b"info/paths.json" => paths = Some(serde_json::from_reader(BufReader::new(entry))?),
                _ => {}
            }
        }
        match (index, paths) {
            (Some(index), Some(Paths { paths })) => Ok(Self { zip, index, files: paths }),
            _ => Err(io::Error::other("it has no info/index.json or info/paths.json")),
        }
    }

    /// Extracts the files that `info/paths.json` lists into `directory`, and returns the files that
    /// were written, except symbolic links. A file from an earlier package is never overwritten.
    pub fn extract(mut self, directory: &Path) -> io::Result<Vec<PackagedFile>> {
        let mut remaining: HashMap<_, _> =
            self.files.into_iter().map(|file| (file.path.clone(), file)).collect();
        let is_inside =
            |path: &Path| path.components().all(|it| matches!(it, Component::Normal(_)));
        if let Some(path) = remaining.keys().find(|path| !is_inside(path)) {
            return Err(io::Error::other(format!("{} is outside the prefix", path.display())));
        }

        let mut archive = inner_archive(&mut self.zip, "pkg-")?;
        // Many packaged programs are group-writable, and tar ignores the user's umask.
        archive.set_mask(0o022);
        let mut written = Vec::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let Some(file) = remaining.remove(&*entry.path()?) else { continue };
            if directory.join(&file.path).symlink_metadata().is_err() {
                // This refuses to write through a link that leads out of `directory`.
                entry.unpack_in(directory)?;
                written.extend((!entry.header().entry_type().is_symlink()).then_some(file));
            }
        }
        match remaining.keys().min() {
            Some(path) => Err(io::Error::other(format!("{} is missing", path.display()))),
            None => Ok(written),
        }
    }
}

/// Opens the `.tar.zst` member whose name starts with `start`.
fn inner_archive<'a>(
    zip: &'a mut ZipArchive<File>,
    start: &str,
) -> io::Result<tar::Archive<impl Read + use<'a>>> {
    let position = zip.file_names().position(|name| name.is_ok_and(|it| it.starts_with(start)));
    let missing = || io::Error::other(format!("it has no {start}*.tar.zst"));
    Ok(tar::Archive::new(zstd::Decoder::new(zip.by_index(position.ok_or_else(missing)?)?)?))
}
