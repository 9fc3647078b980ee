//! Recognizes display servers and compositors by their process names.

use crate::probe::gpu::{Facts, Process};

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

/// Wayland compositors, and the compositing window managers of X11.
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

/// The processes on a GPU, split into display servers and other programs.
#[derive(Default)]
pub struct GpuProcesses<'a> {
    pub servers: Vec<&'a Process>,
    /// Whether `servers` includes an X server.
    pub has_x: bool,
    pub others: Vec<&'a Process>,
}

impl<'a> GpuProcesses<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        let mut found = Self::default();
        for process in facts.graphics.iter().flatten() {
            // A graphics process whose name cannot be read is usually the X server. That is also
            // the safest assumption.
            found.add(process, process.name.as_deref().map_or(Some(Server::X), server));
        }
        let (servers, others) = (found.servers.clone(), found.others.clone());
        for process in facts.compute.iter().flatten() {
            let kind = process.name.as_deref().and_then(server);
            // The driver lists a process twice if it both draws and computes.
            let drawing = if kind.is_some() { &servers } else { &others };
            if drawing.iter().all(|seen| seen.pid != process.pid) {
                found.add(process, kind);
            }
        }
        found
    }

    fn add(&mut self, process: &'a Process, kind: Option<Server>) {
        self.has_x |= kind == Some(Server::X);
        if kind.is_some() { &mut self.servers } else { &mut self.others }.push(process);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Server {
    X,
    Compositor,
}

fn server(name: &str) -> Option<Server> {
    // Linux shortens a process's name to 15 bytes.
    let truncated = name.len() == 15;
    // Nix runs `.sway-wrapped` in place of `sway`, with a dot for each wrapper.
    let bare = name.trim_start_matches('.');
    let lower = bare.to_lowercase();
    let is_named = |known: &&str| {
        let wrapped = format!("{known}-wrapped");
        lower == *known || lower.starts_with(&wrapped) || (truncated && wrapped.starts_with(&lower))
    };
    // The name `X` counts only in upper case: `x` is more likely to be a user's program.
    if bare == "X" || X_SERVERS.iter().any(is_named) {
        Some(Server::X)
    } else {
        COMPOSITORS.iter().any(is_named).then_some(Server::Compositor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_recognized_under_wrapped_and_shortened_names() {
        for (name, expected) in [
            ("Xorg", Some(Server::X)),
            ("X", Some(Server::X)),
            ("x", None),
            ("Hyprland", Some(Server::Compositor)),
            (".sway-wrapped", Some(Server::Compositor)),
            (".kwin_wayland-w", Some(Server::Compositor)),
            ("swaybg", None),
            ("gnome", None),
        ] {
            assert_eq!(server(name), expected, "{name}");
        }
    }
}
