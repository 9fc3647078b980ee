//! Turns verified conda packages into a prefix: a directory with `bin`, `lib` and so on.
//!
//! The tools need only the packages' files. So unlike conda, this runs no install scripts and
//! creates no wrapper scripts for Python entry points.

mod conda;
mod relocate;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use self::conda::{CondaPackage, NoArch, PackagedFile};
use self::relocate::{PrefixTooLong, relocate};
use crate::error::{Context, Error, Result};
use crate::probe::gpu::Release;
use crate::sys::fs::file_name;

/// Builds a prefix in the new directory `staging`. The prefix works only after it has been moved
/// to `destination`.
pub fn build_prefix(archives: &[PathBuf], staging: &Path, destination: &Path) -> Result<()> {
    let mut packages = Vec::new();
    for archive in archives {
        let failure = format!("cannot unpack {}", file_name(archive));
        packages.push((CondaPackage::open(archive).context(&failure)?, failure));
    }
    let python_library = packages.iter().find_map(|(package, _)| python_library(package));

    for (package, failure) in packages {
        let directory = match (&package.index.noarch, &python_library) {
            (Some(NoArch::Python), Some(library)) => staging.join(library),
            _ => staging.to_owned(),
        };
        let written = fs::create_dir_all(&directory).and_then(|()| package.extract(&directory));
        for file in &written.context(failure)? {
            relocate_file(file, &directory, destination)?;
        }
    }
    use_wide_terminfo(staging).context("cannot replace lib/libtinfo.so.6")
}

/// If this package is Python, the directory that holds its `site-packages`.
fn python_library(package: &CondaPackage) -> Option<PathBuf> {
    let version = Release::parse_prefix(&package.index.version)?;
    (package.index.name == "python").then(|| format!("lib/python{version}").into())
}

fn relocate_file(file: &PackagedFile, directory: &Path, destination: &Path) -> Result<()> {
    let Some(placeholder) = &file.prefix_placeholder else {
        return Ok(());
    };
    let path = directory.join(&file.path);
    let failure = format!("cannot write the prefix's path into {}", file.path.display());
    let content = fs::read(&path).context(&failure)?;
    let prefix = destination.as_os_str().as_bytes();
    let content = relocate(&content, file.file_mode, placeholder.as_bytes(), prefix).map_err(
        |PrefixTooLong| {
            Error::new(&failure)
                .cause(format!("the path is longer than {} bytes", placeholder.len()))
                .hint("set XDG_CACHE_HOME to a directory with a shorter path")
        },
    )?;
    // A new file is needed, because the old one may be read-only or a hard link.
    let rewrite = || {
        let permissions = path.metadata()?.permissions();
        fs::remove_file(&path)?;
        fs::write(&path, content)?;
        fs::set_permissions(&path, permissions)
    };
    rewrite().context(failure)
}

/// conda-forge's cuda-gdb loads the wide-character ncurses together with the narrow terminfo
/// library. Their structures differ, so cuda-gdb crashes when its TUI starts. This makes the narrow
/// library's name a link to the wide library.
fn use_wide_terminfo(prefix: &Path) -> io::Result<()> {
    let narrow = prefix.join("lib/libtinfo.so.6");
    if narrow.exists() {
        fs::remove_file(&narrow)?;
        symlink("libtinfow.so.6", narrow)?;
    }
    Ok(())
}
