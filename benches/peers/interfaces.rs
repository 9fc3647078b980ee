//! The same short sessions through each interface, beside what a user would run instead.

use std::process::Command;

use crate::lab::engines::{Runtime, installed};
use crate::lab::user::{PATH, User};
use crate::lab::{CACHE, LIBRARIES, images};
use crate::launches::Measure;
use crate::support::Ready;
use crate::support::run::Run;
use crate::support::sshd::Sshd;
use crate::table::{aside, timed};

pub const MEASURES: [(&str, Measure); 4] = [
    ("the command line and the shim", local),
    ("--host", remote),
    ("an image", in_image),
    ("a devcontainer", in_devcontainer),
];

const SESSION: &str = "--batch --ex 'break main' --ex run";
const CRASH: &str = "--batch -ex run -ex 'thread apply all bt'";

/// Builds a small program, a large one and one that crashes. Returns the path of the boxes' cuda-gdb.
fn prepare(user: &User) -> String {
    user.compile("project/small", "int main(void) {}", &[]);
    user.compile("project/crash", "int main(void) { return *(volatile int *)0; }", &[]);
    let functions = (0..50_000).map(|it| format!("int f{it}(int x) {{ return x + {it}; }}\n"));
    user.compile("project/large", &(String::from_iter(functions) + "int main(void) {}"), &[]);
    let plan = user.boxed("debug --dry-run project/small").succeeds().stdout;
    plan.split_whitespace().find(|it| it.ends_with("/bin/cuda-gdb")).unwrap().into()
}

fn compare(user: &User, name: &str, own: &str, peer: &str) {
    let in_project = |line: &str| -> Command { user.shell(&format!("cd project && {line}")) };
    let [own, peer] = timed(11, [own, peer].map(in_project));
    aside(name, own, peer);
}

fn local(user: &User) -> Ready {
    let gdb = prepare(user);
    user.cudabox("init shim --dir project").succeeds();
    for size in ["small", "large"] {
        let own = format!("cudabox debug {SESSION} ./{size}");
        compare(
            user,
            &format!("`debug` of a {size} program"),
            &own,
            &format!("{gdb} {SESSION} ./{size}"),
        );
        let commands =
            format!("-file-exec-and-symbols $PWD/{size}\n-break-insert main\n-exec-run\n-gdb-exit");
        let [own, peer] =
            ["./cuda-gdb", &gdb].map(|it| format!("echo \"{commands}\" | {it} --interpreter=mi2"));
        compare(user, &format!("the shim, on a {size} program"), &own, &peer);
    }
    compare(
        user,
        "`why` of a host crash, against cuda-gdb's backtrace",
        "! cudabox why ./crash",
        &format!("{gdb} {CRASH} ./crash"),
    );
    Ok(())
}

fn remote(user: &User) -> Ready {
    installed(&["ssh"])?;
    let (gdb, directory) = (prepare(user), user.directory("/srv/lab/sshd"));
    let nvml = user.home.join("nvml").display().to_string();
    let variables = [
        ("PATH", PATH),
        ("XDG_CACHE_HOME", CACHE),
        ("LD_LIBRARY_PATH", LIBRARIES),
        ("STAND_IN_NVML", &nvml),
    ];
    let sshd = Sshd::start(&directory, &variables.map(|(name, value)| (name, value.to_owned())))?;
    user.owns(&directory.join("key"));
    user.file(".ssh/config", sshd.client_settings(&user.name));
    compare(
        user,
        "`run --host`, against `ssh`",
        "cudabox run --host server true",
        "ssh server true",
    );
    for size in ["small", "large"] {
        let own = format!("cudabox debug --host server {SESSION} ./{size}");
        let peer = format!("ssh server \"{gdb} {SESSION} project/{size}\"");
        compare(user, &format!("`debug --host` of a {size} program"), &own, &peer);
    }
    Ok(())
}

fn in_image(user: &User) -> Ready {
    images::ready()?;
    let (gdb, image) = (prepare(user), user.logs_in());
    let docker = format!("docker run --rm --network host -v {CACHE}:{CACHE} -v $PWD:/p {image}");
    let own = format!("cudabox debug --image {image} {SESSION} ./small");
    compare(
        user,
        "`debug --image`, against `docker run`",
        &own,
        &format!("{docker} {gdb} {SESSION} /p/small"),
    );
    user.file("project/cudabox.yaml", "build: Dockerfile");
    user.file("project/Dockerfile", format!("FROM {image}\nCOPY . /src"));
    for count in [10, 20_000] {
        user.shell(&format!("mkdir -p project/files; cd project/files; seq {count} | xargs touch"))
            .succeeds();
        let peer = "docker run --rm --network host $(docker build --quiet .) true";
        let name = format!(
            "`run` with an unchanged `build:` of {count} files, against `docker build` and `run`"
        );
        compare(user, &name, "cudabox run true", peer);
    }
    Ok(())
}

fn in_devcontainer(user: &User) -> Ready {
    images::ready()
        .and(Runtime::Docker.ready())
        .and(installed(&["devcontainer", "docker-compose"]))?;
    images::registry();
    let set_up = "mkdir -p .docker/cli-plugins project/own project/plain; \
                  ln -s $(command -v docker-compose) .docker/cli-plugins; cd project/own; \
                  cudabox init devcontainer --base lab-base";
    user.shell(set_up).succeeds();
    let plain = r#"{"image": "lab-base", "runArgs": ["--network=host"]}"#;
    user.file("project/plain/.devcontainer.json", plain);
    let [own, peer] = ["own", "plain"]
        .map(|it| format!("devcontainer up --remove-existing-container --workspace-folder {it}"));
    compare(user, "`devcontainer up`, against a devcontainer without cudabox", &own, &peer);
    Ok(())
}
