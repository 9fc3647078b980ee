//! Finds the sockets through which a program could reach the user's desktop.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::user;
use crate::sys::fs::entries;

/// Where X11 display servers put their sockets.
pub const X_SOCKETS: &str = "/tmp/.X11-unix";

pub fn x_is_running() -> bool {
    !entries(X_SOCKETS).is_empty()
}

/// Every X11 and Wayland socket file of the user, with symbolic links resolved.
pub fn sockets() -> Vec<PathBuf> {
    let default = PathBuf::from(format!("/run/user/{}", user::uid()));
    let runtime = env::var_os("XDG_RUNTIME_DIR").map_or_else(|| default.clone(), PathBuf::from);
    let named = env::var_os("WAYLAND_DISPLAY").map(|name| runtime.join(name));
    let is_wayland = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.starts_with(b"wayland-") || name.starts_with(b"gamescope-")
    };
    let wayland = [&runtime, &default].into_iter().flat_map(entries).filter(is_wayland);
    let x = [X_SOCKETS, "/mnt/wslg/.X11-unix"].into_iter().flat_map(entries);

    let mut sockets: Vec<_> = (wayland.chain(named).chain(x))
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| is_socket(path))
        .collect();
    sockets.sort();
    sockets.dedup();
    sockets
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}
