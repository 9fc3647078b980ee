//! Has rattler turn verified packages into a prefix.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rattler::install::{InstallOptions, PythonInfo, link_package_sync};
use rattler_conda_types::Subdir;
use rattler_conda_types::package::{IndexJson, PackageFile};
use rattler_conda_types::prefix::Prefix;

use super::lock::Pinned;
use crate::error::{Context, Result};
use crate::ui::{TICK, Ui};

/// Builds the prefix under `partial`, patched for the `place` that it will have, and returns it.
pub fn assemble(
    pinned: &Pinned,
    place: &Path,
    packages: &Path,
    partial: &Path,
    ui: Ui,
) -> Result<PathBuf> {
    let spinner = ui.spinner(&format!("unpacking {pinned}"));
    spinner.enable_steady_tick(TICK);

    let mut unpacked = Vec::new();
    let mut python_info = None;
    for (number, package) in pinned.packages.iter().enumerate() {
        let failure = format!("cannot unpack {}", package.file);
        let directory = partial.join(number.to_string());
        rattler_package_streaming::fs::extract(&packages.join(&package.file), &directory)
            .context(&failure)?;
        let index = IndexJson::from_package_directory(&directory).context(&failure)?;
        if index.name.as_normalized() == "python" {
            let python = PythonInfo::from_version(&index.version, None, Subdir::Linux64);
            python_info = Some(python.context(&failure)?);
        }
        unpacked.push((directory, failure));
    }

    let prefix = Prefix::create(partial.join("prefix")).context("cannot write there")?;
    let options = InstallOptions {
        target_prefix: Some(place.to_owned()),
        python_info,
        ..InstallOptions::default()
    };
    let clobbers = Arc::default();
    for (directory, failure) in unpacked {
        link_package_sync(&directory, &prefix, Arc::clone(&clobbers), options.clone())
            .context(failure)?;
    }
    mend_curses(prefix.path()).context("cannot write there")?;
    Ok(prefix.path().to_owned())
}

/// conda-forge's cuda-gdb loads the wide ncurses with the narrow terminfo library, whose
/// structures differ, and so crashes on entering the TUI. Both names must be the wide one.
fn mend_curses(prefix: &Path) -> io::Result<()> {
    let narrow = prefix.join("lib/libtinfo.so.6");
    if narrow.exists() {
        fs::remove_file(&narrow)?;
        symlink("libtinfow.so.6", narrow)?;
    }
    Ok(())
}
