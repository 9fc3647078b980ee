//! The box's environment: the user's own, but for its display, its GPUs and its `/tmp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Wish;
use crate::error::{Error, Result};
use crate::host::gpu::Gpu;
use crate::host::libraries::Environment;
use crate::settings::Variable;

const DISPLAY: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET", "XAUTHORITY"];
const GPUS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];
/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The user's environment with their `--env` settings, as their program will see it.
pub fn users_environment(mut environment: Environment, set: &[Variable]) -> Result<Environment> {
    for variable in set {
        check(variable)?;
        if let Some(value) = &variable.value {
            environment.insert(variable.name.clone(), value.clone());
        }
    }
    environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    Ok(environment)
}

fn check(Variable { name, value }: &Variable) -> Result<()> {
    let among = |names: &[&str]| names.iter().any(|it| name == it);
    let has_nul = |text: &OsString| text.as_bytes().contains(&0);
    // What follows a stray `=` may be a secret.
    let mut parts = name.as_bytes().split(|&byte| byte == b'=');
    let shown = OsStr::from_bytes(parts.next().unwrap_or_default()).display();
    let (why, hint) = if among(&DISPLAY) {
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

/// The environment, and its differences from the user's in words that give no value away.
pub(super) fn for_box(
    wish: &Wish,
    boxed: bool,
    bin: &Path,
    tmpdir: &Path,
) -> (Environment, Vec<String>) {
    let mut environment = wish.environment.clone();
    let mut changes: Vec<_> =
        wish.settings.env.iter().map(|it| format!("{} is passed", it.name.display())).collect();
    for name in DISPLAY {
        changes.extend(environment.remove(OsStr::new(name)).map(|_| format!("{name} is unset")));
    }
    let ours: [(&str, OsString); 3] = [
        ("CUDA_VISIBLE_DEVICES", visible_devices(&wish.gpus.gpus(), boxed).into()),
        ("NVIDIA_VISIBLE_DEVICES", "void".into()),
        ("TMPDIR", tmpdir.into()),
    ];
    for (name, value) in ours {
        changes.push(format!("{name}={}", value.display()));
        environment.insert(name.into(), value);
    }
    let path = environment.entry("PATH".into()).or_default();
    *path = [bin.as_os_str(), path].join(OsStr::new(":"));
    changes.push(format!("PATH starts with {}", bin.display()));
    (environment, changes)
}

/// Numbers where possible, since some frameworks read this variable as integers.
fn visible_devices(gpus: &[&Gpu], others_are_hidden: bool) -> String {
    let by_number = others_are_hidden && gpus.iter().all(|gpu| gpu.mig.is_none());
    let names: Vec<_> = if by_number {
        (0..gpus.len()).map(|number| number.to_string()).collect()
    } else {
        gpus.iter().flat_map(|gpu| &gpu.uuid).map(ToString::to_string).collect()
    };
    names.join(",")
}
