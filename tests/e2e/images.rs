//! Boxes on images.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::lab::images::{self, PASSWORD};
use crate::lab::user::{User, entries};
use crate::lab::{CUDABOX, LIBRARIES};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::run::Run;
use crate::support::terminal::{PROMPT, Terminal};
use crate::tests;

tests! {
    ENGINES: [
        a_private_image_is_pulled_and_debugged_in,
        the_image_keeps_its_own_and_gains_what_it_needs,
        its_home_takes_mounts_and_stays_private,
        what_is_written_to_the_image_is_kept,
        a_single_write_deep_in_the_image_is_kept,
        what_is_written_to_a_volume_is_kept,
        clean_saves_and_removes_the_container_of_a_killed_keeper,
        what_an_image_cannot_run_is_named,
        the_python_of_the_images_own_user_runs,
        a_host_toolchain_keeps_its_path,
        only_the_user_can_put_cuda_compat_first,
    ],
    DOCKER: [a_project_that_root_cannot_enter_is_explained],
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

/// Each write is the only one of its session, and changes the time of no directory near the top.
fn a_single_write_deep_in_the_image_is_kept(user: User) -> Ready {
    images::ready()?;
    let steps =
        "RUN mkdir -p -m 777 /opt/a/b/c && install -m 666 /etc/debian_version /opt/a/b/c/old";
    let project = project_with(&user, steps);
    for write in
        [": >new", ": >old", "echo >new; touch -d 2001-01-01 new", "mkdir d; : >d/x; chmod 0 d"]
    {
        let mut command = user.script("", &format!("cd /opt/a/b/c; {write}"));
        command
            .current_dir(&project)
            .succeeds()
            .says("kept from the container of this session: 1 file");
    }
    user.script("", "true")
        .current_dir(&project)
        .succeeds()
        .never_shows("kept")
        .never_shows("unchanged");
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

/// The steps of an image that has a `python3` in each of two homes that others cannot enter.
pub const PRIVATE_PYTHONS: &str = "\
    RUN mkdir -p /home/app/.local/bin /root/uv /opt/venv && \
        printf '#!/bin/sh\\necho own $PYTHONUSERBASE' >/home/app/.local/bin/python3 && \
        printf '#!/bin/sh\\necho linked' >/root/uv/python && ln -s /root/uv/python /opt/venv && \
        printf '#!/bin/sh\\necho system' | tee /usr/bin/python >/usr/bin/python3 && \
        chmod 755 /home/app/.local/bin/python3 /root/uv/python /usr/bin/python* && \
        chown -R 1500:1500 /home/app && chmod 750 /home/app && chmod 700 /home/app/.local\n\
    ENV PATH=/home/app/.local/bin:/opt/venv:$PATH\n";

/// Makes a project whose image has these steps, and returns its directory.
pub fn project_with(user: &User, steps: &str) -> PathBuf {
    user.file("project/Dockerfile", format!("FROM {}\n{steps}", user.logs_in()));
    user.file("project/cudabox.yaml", "build: Dockerfile");
    user.home.join("project")
}

fn the_python_of_the_images_own_user_runs(user: User) -> Ready {
    images::ready()?;
    let project = project_with(&user, &format!("{PRIVATE_PYTHONS}USER 1500"));
    user.shell("chmod 700 project").succeeds();
    let mut command = user.script("", "python3; python; touch made");
    let ended = command.current_dir(&project).succeeds().never_shows("kept");
    assert_eq!(ended.stdout, "own /home/app/.local\nlinked\n");
    assert_eq!(project.join("made").metadata().unwrap().uid(), user.uid);
    assert_eq!(project.metadata().unwrap().mode() & 0o777, 0o700);

    // The project's own path, and a mount, are inside private directories of the image.
    project_with(&user, &format!("RUN mkdir -p -m 700 {} /root/.cache", user.home.display()));
    user.file("models/weights", "");
    let mount = format!("--mount {}/models:/root/.cache/models", user.home.display());
    user.script(&mount, "cat $PWD/made /root/.cache/models/weights")
        .current_dir(&project)
        .succeeds();

    project_with(&user, &format!("{PRIVATE_PYTHONS}RUN chmod 750 /home/app/.local/bin/python3"));
    let refusal = user.boxed("run python3").current_dir(&project).run().exits(125);
    refusal.says("may use /home/app/.local/bin/python3").says("chmod -R o+rX");
    user.has_nothing_running();
    Ok(())
}

fn a_host_toolchain_keeps_its_path(user: User) -> Ready {
    images::ready()?;
    let toolkit = crate::toolchain::fake_toolkit(&user, "cuda", "13.0");
    let data = user.file(format!("{toolkit}/share/data"), "");
    user.compile("spack/libsix.so", "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    let source = format!(
        "#include <stdio.h>\nint six(void);\nint main(void) {{\n\
         puts(\"NVIDIA (R) cuda-gdb 13.0\");\nreturn six() != 6 || !fopen({data:?}, \"r\"); }}"
    );
    let search = format!("-Wl,-rpath,{}/spack", user.home.display());
    user.compile(format!("{toolkit}/bin/cuda-gdb"), &source, &["-Lspack", "-lsix", &search]);
    let mut command =
        user.boxed(&format!("debug --image {} --toolchain {toolkit} true", user.logs_in()));
    command.current_dir(user.directory("project")).succeeds().prints("cuda-gdb 13.0");
    Ok(())
}

fn only_the_user_can_put_cuda_compat_first(user: User) -> Ready {
    images::ready()?;
    let project = project_with(&user, "ENV CUDA_VERSION=14.1.0 LD_LIBRARY_PATH=/opt/lib");
    let launch = |options: &str| {
        user.script(options, "echo $LD_LIBRARY_PATH").current_dir(&project).succeeds()
    };
    let option = "--env LD_LIBRARY_PATH=/usr/local/cuda/compat:/opt/lib";
    launch("").says("the image has CUDA 14").says(option).prints("/dev/cudabox/driver:/opt/lib");
    launch(option)
        .never_shows("CUDA 14")
        .prints("/usr/local/cuda/compat:/opt/lib:/dev/cudabox/driver");

    user.file("project/cudabox.yaml", "build: Dockerfile\nenv: {LD_LIBRARY_PATH: /compat}");
    user.nvml_answers("1.name=GeForce RTX 4090");
    launch("").says("update the driver").prints("/dev/cudabox/driver:/compat");
    Ok(())
}

/// Like an NFS server that squashes root, FUSE lets in only the user who has mounted it.
fn a_project_that_root_cannot_enter_is_explained(user: User) -> Ready {
    images::ready()?;
    crate::lab::engines::installed(&["bindfs"])?;
    let (files, share) = (user.directory("files/project"), user.directory("share"));
    let (mut server, owner) = (std::process::Command::new("sh"), share.metadata().unwrap());
    let mount = "mknod /dev/fuse c 10 229; setpriv --ruid $2 --rgid $3 --keep-groups \
                 bindfs --no-allow-other $0 $1; rm /dev/fuse";
    server.args(["-c", mount]).arg(files.parent().unwrap()).arg(&share);
    server.args([owner.uid(), owner.gid()].map(|it| it.to_string())).succeeds();
    let launch =
        format!("cd share/project && cudabox run --runtime docker --image {} true", user.logs_in());
    let refusal = user.shell(&launch).run();
    rustix::mount::unmount(&share, rustix::mount::UnmountFlags::DETACH).unwrap();
    refusal.exits(125).says("Docker cannot enter").says("share/project").says("--runtime podman");
    Ok(())
}

fn an_image_needs_an_engine(user: User) {
    user.boxed("run --image debian true").run().exits(125).says("images need Docker or Podman");
    user.configure("image: debian\n");
    user.boxed("run --image none true").succeeds();
}
