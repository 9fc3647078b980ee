//! Parses and checks an environment variable that the user sets or forwards to a box.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};

/// `NAME=VALUE`, or a bare `NAME` that forwards the user's own value.
#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: OsString,
    pub value: Option<OsString>,
    /// Whether a project's file set this variable. Such a file may come from a stranger's
    /// repository.
    pub is_from_project: bool,
}

impl Variable {
    /// The variables through which a program finds a display.
    pub const DISPLAY: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET", "XAUTHORITY"];
    pub const GPUS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];

    pub(super) fn from_entry((name, value): (String, Option<String>)) -> Self {
        Self { name: name.into(), value: value.map(Into::into), is_from_project: false }
    }

    pub fn parse(text: &OsStr) -> Self {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
        let mut part = || parts.next().map(|bytes| OsStr::from_bytes(bytes).to_owned());
        Self { name: part().unwrap_or_default(), value: part(), is_from_project: false }
    }

    /// Fails if the variable is malformed, or is one that cudabox must control.
    pub fn check(&self) -> Result<()> {
        let Self { name, value, .. } = self;
        let is_one_of = |names: &[&str]| names.iter().any(|it| name == it);
        let has_nul = |text: &OsString| text.as_bytes().contains(&0);
        // If the name contains `=`, the text after it may be a secret and is not shown.
        let mut parts = name.as_bytes().split(|&byte| byte == b'=');
        let shown = OsStr::from_bytes(parts.next().unwrap_or_default()).display();
        let (why, hint) = if is_one_of(&Self::DISPLAY) {
            ("a box has no display", "run the graphical part outside the box")
        } else if is_one_of(&Self::GPUS) {
            ("cudabox sets it to match the box's GPUs", "choose GPUs with --gpu")
        } else if name == "TMPDIR" {
            ("cudabox chooses it from your own TMPDIR", "export TMPDIR before you start cudabox")
        } else if name.is_empty() || parts.next().is_some() || has_nul(name) {
            ("that is not a variable's name", "write --env NAME=VALUE, or `NAME: VALUE` in a file")
        } else if value.as_ref().is_some_and(has_nul) {
            ("its value contains a NUL byte", "remove that byte")
        } else {
            return Ok(());
        };
        Err(Error::new(format!("cannot set the variable '{shown}'")).cause(why).hint(hint))
    }
}

/// Shows only the name, because the value may be a secret.
impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_of_a_variable_are_split_at_the_first_equals_sign_and_lose_nothing() {
        crate::fuzz::bytes(&[b"K=V=W"], |text| {
            let Variable { name, value, .. } = Variable::parse(OsStr::from_bytes(text));
            assert!(!name.as_bytes().contains(&b'='));
            let parts = Vec::from_iter([name].into_iter().chain(value));
            assert_eq!(parts.join(OsStr::new("=")).as_bytes(), text);
        });
    }
}
