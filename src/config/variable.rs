//! A variable that the user sets or forwards.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};

const GPUS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];

/// `NAME=VALUE`, or a bare `NAME` that forwards the user's own value.
#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: OsString,
    pub value: Option<OsString>,
}

impl Variable {
    /// Those that lead to a display.
    pub const DISPLAY: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET", "XAUTHORITY"];

    pub fn parse(text: &OsStr) -> Self {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
        let mut part = || parts.next().map(|bytes| OsStr::from_bytes(bytes).to_owned());
        Self { name: part().unwrap_or_default(), value: part() }
    }

    pub fn check(&self) -> Result<()> {
        let Self { name, value } = self;
        let among = |names: &[&str]| names.iter().any(|it| name == it);
        let has_nul = |text: &OsString| text.as_bytes().contains(&0);
        // What follows a stray `=` may be a secret.
        let mut parts = name.as_bytes().split(|&byte| byte == b'=');
        let shown = OsStr::from_bytes(parts.next().unwrap_or_default()).display();
        let (why, hint) = if among(&Self::DISPLAY) {
            ("a box has no display", "run the graphical part outside the box")
        } else if among(&GPUS) {
            ("cudabox sets it to match the box's GPUs", "choose GPUs with --gpu")
        } else if name == "TMPDIR" {
            ("cudabox sets it to the box's private one", "leave it out")
        } else if name.is_empty() || parts.next().is_some() || has_nul(name) {
            ("that is not a variable's name", "write --env NAME=VALUE, or `NAME: VALUE` in a file")
        } else if value.as_ref().is_some_and(has_nul) {
            ("its value holds a NUL byte", "remove that byte")
        } else {
            return Ok(());
        };
        Err(Error::new(format!("cannot set the variable '{shown}'")).cause(why).hint(hint))
    }
}

/// The value may be a secret.
impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[b"K=V=W"], |text| {
            assert!(!Variable::parse(OsStr::from_bytes(text)).name.as_bytes().contains(&b'='));
        });
    }
}
