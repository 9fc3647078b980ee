//! The Landlock runtime, for machines that forbid user namespaces. It makes the GPU and display
//! devices that a session was not given impossible to open, and changes nothing else.
//!
//! Landlock can only allow, and a rule covers a whole directory tree. So the rules allow each entry
//! of `/` except `/dev`, and each entry of `/dev` that has no hidden device in it.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, make_bitflags,
};

use crate::error::{Context, Error, Result};
use crate::sys::fs::entries;

/// Makes `command` start with no access to the `hidden` device nodes.
pub fn restrict(command: &mut Command, hidden: &[PathBuf]) -> Result<()> {
    let mut allowed = Vec::new();
    add_allowed("/".as_ref(), hidden, &mut allowed);
    let mut ruleset =
        Some(with_rules(empty_ruleset()?, &allowed).context("cannot set up Landlock")?);
    // SAFETY: the closure makes two system calls, and allocates only if one fails.
    unsafe {
        command.pre_exec(move || {
            ruleset
                .take()
                .map(RulesetCreated::restrict_self)
                .transpose()
                .map(drop)
                .map_err(io::Error::other)
        });
    }
    Ok(())
}

pub fn check() -> Result<()> {
    empty_ruleset().map(drop)
}

fn empty_ruleset() -> Result<RulesetCreated> {
    let handle = |access| {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(access)?
            .create()
    };
    // Without the right `Refer`, no file could be renamed into another directory.
    handle(make_bitflags!(AccessFs::{ReadFile | WriteFile | Refer})).map_err(|_| {
        Error::new(match handle(AccessFs::ReadFile.into()) {
            Ok(_) => "this kernel's Landlock is too old: cudabox needs that of Linux 5.19",
            Err(_) => "this kernel has no Landlock, or it is switched off",
        })
        .hint("use another runtime")
    })
}

fn with_rules(
    ruleset: RulesetCreated,
    allowed: &[PathBuf],
) -> Result<RulesetCreated, RulesetError> {
    let open = make_bitflags!(AccessFs::{ReadFile | WriteFile});
    let paths = allowed.iter().map(|path| (path.as_path(), open));
    // A path that cannot be opened, such as a stale mount, is of no use to the program either.
    let rule = |(path, access)| Some(Ok(PathBeneath::new(PathFd::new(path).ok()?, access)));
    ruleset.add_rules(paths.chain([("/".as_ref(), AccessFs::Refer.into())]).filter_map(rule))
}

/// Adds the largest trees under `path` that have none of the hidden nodes.
fn add_allowed(path: &Path, hidden: &[PathBuf], allowed: &mut Vec<PathBuf>) {
    // `/dev` is always split, since a hidden device can appear in it later.
    let is_split =
        Path::new("/dev").starts_with(path) || hidden.iter().any(|it| it.starts_with(path));
    if is_split {
        // A link is followed when a file is opened, so it needs no rule.
        let real = entries(path).into_iter().filter(|entry| !entry.is_symlink());
        real.for_each(|entry| add_allowed(&entry, hidden, allowed));
    } else {
        allowed.push(path.into());
    }
}
