//! `cudabox clean`: removes caches, and kept files only when asked.

use crate::cli;
use crate::error::Result;
use crate::runtime;
use crate::session::Store;
use crate::toolchain::Cache;
use crate::ui::Ui;

pub fn main(arguments: &cli::Clean) -> Result<()> {
    let ui = Ui::Normal;
    for store in Store::existing() {
        store.sweep(ui);
        for kept in store.kept() {
            if arguments.kept {
                kept.remove()?;
                ui.note(format!("removed {kept}"));
            } else {
                ui.note(format!("left {kept}; `cudabox clean --kept` removes such files"));
            }
        }
    }
    let cache = Cache::locate()?;
    runtime::remove_images(ui);
    for toolchain in cache.clean(ui)? {
        ui.note(format!("left {}, which a session is using", toolchain.display()));
    }
    ui.note(format!("cleaned {}", cache.path().display()));
    Ok(())
}
