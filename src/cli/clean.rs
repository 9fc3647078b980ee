//! `cudabox clean`: removes caches and images. With `--kept`, it also removes the files that were
//! kept from earlier sessions.

use clap::Args;

use crate::detached::Directory;
use crate::error::Result;
use crate::runtime;
use crate::session::Store;
use crate::toolchain::Cache;
use crate::ui::Ui;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Also delete the kept files: dumps, logs, and what your programs left in their boxes
    #[arg(long)]
    kept: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let ui = Ui::Normal;
    // A store is a private directory that holds the files of the user's sessions.
    for store in Store::existing() {
        store.clean_up_dead_sessions(ui);
        for kept in store.kept_files() {
            if arguments.kept {
                kept.remove()?;
                ui.note(format!("removed {kept}"));
            } else {
                ui.note(format!("left {kept}; `cudabox clean --kept` removes such files"));
            }
        }
    }
    if arguments.kept {
        Directory::remove_ended(0);
    }
    let cache = Cache::locate()?;
    runtime::remove_images(ui);
    for toolchain in cache.clean(ui)? {
        ui.note(format!("left {}, which a session is using", toolchain.display()));
    }
    ui.note(format!("cleaned {}", cache.path().display()));
    Ok(())
}
