//! Tells display servers and compositors from other programs, by name.

use crate::host::gpu::Process;

const X_SERVERS: &[&str] = &[
    "xorg",
    "xorg.bin",
    "xorg.wrap",
    "xlibre",
    "xfree86",
    "xwayland",
    "xvnc",
    "xtigervnc",
    "xkasmvnc",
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
    "ukui-kwin_wayland",
    "kylin-wlcom",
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
    // Nix runs `.sway-wrapped` in place of `sway`, with a dot for each wrapper.
    let bare = name.trim_start_matches('.');
    let lower = bare.to_lowercase();
    let is_named = |known: &&str| {
        let wrapped = format!("{known}-wrapped");
        lower == *known || lower.starts_with(&wrapped) || (truncated && wrapped.starts_with(&lower))
    };
    // In lower case, that name is more likely somebody's experiment.
    if bare == "X" || X_SERVERS.iter().any(is_named) {
        Some(Server::X)
    } else {
        COMPOSITORS.iter().any(is_named).then_some(Server::Compositor)
    }
}
