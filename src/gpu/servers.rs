//! Tells display servers and compositors from other programs, by name.

use crate::host::gpu::Process;

const X_SERVERS: &[&str] = &[
    "x",
    "xorg",
    "xorg.bin",
    "xorg.wrap",
    "xlibre",
    "xfree86",
    "xwayland",
    "xvnc",
    "xtigervnc",
    "xdcv",
    "xephyr",
    "nxagent",
];

/// Wayland compositors, and the compositing window managers of X.
const COMPOSITORS: &[&str] = &[
    "gnome-shell",
    "gnome-kiosk",
    "mutter",
    "kwin",
    "kwin_x11",
    "kwin_wayland",
    "cinnamon",
    "muffin",
    "marco",
    "metacity",
    "xfwm4",
    "budgie-wm",
    "gala",
    "io.elementary.gala",
    "deepin-kwin_x11",
    "deepin-kwin_wayland",
    "ukui-kwin_x11",
    "treeland",
    "compiz",
    "picom",
    "compton",
    "enlightenment",
    "cosmic-comp",
    "sway",
    "swayfx",
    "hyprland",
    "niri",
    "river",
    "wayfire",
    "labwc",
    "weston",
    "cage",
    "dwl",
    "hikari",
    "phoc",
    "qtile",
    "jay",
    "mango",
    "gamescope",
    "gamescope-wl",
    "miriway",
    "miriway-shell",
    "miracle-wm",
    "lomiri",
    "ubuntu-frame",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    X,
    Compositor,
}

/// What kind of display server a graphics process is, if any. One whose name is hidden from us
/// counts as X: that is what another user's graphics process usually is, and the safe guess.
pub fn server(process: &Process) -> Option<Server> {
    let Some(name) = &process.name else {
        return Some(Server::X);
    };
    // The kernel keeps only so much of a name.
    let truncated = name.len() == 15;
    let name = name.to_lowercase();
    // Nix runs `.sway-wrapped` in place of `sway`.
    let bare = name.trim_start_matches('.').split("-wr").next().unwrap_or_default();
    let among = |names: &[&str]| {
        names.iter().any(|known| *known == bare || (truncated && known.starts_with(bare)))
    };
    if among(X_SERVERS) {
        Some(Server::X)
    } else {
        among(COMPOSITORS).then_some(Server::Compositor)
    }
}
