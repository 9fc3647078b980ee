//! Images that cudabox builds: a project's own, and the one with the toolchain.

use std::fs;
use std::path::PathBuf;

use crate::images::project_with;
use crate::lab::engines::Runtime;
use crate::lab::user::{PATH, User, entries};
use crate::lab::{CACHE, images};
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, Terminal};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    ENGINES: [
        the_toolchain_image_is_built_once,
        a_projects_image_is_built_when_it_changes,
        a_file_that_only_the_base_copies_is_an_input,
        a_build_keeps_modes_and_follows_links,
        a_failed_build_leaves_no_container,
        an_interrupted_build_leaves_nothing,
        a_build_takes_the_settings_of_compose,
    ],
    PODMAN: [newer_syntax_builds_on_a_newer_podman],
}

fn the_toolchain_image_is_built_once(user: User) -> Ready {
    images::ready()?;
    let (base, tag) = (user.logs_in(), format!("localhost/mine{}:1", user.number));
    user.configure(&format!("mirror: {CACHE}/cudabox/packages"));
    let build = || {
        let mut command = user.boxed(&format!("build --base {base} --tag {tag}"));
        command.env_remove("XDG_CACHE_HOME").succeeds()
    };
    let name =
        build().says("building cuda-gdb 13.2").prints("localhost/cudabox-toolchain:13.2-").stdout;
    assert_eq!(build().says("up to date").never_shows("building").stdout, name);

    let script = "cuda-gdb --batch -ex \"python import json; print(6 * 7)\" && compute-sanitizer --version \
                  && ! command -v python && find /opt /usr -name libcuda.so* -o -name libnvidia*";
    let ended = user.engine(&format!("run --rm --network host {tag} sh -c '{script}'")).exits(0);
    ended.prints("42\n").prints("Compute Sanitizer").never_shows("/lib");
    user.engine(&format!("rmi {tag} {name}")).exits(0);
    Ok(())
}

fn a_projects_image_is_built_when_it_changes(user: User) -> Ready {
    images::ready()?;
    let base = user.logs_in();
    user.file("project/cudabox.yaml", "build: env/Dockerfile\n");
    user.file("project/env/Dockerfile", format!("FROM {base}\r\nCOPY pins /pins\r\n"));
    user.file("project/env/.dockerignore", "**/*.key\n");
    user.file("project/env/pins/private.key", "");
    let launch = |pin: &str| {
        let list = format!("{pin} {}", user.number);
        if fs::read_to_string(user.home.join("project/env/pins/list")).unwrap() != list {
            user.file("project/env/pins/list", list);
        }
        user.file("project/env/unrelated", fastrand::u64(..).to_string());
        let mut command = user.script("", "cat /pins/list; ls /pins");
        command.current_dir(user.home.join("project/env")).succeeds().prints(pin).never_shows("key")
    };
    let mut plan = user.boxed("run --dry-run true");
    user.file("project/env/pins/list", "");
    plan.current_dir(user.home.join("project")).succeeds().prints("(to be built)");
    launch("one").says("building");
    launch("one").never_shows("building");
    launch("two").says("building");
    Ok(())
}

fn a_file_that_only_the_base_copies_is_an_input(user: User) -> Ready {
    images::ready()?;
    let base = format!("localhost/onbuild{}", user.number);
    user.file("base/Dockerfile", format!("FROM {}\nONBUILD COPY pins /pins", user.logs_in()));
    let format = if user.runtime == Runtime::Podman { "--format=docker" } else { "" };
    user.engine(&format!("build {format} --tag {base} base")).exits(0);
    user.file("project/Dockerfile", format!("FROM {base}"));
    user.file("project/cudabox.yaml", "build: Dockerfile");
    // Debian's `docker` has BuildKit built in. Another copy on PATH may have only the legacy builder.
    for path in [format!("/usr/bin:{PATH}"), PATH.into()] {
        let launch = || {
            let mut command = user.boxed("run cat /pins");
            command.current_dir(user.home.join("project")).env("PATH", &path).succeeds()
        };
        user.file("project/.dockerignore", format!("# {path}"));
        for pin in ["one", "two"] {
            user.file("project/pins", pin);
            assert_eq!(launch().says("building").stdout, pin);
            launch().never_shows("building");
        }
    }
    Ok(())
}

fn a_build_keeps_modes_and_follows_links(user: User) -> Ready {
    images::ready()?;
    let (base, project) = (user.logs_in(), user.directory("project"));
    user.file("project/cudabox.yaml", "build: Dockerfile\n");
    let files = "mkdir -p tree/open real; echo one >real/one; echo two >'a{b}'; : >tree/key; \
                 chmod 600 tree/key; chmod 777 tree/open; ln -s real/one file; ln -s real folder";
    user.shell(files).current_dir(&project).succeeds();
    for (source, script, expected) in [
        ("tree", "stat -c %a /got/key /got/open", "600\n777\n"),
        ("file", "cat /got", "one\n"),
        ("folder/one", "cat /got", "one\n"),
        ("a{b}", "cat /got", "two\n"),
    ] {
        user.file("project/Dockerfile", format!("FROM {base}\nCOPY {source} /got\n"));
        assert_eq!(user.script("", script).current_dir(&project).succeeds().stdout, expected);
    }
    Ok(())
}

fn a_failed_build_leaves_no_container(user: User) -> Ready {
    images::ready()?;
    let project = project_with(&user, "RUN echo $((6 * 7)) && false");
    user.boxed("run true").current_dir(&project).run().exits(125).says("build failed").says("42");
    user.engine("ps --all --external").never_shows("working-container");
    project_with(&user, "COPY src/missing /");
    let refusal = user.boxed("run true").current_dir(&project).run().exits(125);
    refusal.says("src/missing").says("context: DIRECTORY");
    user.has_nothing_running();
    Ok(())
}

fn a_build_takes_the_settings_of_compose(user: User) -> Ready {
    images::ready()?;
    let steps = "AS dev\nARG NUMBER\nCOPY . /src\nRUN --mount=type=cache,target=/cache echo $NUMBER >/number\n\
                 FROM dev\nRUN false";
    user.file("project/ops/gpu.Dockerfile", format!("FROM {} {steps}", user.logs_in()));
    user.file("project/.dockerignore", "data\n");
    user.file("project/top", "top\n");
    // Debian's `docker` has BuildKit built in. Another copy on PATH may lack the plugin for it.
    let path = format!("/usr/bin:{PATH}");
    let launch = |arguments: &str| {
        let settings = "context: ., dockerfile: ops/gpu.Dockerfile, target: dev";
        let file = format!("build: {{{settings}, args: {arguments}}}");
        if fs::read_to_string(user.home.join("project/cudabox.yaml")).ok().as_ref() != Some(&file) {
            user.file("project/cudabox.yaml", file);
        }
        user.file("project/data/log", fastrand::u64(..).to_string());
        user.script("", "cat /src/top /number")
            .env("PATH", &path)
            .current_dir(user.home.join("project/ops"))
            .run()
    };
    launch("{NUMBER: 3.10}").exits(0).prints("top\n3.10\n");
    launch("{NUMBER: 3.10}").exits(0).never_shows("building");
    launch("['NUMBER=$(a) b']").exits(0).prints("top\n$(a) b\n");
    launch("[TOKEN]").exits(125).says("cannot forward your environment variables");
    user.file(
        "project/cudabox.yaml",
        "build: {context: .., dockerfile: project/ops/gpu.Dockerfile}",
    );
    user.boxed("run true")
        .current_dir(user.home.join("project"))
        .run()
        .says("from outside the project");
    Ok(())
}

fn newer_syntax_builds_on_a_newer_podman(user: User) -> Ready {
    images::ready()?;
    let newer = "/opt/cudabox-ci/podman/bin";
    crate::lab::engines::installed(&[&format!("{newer}/podman")])?;
    let project = project_with(&user, "COPY --link note /note\nRUN <<END\necho two >>/note\nEND\n");
    user.file("project/note", "one\n");
    // This build of Podman would otherwise keep its networks in its own, read-only, directory.
    let networks = format!(
        "[engine]\nruntime = \"runc\"\n[network]\nnetwork_config_dir = {:?}",
        user.directory("networks")
    );
    user.file(".config/containers/containers.conf", networks);
    let path = format!("{newer}:{}", crate::lab::user::PATH);
    let mut command = user.script("", "cat /note");
    command.env("PATH", path).current_dir(project).succeeds().prints("one\ntwo\n");
    Ok(())
}

fn an_interrupted_build_leaves_nothing(user: User) -> Ready {
    images::ready()?;
    let (base, step) = (user.logs_in(), format!("sleep 6000{}", user.number));
    let arguments = format!("{step} ").replace(' ', "\0").into_bytes();
    let is_step =
        |process: &PathBuf| fs::read(process.join("cmdline")).is_ok_and(|it| it == arguments);
    let is_running = || entries("/proc").iter().any(is_step);
    user.file("cudabox.yaml", "build: Dockerfile\n");
    user.file("Dockerfile", format!("FROM {base}\nRUN {step}\n"));
    let scratch = user.directory("scratch");
    let mut terminal = Terminal::start(user.boxed("run true").env("TMPDIR", &scratch));
    eventually("the step runs", is_running);
    terminal.press(CTRL_C).ends_with(None);
    eventually("the step has ended", || !is_running());
    user.has_nothing_running();
    user.engine("ps --all --external").never_shows("working-container");
    assert_eq!(entries(scratch), [] as [PathBuf; 0]);
    Ok(())
}
