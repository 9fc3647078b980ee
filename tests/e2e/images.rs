//! Boxes on images: pulled, built by cudabox, and built from a project's Dockerfile.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::lab::images::{self, PASSWORD};
use crate::lab::user::{User, entries};
use crate::lab::{CACHE, CUDABOX, LIBRARIES};
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    ENGINES: [
        a_private_image_is_pulled_and_debugged_in,
        the_image_keeps_its_own_and_gains_what_it_needs,
        its_home_takes_mounts_and_stays_private,
        what_is_written_to_the_image_is_kept,
        what_is_written_to_a_volume_is_kept,
        clean_saves_and_removes_the_container_of_a_killed_keeper,
        what_an_image_cannot_run_is_named,
        the_toolchain_image_is_built_once,
        a_projects_image_is_built_when_it_changes,
        a_build_keeps_modes_and_follows_links,
        a_failed_build_leaves_nothing,
        an_interrupted_build_leaves_nothing,
    ],
    ONCE: [an_image_needs_an_engine],
}

fn a_private_image_is_pulled_and_debugged_in(user: User) -> Ready {
    images::ready()?;
    let image = user.logs_in();
    let private = format!("{}/team/absent:1", images::registry());
    let before = user.engine("images --quiet --filter reference='*/team/absent'").stdout;
    let refusal = user.boxed(&format!("run --image {private} true")).run().exits(125);
    refusal.says("cannot pull").says("manifest unknown").never_shows(PASSWORD);
    let mut anonymous = user.boxed(&format!("run --image {private} true"));
    let refusal = anonymous.env("DOCKER_CONFIG", user.directory("other")).run().exits(125);
    refusal.never_shows("manifest unknown").says(" login 127.0.0.1:");
    assert_eq!(user.engine("images --quiet --filter reference='*/team/absent'").stdout, before);

    user.compile("project/app", "int main(void) {\n int answer = 42;\n return 0;\n}", &[]);
    let mut command = user.boxed(&format!("debug --image {image} ./app"));
    let mut terminal = Terminal::start(command.current_dir(user.home.join("project")));
    terminal.shows(PROMPT).enter("start").shows("main").shows(PROMPT).enter("next").shows(PROMPT);
    terminal.enter("python import json; print(json.dumps([int(gdb.parse_and_eval('answer'))]))");
    terminal.shows("[42]").enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));
    user.has_nothing_running();
    Ok(())
}

fn the_image_keeps_its_own_and_gains_what_it_needs(user: User) -> Ready {
    images::ready()?;
    let image = user.logs_in();
    // As a driver is installed: a file named for its version, and links to it.
    let install = "for name in libcuda libcudadebugger libnvidia-ml; do \
                   cp $0/$name.so.1 $name.so.580.95.05; ln -s $name.so.580.95.05 $name.so.1; done";
    let driver = user.directory("driver");
    user.shell(install).arg(LIBRARIES).current_dir(&driver).succeeds();
    user.file("secret", "");
    user.file("data/set", "rows\n");
    user.directory("project/.git");
    let script = "echo $FLAVOUR $PATH [$TOKEN] $ASKED; id -un; echo $LD_LIBRARY_PATH; \
                  basename $(readlink $LD_LIBRARY_PATH/libcuda.so.1); ls /dev/nvidia[0-9] ../.. /tmp; \
                  cat /data/set; echo made >../made";
    let options = format!("--image {image} --env ASKED --mount ~/data:/data:ro");
    let mut command = user.script(&options, script);
    command.current_dir(user.directory("project/src"));
    let ended = command
        .envs([("TOKEN", "hush"), ("ASKED", "yes")])
        .env("LD_LIBRARY_PATH", driver)
        .succeeds();
    let expected = format!(
        "team /dev/cudabox/bin:/opt/team/bin:/usr/bin:/bin [] yes\n{}\n/dev/cudabox/driver\n\
         libcuda.so.580.95.05\n/dev/nvidia0\n\n../..:\nproject\n\n/tmp:\nhome\nnvidia\nrows\n",
        user.name
    );
    assert_eq!(ended.never_shows("kept").stdout, expected);
    assert_eq!(user.home.join("project/made").metadata().unwrap().uid(), user.uid);

    let mut from_the_top = user.boxed(&format!("run --image {image} true"));
    from_the_top.current_dir("/").run().exits(125).says("cannot be the project directory");
    Ok(())
}

fn its_home_takes_mounts_and_stays_private(user: User) -> Ready {
    images::ready()?;
    user.file("models/weights", "one\n");
    user.file("settings", "two\n");
    let mounts = "--mount ~/models:/tmp/home/.cache/hub --mount ~/settings:/tmp/home/.rc";
    let output = user.in_tmp("out");
    // An argument under /tmp gives the box the host's /tmp.
    for argument in ["unused".as_ref(), output.as_os_str()] {
        let launch = |script: &str| {
            let mut command = user.script(&format!("--image {} {mounts}", user.logs_in()), script);
            command.arg(argument).current_dir(user.directory("project")).succeeds()
        };
        launch("cat ~/.cache/hub/weights ~/.rc | tee $0").prints("one\ntwo\n").never_shows("kept");
        launch("echo >~/.cache/note").says("1 file (1 B)");
    }
    assert_eq!(fs::read_to_string(output).unwrap(), "one\ntwo\n");
    assert!(!fs::exists("/tmp/home").unwrap());
    assert_eq!(entries(user.store().join("sessions")), [] as [PathBuf; 0]);
    Ok(())
}

/// The text of a file in the one directory that the user has among their kept files.
fn kept_text(user: &User, path: &str) -> String {
    let [kept] = entries(user.store().join("kept")).try_into().unwrap();
    fs::read_to_string(kept.join(path)).unwrap()
}

fn what_is_written_to_the_image_is_kept(user: User) -> Ready {
    images::ready()?;
    user.file("project/r.txt", "result\n");
    let script = "mv r.txt /var/tmp/; cd /var/tmp; touch empty $(printf 'a\\377'); mkdir -p a/b; echo deep >a/b/c; chmod 555 a/b";
    let mut command = user.script(&format!("--image {}", user.logs_in()), script);
    let ended = command.current_dir(user.home.join("project")).succeeds();
    ended.says("kept from the container of this session: 4 files (12 B) in /var/tmp/");
    let kept = ["r.txt", "empty", "a/b/c"].map(|it| kept_text(&user, &format!("var/tmp/{it}")));
    assert_eq!(kept, ["result\n", "", "deep\n"]);
    user.has_nothing_running();
    Ok(())
}

fn what_is_written_to_a_volume_is_kept(user: User) -> Ready {
    images::ready()?;
    let steps =
        "RUN mkdir -m 777 /data && echo a >/data/given && install -m 666 /dev/null /opt/log";
    user.file("project/Dockerfile", format!("FROM {}\n{steps}\nVOLUME /data", user.logs_in()));
    user.file("project/cudabox.yaml", "build: Dockerfile");
    let mut command = user.script("", "echo new >/data/out; echo line >>/opt/log");
    command.current_dir(user.home.join("project")).succeeds().says("kept from the container");
    assert_eq!(["data/out", "opt/log"].map(|it| kept_text(&user, it)), ["new\n", "line\n"]);
    Ok(())
}

fn clean_saves_and_removes_the_container_of_a_killed_keeper(user: User) -> Ready {
    images::ready()?;
    let script = "echo work >/var/tmp/draft; printf +; sleep 600";
    let mut command = user.script(&format!("--image {}", user.logs_in()), script);
    let running = RunningBox::of(command.current_dir(user.directory("project")));
    user.kill_matching(|line| line.starts_with(CUDABOX) || line.starts_with("box box-keeper"));
    running.ends();
    user.has_no_process_left();
    assert_eq!(user.containers().len(), 1);
    user.cudabox("clean").env_remove("XDG_CACHE_HOME").succeeds().says("of a killed session");
    assert_eq!(kept_text(&user, "var/tmp/draft"), "work\n");
    user.has_nothing_running();
    Ok(())
}

fn what_an_image_cannot_run_is_named(user: User) -> Ready {
    images::ready()?;
    let image = user.logs_in();
    let launch = |image: &str, arguments: &str| {
        let (verb, program) = arguments.split_once(' ').unwrap();
        let mut command = user.boxed(&format!("{verb} --image {image} {program}"));
        command.current_dir(user.directory("project")).run()
    };
    user.compile("lib/libsix.so", "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    let source = "int six(void); int main(void) { return six(); }";
    user.compile("project/app", source, &["-Llib", "-lsix", "-Wl,-rpath,$ORIGIN/../lib"]);
    launch(&image, "debug ./app").exits(126).says("in the image").says("it needs libsix.so");
    launch(&image, "run python9").exits(127).says("no program 'python9' on PATH in the image");

    // As if built on a later distribution.
    let program = fs::read(user.compile("project/new", "int main(void) {}", &[])).unwrap();
    let at = program.windows(10).position(|it| it == b"GLIBC_2.34").unwrap();
    user.executable("project/new", [&program[..at], b"GLIBC_2.99", &program[at + 10..]].concat());
    launch(&image, "run ./new").exits(126).says("GLIBC_2.99");

    // A musl image is recognised by its loader.
    user.file("musl/lib/ld-musl-x86_64.so.1", "");
    let musl = format!("localhost/musl{}", user.number);
    user.shell(&format!("tar -C musl -c . | {} import - {musl}", user.runtime.name())).succeeds();
    launch(&musl, "debug sh").exits(125).says("the image is built on musl");
    user.has_nothing_running();
    Ok(())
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
        user.file("project/env/pins/list", format!("{pin} {}", user.number));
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

fn a_failed_build_leaves_nothing(user: User) -> Ready {
    images::ready()?;
    let (base, mark) = (user.logs_in(), format!("failing={}", user.number));
    user.boxed(&format!("run --image {base} true")).succeeds();
    user.file("cudabox.yaml", "build: Dockerfile\n");
    user.file("Dockerfile", format!("FROM {base}\nLABEL {mark}\nENV A=1\nCOPY missing /\n"));
    user.boxed("run true").run().exits(125).says("build failed").says("missing").says("ENV A=1");
    for list in ["images --all", "ps --all"] {
        assert_eq!(
            user.engine(&format!("{list} --quiet --filter label={mark}")).exits(0).stdout,
            ""
        );
    }
    user.engine(&format!("inspect {base}")).exits(0);
    user.has_nothing_running();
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

fn an_image_needs_an_engine(user: User) {
    user.boxed("run --image debian true").run().exits(125).says("images need Docker or Podman");
    user.configure("image: debian\n");
    user.boxed("run --image none true").succeeds();
}
