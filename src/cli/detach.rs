//! `--detach`, which `debug`, `attach` and `core` share.

use std::path::Path;

use clap::Args;

use crate::config::Settings;
use crate::debugger::GdbOptions;
use crate::detached::{self, DetachOptions, Forked};
use crate::error::Result;
use crate::lease::{SessionInfo, SessionName};

#[derive(Debug, Args)]
pub struct DetachOption {
    /// Leave the debugger running for `send` and `resume`, and print the session's name
    #[arg(long, conflicts_with_all = ["batch", "tui"])]
    pub detach: bool,
}

/// The session that a verb is about to start.
pub struct NewSession<'a> {
    pub name: Option<SessionName>,
    pub program: &'a Path,
    pub has_box: bool,
    pub settings: &'a Settings,
}

impl DetachOption {
    /// Calls `verb`, with `--detach` in another process. `verb` then gets the session that it must
    /// start. Call this before anything starts a thread, or looks at the inherited files.
    pub fn run(
        &self,
        NewSession { name, program, has_box, settings }: NewSession,
        mut gdb: GdbOptions,
        verb: impl FnOnce(GdbOptions, Option<SessionInfo>) -> Result<u8>,
    ) -> Result<u8> {
        if !self.detach {
            return verb(gdb, None);
        }
        let info = SessionInfo::new(name, program);
        info.check_name_is_free()?;
        let options = DetachOptions {
            info: info.clone(),
            has_box,
            may_run_at_once: !gdb.commands.is_empty() || !gdb.arguments.is_empty(),
            idle_timeout: settings.idle_timeout(),
        };
        // SAFETY: nothing has started a thread yet, or taken over an inherited descriptor.
        match unsafe { detached::detach(options) }? {
            Forked::Done(status) => Ok(status),
            Forked::Worker { token } => {
                gdb.console_token = Some(token);
                verb(gdb, Some(info))
            }
        }
    }
}
