//! Devcontainers, opened by the real Dev Containers CLI.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::gpus::states;
use crate::images::PRIVATE_PYTHONS;
use crate::lab::engines::installed;
use crate::lab::images;
use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::run::{Ended, Run};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    DOCKER: [
        each_project_gets_and_keeps_a_gpu_of_its_own,
        a_restart_never_reuses_a_lost_gpu,
        a_linked_folder_works_and_a_rebuild_applies_settings,
        a_python_that_stays_private_is_not_passed_over,
        a_converted_dockerfile_project_holds_a_lease,
        a_converted_compose_project_holds_a_lease,
        compose_reads_what_docker_was_given,
    ],
    ONCE: [
        what_cannot_be_converted_is_refused,
        one_of_several_is_converted,
        a_service_keeps_its_network_for_one_in_another_file,
        the_first_releases_files_are_still_current,
    ],
}

/// Release 0.1 wrote this.
const RELEASED: &str = include_str!("../fixtures/devcontainer-0.1.json");

fn install_tools(user: &User) -> Ready {
    images::ready()?;
    installed(&["devcontainer", "docker-compose"])?;
    images::registry();
    let plugins = user.directory(".docker/cli-plugins");
    let _ = symlink(which::which("docker-compose").unwrap(), plugins.join("docker-compose"));
    Ok(())
}

fn project(user: &User, name: &str) -> Result<PathBuf, String> {
    install_tools(user)?;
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
    let report: Value =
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
    user.file("real/.devcontainer/devcontainer.json", RELEASED);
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

/// The first release's file has no command that checks the access at each start.
fn a_python_that_stays_private_is_not_passed_over(user: User) -> Ready {
    let project = project(&user, "app")?;
    user.file("app/.devcontainer/devcontainer.json", RELEASED);
    let steps = PRIVATE_PYTHONS.replace("1500", "1000");
    let steps = format!("FROM lab-base\n{steps}RUN chmod 700 /home/app/.local/bin/python3");
    user.file("app/.devcontainer/Dockerfile", steps);
    user.file("app/.devcontainer/compose.yaml", "services: {cudabox: {build: .}}");
    open(&user, &project);
    cli(&user, "exec", &project, &["python"]).exits(0).prints("linked");
    let refusal = cli(&user, "exec", &project, &["python3"]).exits(126).never_shows("system");
    refusal.says("may use /home/app/.local/bin/python3\n").says("hint: add `RUN chmod");

    // Nothing shows whether this user's home has a Python.
    user.file("app/.devcontainer/Dockerfile", format!("FROM lab-base\n{PRIVATE_PYTHONS}"));
    cli(&user, "up", &project, &["--remove-existing-container"]).exits(0);
    let opened = open(&user, &project);
    cli(&user, "exec", &project, &["python3"]).exits(0).prints("system").says("/home/app/.local");
    cli(&user, "exec", &project, &["pip"]).exits(127).says("PATH has no pip");
    // Once the home is open, the same script has no error to print.
    user.engine(&format!("exec --user 1500 {} chmod -R a+rX /home/app", opened.0)).exits(0);
    cli(&user, "exec", &project, &["python3", "--", "-x"])
        .exits(0)
        .prints("own")
        .never_shows("error");
    user.engine(&format!("stop {}", opened.0)).exits(0);
    Ok(())
}

fn a_converted_dockerfile_project_holds_a_lease(user: User) -> Ready {
    install_tools(&user)?;
    let user_app = "RUN echo app:x:1500:1500::/home/app:/bin/sh >>/etc/passwd\n";
    let steps = format!(
        "FROM lab-base\nARG KIND\nENV KIND=$KIND\nCOPY note /\n{user_app}{}\
         LABEL devcontainer.metadata='[{{\"remoteUser\": \"app\"}}]'",
        PRIVATE_PYTHONS
    );
    user.file("app/.devcontainer/Dockerfile", steps);
    user.file("app/note", "noted\n");
    user.file("data/set", "rows\n");
    let old = include_str!("../fixtures/devcontainer-own.jsonc").replace('\n', "\r\n");
    let file = user.file("app/.devcontainer/devcontainer.json", format!("\u{feff}{old}"));
    let project = user.home.join("app");
    let ended = user.cudabox("init devcontainer").current_dir(&project).succeeds();
    ended.prints("+  \"service\": \"cudabox\"").says("left out: --gpus all");
    let new = fs::read_to_string(&file).unwrap();
    assert!(new.contains("// For the data loaders.") && !new.replace("\r\n", "").contains('\n'));
    assert!(
        fs::read_to_string(file.with_added_extension("before-cudabox")).unwrap().ends_with(&old)
    );
    user.cudabox("init devcontainer").current_dir(&project).succeeds().says("already uses cudabox");

    user.engine(&format!("run --rm -v {}-cache:/c lab-base cp /etc/hostname /c/old", user.name))
        .exits(0);
    let opened = open(&user, &project);
    assert_eq!((&*opened.1, &*states(&user)[1]), ("/dev/nvidia0", "leased"));
    let script = "pwd; id -un; echo $KIND $PRICE $MODE [$DISPLAY]; ls cache; cat /note /data/set /source/initialized; \
                  python; python3; ! touch /data/set";
    let expected = format!(
        "/workspaces/app\n{}\nplain 5$ fast []\nold\nnoted\nrows\nlinked\nown\n",
        user.name
    );
    assert_eq!(cli(&user, "exec", &project, &["sh", "-c", script]).exits(0).stdout, expected);
    let mut as_teammate = user.command("devcontainer");
    as_teammate.args(["up", "--workspace-folder"]).arg(&project).env("UID", "5");
    as_teammate.run().exits(1).says("export UID");
    let script = "DISPLAY=:0 cuda-gdb --batch -ex 'show environment DISPLAY'";
    cli(&user, "exec", &project, &["sh", "-c", script]).prints("not defined");

    user.file(
        "app/.devcontainer/Dockerfile",
        format!("FROM lab-base\n{user_app}{}", PRIVATE_PYTHONS.replace("1500", "1600")),
    );
    let refusal = cli(&user, "up", &project, &["--remove-existing-container"]).exits(1);
    refusal
        .says("only the image's own user may use /home/app/.local/bin")
        .says("--image-user=1600");
    user.shell("sed -i s/image-user=app/image-user=1600/ app/.devcontainer/devcontainer.json")
        .succeeds();
    cli(&user, "up", &project, &["--remove-existing-container"]).exits(0);
    cli(&user, "exec", &project, &["python3"]).exits(0).prints("own");
    user.engine(&format!("stop {}", open(&user, &project).0)).exits(0);
    Ok(())
}

fn a_converted_compose_project_holds_a_lease(user: User) -> Ready {
    install_tools(&user)?;
    let compose = "services:\n  dev:\n    image: lab-base\n    network_mode: none\n    runtime: nvidia\n    \
                   volumes: ['.:/work']\n    command: sleep infinity\n    \
                   deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}\n";
    user.file("app/compose.yaml", compose);
    let definition =
        r#"{"dockerComposeFile": "compose.yaml", "service": "dev", "workspaceFolder": "/work"}"#;
    user.file("app/.devcontainer.json", definition);
    let project = user.home.join("app");
    user.cudabox("init devcontainer").current_dir(&project).succeeds();
    let opened = open(&user, &project);
    assert_eq!((&*opened.1, &*states(&user)[1]), ("/dev/nvidia0", "leased"));
    cli(&user, "exec", &project, &["cat", "compose.yaml"]).exits(0).prints(compose);
    user.engine(&format!("stop {}", opened.0)).exits(0);
    Ok(())
}

fn compose_reads_what_docker_was_given(user: User) -> Ready {
    installed(&["docker-compose"])?;
    let definition = json!({
        "build": {"dockerfile": "Dockerfile", "args": {"DAY": "2024-01-01"}},
        "appPort": 8888,
        "runArgs": ["--env-file=.env", "-v", "./out:/out", "-v", "a-${localEnv:USER}:/a"],
        "mounts": [{"type": "volume", "source": "b", "target": "/b"}, "type=tmpfs,target=/scratch",
                   "source=c.d,target=/c", "source=c_d,target=/d"],
    });
    let file = user.file("repo/app/.devcontainer/devcontainer.json", definition.to_string());
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    user.file("repo/app/.env", "KEY=\"a$b\" #c");
    user.directory("repo/.git");
    let project = user.home.join("repo/app");
    let ended = user.cudabox("init devcontainer").current_dir(&project).succeeds();
    let ended = ended.prints("--own-network").prints(r#""/workspaces/repo/app""#);
    ended.prints("source=${localWorkspaceFolder}/..,target=/workspaces/repo,");
    let mut others_can_read = user.shell("find repo/app/.devcontainer -type f -perm /077");
    assert_eq!(others_can_read.succeeds().stdout, "");

    let mut config =
        user.shell("docker-compose -f .devcontainer/compose.cudabox.yaml config --format json");
    let read: Value =
        serde_json::from_str(&config.current_dir(&project).succeeds().stdout).unwrap();
    let service = &read["services"]["cudabox"];
    let volume =
        |index: usize| &read["volumes"][service["volumes"][index]["source"].as_str().unwrap()];
    for (value, expected) in [
        (&service["build"]["args"]["DAY"], "2024-01-01"),
        (&service["ports"][0]["host_ip"], "127.0.0.1"),
        // Compose doubles each `$` that it prints.
        (&service["environment"]["KEY"], "\"a$$b\" #c"),
        (&service["volumes"][0]["source"], project.join("out").to_str().unwrap()),
        (&volume(1)["name"], &format!("a-{}", user.name)),
        (&volume(2)["name"], "b"),
        (&volume(3)["name"], "c.d"),
        (&volume(4)["name"], "c_d"),
        (&service["tmpfs"][0], "/scratch"),
    ] {
        assert_eq!(value, expected);
    }
    Ok(())
}

fn a_service_keeps_its_network_for_one_in_another_file(user: User) {
    for name in ["dev", "db"] {
        user.file(format!("{name}.yaml"), format!("services: {{{name}: {{image: a}}}}"));
    }
    user.file(
        ".devcontainer.json",
        r#"{"dockerComposeFile": ["dev.yaml", "db.yaml"], "service": "dev"}"#,
    );
    user.cudabox("init devcontainer").succeeds().prints("--own-network").never_shows("left out");
}

fn what_cannot_be_converted_is_refused(user: User) {
    user.file(
        ".devcontainer/c.yaml",
        "services: {dev: {privileged: true}}\nvolumes: {data: }\ninclude: [b]",
    );
    for (keys, cause) in [
        ("", "it has no image"),
        (r#""image": "a", "runArgs": ["--privileged"]"#, "--privileged gives it every GPU"),
        (r#""image": "a", "runArgs": ["-v", "/dev:/dev"]"#, "gives it every GPU"),
        (r#""image": "a", "runArgs": ["--pid=host"]"#, "--pid host"),
        (r#""image": "a", "postCreateCommand": "sudo make""#, "postCreateCommand uses sudo"),
        (r#""image": "${devcontainerId}""#, "no variable like"),
        (r#""dockerFile": "../../Dockerfile""#, "outside the project"),
        (r#""dockerComposeFile": "c.yaml", "service": "dev""#, "c.yaml: privileged"),
        (r#""dockerComposeFile": "c.yaml", "service": "dev""#, "the volume data would start empty"),
        (r#""dockerComposeFile": "c.yaml", "service": "dev""#, "does not read `include`"),
        (
            r#""dockerComposeFile": "c.yaml", "service": "dev", "mounts": ["src=v,dst=/v"]"#,
            "volume v would",
        ),
        (
            r#""image": "a", "workspaceFolder": "${localWorkspaceFolder}",
               "runArgs": ["-e", "A=${containerWorkspaceFolder}"]"#,
            "no variable like ${localWorkspaceFolder}",
        ),
        (r#""image": ["#, "line 1"),
    ] {
        let file = user.file(".devcontainer/devcontainer.json", format!("{{{keys}}}"));
        user.cudabox("init devcontainer").run().exits(125).says("nothing was written").says(cause);
        assert_eq!(fs::read_to_string(file).unwrap(), format!("{{{keys}}}"));
        assert_eq!(crate::lab::user::entries(user.home.join(".devcontainer")).len(), 2);
    }
}

fn one_of_several_is_converted(user: User) {
    for variant in ["cpu", "gpu"] {
        user.file(
            format!(".devcontainer/{variant}/devcontainer.json"),
            r#"{"dockerFile": "../Dockerfile"}"#,
        );
    }
    user.cudabox("init devcontainer")
        .run()
        .exits(125)
        .says("has several")
        .says("cpu/devcontainer.json");
    let ended = user.cudabox("init devcontainer .devcontainer/gpu/devcontainer.json").succeeds();
    ended.prints("\"../compose.cudabox.gpu.yaml\"");
    let compose =
        fs::read_to_string(user.home.join(".devcontainer/compose.cudabox.gpu.yaml")).unwrap();
    assert!(compose.ends_with("context: .\n      dockerfile: Dockerfile\n"), "{compose}");
}

fn the_first_releases_files_are_still_current(user: User) {
    let file = user.file(".devcontainer/devcontainer.json", RELEASED);
    user.cudabox("init devcontainer").succeeds();
    assert_eq!(std::fs::read_to_string(file).unwrap(), RELEASED);
}
