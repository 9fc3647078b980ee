//! A kernel breakpoint from an editor, inside an image, and through SSH.

use std::{env, fs};

use crate::support::Ready;
use crate::support::mi::Mi;
use crate::support::run::{Ended, Run};
use crate::support::sshd::Sshd;
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("the_shim_stops_in_a_kernel", the_shim_stops_in_a_kernel),
    ("the_shim_keeps_its_focus_under_pytorch", the_shim_keeps_its_focus_under_pytorch),
    ("stops_in_a_kernel_inside_an_image", stops_in_a_kernel_inside_an_image),
    ("stops_in_a_kernel_through_ssh", stops_in_a_kernel_through_ssh),
];

const SESSION: &str = "--batch --ex 'break reverse_bits' --ex run --ex 'cuda thread 5' --ex next --ex 'print byte' ./bitreverse";

fn the_shim_stops_in_a_kernel(workspace: &Workspace) -> Ready {
    workspace.build("bitreverse")?;
    let here = workspace.directory.path();
    fs::write(here.join("cudabox.yaml"), format!("runtime: {}", workspace.runtime)).unwrap();
    workspace.cudabox("init shim --dir .").succeeds();
    let mut mi = Mi::start(&mut workspace.command(here.join("cuda-gdb")));
    mi.runs_to(&here.join("bitreverse"), "reverse_bits");
    mi.send("cuda thread 5").send("-exec-next").shows("end-stepping-range");
    mi.send("-data-evaluate-expression byte").shows("value=\"5\"").send("-gdb-exit");
    Ended::of(mi.child).exits(0);
    Ok(())
}

fn the_shim_keeps_its_focus_under_pytorch(workspace: &Workspace) -> Ready {
    crate::reports::needs_modules_of(workspace, "triton_fault.py")?;
    let config = format!("runtime: {}", workspace.runtime);
    fs::write(workspace.directory.path().join("cudabox.yaml"), config).unwrap();
    let mut mi = Mi::start(&mut workspace.cudabox("shim --"));
    mi.send("-file-exec-and-symbols python3").send("-exec-arguments triton_fault.py");
    mi.send("-break-insert -f triton_fault.py:10").send("-exec-run").shows("breakpoint-hit");
    assert!(mi.send("7-stack-list-frames").until("7^").contains("func=\"scatter"));
    mi.send("-exec-next").shows("line=\"11\"").send("-gdb-exit");
    Ended::of(mi.child).exits(0);
    Ok(())
}

/// That image has neither CUDA nor a driver.
fn stops_in_a_kernel_inside_an_image(workspace: &Workspace) -> Ready {
    if !["docker", "podman"].contains(&workspace.runtime) {
        return Err("only an engine takes an image".into());
    }
    workspace.build("bitreverse")?;
    let debug = format!("debug --image debian:12-slim --ex 'python print(6 * 7)' {SESSION}");
    workspace.boxed(&debug).succeeds().prints("42\n").prints("hit Breakpoint").prints("$1 = 5");
    Ok(())
}

fn stops_in_a_kernel_through_ssh(workspace: &Workspace) -> Ready {
    workspace.build("bitreverse")?;
    let here = workspace.directory.path();
    let path = format!("{}:{}", here.display(), env::var("PATH").unwrap());
    let sshd = Sshd::start(here, &[("PATH", path.clone())])?;
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    fs::write(here.join("ssh_config"), sshd.client_settings(&user)).unwrap();
    // The user's own ~/.ssh stays out of it.
    let real = which::which("ssh").map_err(|_| "ssh is not installed")?;
    let wrap = format!(
        "printf '#!/bin/sh\\nexec {} -F %s/ssh_config \"$@\"' $PWD >ssh; chmod +x ssh",
        real.display()
    );
    workspace.command("sh").args(["-c", &wrap]).succeeds();
    let ended =
        workspace.boxed(&format!("debug --host server {SESSION}")).env("PATH", path).succeeds();
    ended.prints("hit Breakpoint").prints("$1 = 5");
    assert_eq!(sshd.logins(), 1);
    Ok(())
}
