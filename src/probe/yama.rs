//! Which processes the kernel's Yama module lets a debugger attach to.

use crate::error::Error;
use crate::sys::fs::read_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yama {
    Unrestricted,
    /// A debugger may attach to its own descendants, processes that allow it, and processes in a
    /// user namespace that the same user made. The last rule covers a bubblewrap box, for a
    /// debugger outside the box.
    Descendants,
    /// A debugger may attach to no process. The number is the value of `ptrace_scope`.
    Forbidden(u8),
}

impl Yama {
    pub fn probe() -> Self {
        match read_line("/proc/sys/kernel/yama/ptrace_scope").and_then(|it| it.parse().ok()) {
            None | Some(0) => Self::Unrestricted,
            Some(1) => Self::Descendants,
            Some(scope) => Self::Forbidden(scope),
        }
    }

    /// What this setting forbids and how to change it, or `None` if it forbids nothing.
    pub fn restriction(self) -> Option<Error> {
        let (scope, effect) = match self {
            Self::Unrestricted => return None,
            Self::Descendants => (1, "lets a debugger attach only to a process that allows it"),
            Self::Forbidden(scope) => (scope, "forbids all debugging"),
        };
        let reboot = if scope > 2 { " in /etc/sysctl.d, and then reboot" } else { "" };
        let message = format!("Yama {effect} (kernel.yama.ptrace_scope is {scope})");
        let remedy = format!("an administrator can set kernel.yama.ptrace_scope=0{reboot}");
        Some(Error::new(message).hint(remedy))
    }
}
