//! Devcontainers, opened by the real Dev Containers CLI.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::gpus::states;
use crate::lab::engines::installed;
use crate::lab::images;
use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::run::{Ended, Run};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    DOCKER: [each_project_gets_and_keeps_a_gpu_of_its_own, a_restart_never_reuses_a_lost_gpu, a_linked_folder_works_and_a_rebuild_applies_settings],
    ONCE: [existing_files_are_never_overwritten, the_first_releases_files_are_still_current],
}

fn project(user: &User, name: &str) -> Result<PathBuf, String> {
    images::ready()?;
    installed(&["devcontainer", "docker-compose"])?;
    images::registry();
    let plugins = user.directory(".docker/cli-plugins");
    let _ = symlink(which::which("docker-compose").unwrap(), plugins.join("docker-compose"));
    let project = user.directory(name);
    user.cudabox("init devcontainer --base lab-base").current_dir(&project).succeeds();
    Ok(project)
}

fn cli(user: &User, verb: &str, project: &Path, arguments: &[&str]) -> Ended {
    user.command("devcontainer")
        .args([verb, "--workspace-folder"])
        .arg(project)
        .args(arguments)
        .run()
}

/// The container's ID, and the GPU nodes in it.
fn open(user: &User, project: &Path) -> (String, String) {
    let report: serde_json::Value =
        serde_json::from_str(&cli(user, "up", project, &[]).exits(0).stdout).unwrap();
    let nodes = cli(user, "exec", project, &["sh", "-c", "echo /dev/nvidia[0-9]"]).exits(0).stdout;
    (report["containerId"].as_str().unwrap().into(), nodes.trim().into())
}

fn each_project_gets_and_keeps_a_gpu_of_its_own(user: User) -> Ready {
    let (first, second) = (project(&user, "one/a $pp")?, project(&user, "two/a $pp")?);
    let opened = open(&user, &first);
    assert_eq!(opened.1, "/dev/nvidia0");
    assert_eq!(states(&user), ["display", "leased", "busy"]);
    user.cudabox("gpus").succeeds().prints(&format!("held by {} (session app-", user.name));

    user.compile(first.join("app"), "int main(void) {}", &[]);
    let script = "id -un; cp app /tmp && /tmp/app && ls ${LD_LIBRARY_PATH%%:*}/libcuda.so.1 && \
                  cuda-gdb --batch -ex start -ex 'python print(6 * 7)' ./app";
    let ended = cli(&user, "exec", &first, &["sh", "-c", script]).exits(0);
    ended.prints(&user.name).prints("breakpoint 1, main").prints("42").never_shows("randomization");

    let other = open(&user, &second);
    assert_eq!(other.1, "/dev/nvidia1");
    assert_eq!(open(&user, &first), opened);
    cli(&user, "up", &first, &["--remove-existing-container"]).exits(0);
    let rebuilt = open(&user, &first);
    assert!(rebuilt.0 != opened.0 && rebuilt.1 == opened.1);

    user.engine(&format!("stop {} {}", rebuilt.0, other.0)).exits(0);
    assert_eq!(states(&user), ["display", "free", "busy"]);
    // The files that get committed contain nothing about this machine.
    let committed = "cat devcontainer.json compose.yaml";
    user.shell(committed)
        .current_dir(first.join(".devcontainer"))
        .succeeds()
        .never_shows("/srv")
        .never_shows("nvidia0");
    Ok(())
}

fn a_restart_never_reuses_a_lost_gpu(user: User) -> Ready {
    user.uses_machine("four-free");
    let project = project(&user, "project")?;
    let stop = |id: &str| user.engine(&format!("stop {id}")).exits(0);
    let opened = open(&user, &project);
    cli(&user, "exec", &project, &["sh", "-c", "echo notes >~/draft"]).exits(0);
    stop(&opened.0);
    for _ in ["restarted", "reopened"] {
        assert_eq!(open(&user, &project), opened);
    }
    user.engine(&format!("kill {}", opened.0)).exits(0);

    // Docker cannot know whether the GPU is still free.
    let refusal = user.engine(&format!("start --attach {}", opened.0)).exits(125);
    refusal.says("has not been prepared by cudabox");

    let running = RunningBox::of(user.cudabox("run --gpu 0 sh -c").arg("printf +; read line"));
    let moved = open(&user, &project);
    assert_eq!(moved.1, "/dev/nvidia1");
    stop(&moved.0);
    user.nvml_answers("1.display=1");
    let moved = open(&user, &project);
    assert_eq!(moved.1, "/dev/nvidia2");
    cli(&user, "exec", &project, &["sh", "-c", "cat ~/draft"]).exits(0).prints("notes");
    stop(&moved.0);
    running.release();

    // Now the GPU is taken between the choice and the start.
    user.cudabox("prepare-devcontainer").current_dir(&project).succeeds().says("GPU 2");
    let running = RunningBox::of(user.cudabox("run --gpu 2 sh -c").arg("printf +; read line"));
    user.engine(&format!("start --attach {}", moved.0)).exits(125).says("has just taken");
    running.release();
    eventually("nothing is held", || !states(&user).contains(&"leased".into()));
    Ok(())
}

fn a_linked_folder_works_and_a_rebuild_applies_settings(user: User) -> Ready {
    let (real, link) = (project(&user, "real")?, user.home.join("link"));
    symlink(&real, &link).unwrap();
    open(&user, &link);
    user.file("real/data/set", "");
    user.file("real/cudabox.yaml", "mounts: ['data:ro']\nenv: {A: b}");
    let rebuilt = cli(&user, "up", &link, &["--remove-existing-container"]).exits(0);
    rebuilt.says("use remoteEnv");
    let data = real.join("data/set").display().to_string();
    cli(&user, "exec", &link, &["touch", &data]).exits(1).says("Read-only");
    user.engine(&format!("stop {}", open(&user, &link).0)).exits(0);
    Ok(())
}

fn existing_files_are_never_overwritten(user: User) {
    let theirs = user.file(".devcontainer/devcontainer.json", "{}");
    let refusal = user.cudabox("init devcontainer").run().exits(125);
    refusal.says("nothing was written").says("\"initializeCommand\"");
    assert_eq!(fs::read_to_string(&theirs).unwrap(), "{}");
    assert!(!user.home.join(".devcontainer/compose.yaml").exists());

    fs::remove_file(theirs).unwrap();
    for _ in 0..2 {
        user.cudabox("init devcontainer").succeeds();
    }
}

/// The fixture was written by release 0.1. Even the order of its keys must match.
fn the_first_releases_files_are_still_current(user: User) {
    let released = include_str!("../fixtures/devcontainer-0.1.json");
    let file = user.file(".devcontainer/devcontainer.json", released);
    user.cudabox("init devcontainer").succeeds();
    assert_eq!(std::fs::read_to_string(file).unwrap(), released);
}
