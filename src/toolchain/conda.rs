//! Reads a `.conda` package: a zip file that holds two `.tar.zst` archives, one with the metadata
//! and one with the files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use zip::ZipArchive;

use super::relocate::FileMode;

pub struct CondaPackage {
    zip: ZipArchive<File>,
    pub index: Index,
    pub files: Vec<PackagedFile>,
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
            _ => Err(io::Error::other("it lacks info/index.json or info/paths.json")),
        }
    }

    /// Extracts [`Self::files`] into `directory`. Where two packages have the same path, the file
    /// of the first package stays.
    pub fn extract(&mut self, directory: &Path) -> io::Result<()> {
        let listed: HashSet<&Path> = self.files.iter().map(|file| &*file.path).collect();
        for entry in inner_archive(&mut self.zip, "pkg-")?.entries()? {
            let mut entry = entry?;
            let path = entry.path()?;
            if listed.contains(&*path) && directory.join(&path).symlink_metadata().is_err() {
                entry.unpack_in(directory)?;
            }
        }
        Ok(())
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
