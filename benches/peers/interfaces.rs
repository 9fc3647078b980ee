//! The same short sessions through each interface, beside what a user would run instead.

use std::io::Read;
use std::process::Command;

use crate::lab::engines::{Runtime, installed};
use crate::lab::user::{PATH, User};
use crate::lab::{CACHE, LIBRARIES, images};
use crate::launches::Measure;
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::support::sshd::Sshd;
use crate::table::{aside, timed};

pub const MEASURES: [(&str, Measure); 4] = [
    ("the command line and the shim", local),
    ("--host", remote),
    ("an image", in_image),
    ("a devcontainer", in_devcontainer),
];

const SESSION: &str = "--batch --ex 'break main' --ex run";
const STACKS: &str = "--batch --ex 'thread apply all backtrace'";
const SIZES: [&str; 2] = ["small", "large"];
/// With one argument it crashes, and with two it waits.
const MAIN: &str = "#include <unistd.h>
int main(int count, char **words) {
    if (count == 3) write(1, \"+\", 1), pause();
    return count == 2 ? *(volatile int *)0 : 0;
}";

/// A way to reach the verbs.
#[derive(Default)]
struct Interface {
    name: &'static str,
    /// For each verb.
    options: &'static str,
    /// For each verb that starts a session.
    box_options: String,
    /// Runs a peer's command in the same place. It gets that command as one word.
    peer_shell: String,
    /// The same, for a command that needs no new container.
    peer_client_shell: &'static str,
}

/// Builds a small program and a large one.
fn prepare(user: &User) {
    user.compile("project/small", MAIN, &[]);
    let functions = (0..50_000).map(|it| format!("int f{it}(int x) {{ return x + {it}; }}\n"));
    user.compile("project/large", &(String::from_iter(functions) + MAIN), &[]);
    user.file("project/dump", include_bytes!("../../tests/fixtures/out_of_bounds.nvcudmp"));
}

fn in_project(user: &User, line: &str) -> Command {
    user.shell(&format!("cd project && {line}"))
}

fn compare(user: &User, name: &str, own: &str, peer: &str) {
    let [own, peer] = timed(11, [own, peer].map(|line| in_project(user, line)));
    aside(name, own, peer);
}

impl Interface {
    /// `arguments` begin with the verb. A leading `!` means that both commands fail.
    fn compare(&self, user: &User, subject: &str, arguments: &str, shell: &str, peer: &str) {
        let (not, arguments) = arguments.strip_prefix('!').map_or(("", arguments), |it| ("!", it));
        let (verb, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        let own = format!("{not} cudabox {verb} {} {rest}", self.options);
        let peer =
            format!("{} {shell} \"cd $PWD; {peer}\"", if verb == "check" { not } else { "" });
        compare(user, &format!("`{verb}`{subject}, {}", self.name), &own, &peer);
    }

    fn compare_launches(&self, user: &User) {
        let (gdb, options) = (user.debugger(), &self.box_options);
        let (sanitizer, gdb) = (gdb.with_file_name("compute-sanitizer"), gdb.display());
        let row = |subject: &str, own: String, peer: String| {
            self.compare(user, subject, &own, &self.peer_shell, &peer)
        };
        row("", format!("run {options} true"), "true".into());
        // With no GPU, the sanitizer only starts the program and then fails.
        row("", format!("!check {options} ./small"), format!("{} ./small", sanitizer.display()));
        for size in SIZES {
            let subject = &format!(" of a {size} program");
            row(
                subject,
                format!("debug {options} {SESSION} ./{size}"),
                format!("{gdb} {SESSION} ./{size}"),
            );
            let peer = format!("{gdb} --ex run {STACKS} --args ./{size} crash");
            row(subject, format!("!why {options} ./{size} crash"), peer);
        }
    }

    /// cuda-gdb 13.2 hangs when it attaches to a process that has not started CUDA.
    fn compare_clients(&self, user: &User) {
        user.file(".config/cudabox/config.yaml", "toolchain: 12");
        let gdb = user.debugger();
        let row = |subject: &str, own: &str, peer: &str| {
            self.compare(user, subject, own, self.peer_client_shell, peer)
        };
        for size in SIZES {
            let boxed =
                format!("exec cudabox run --name job {} ./{size} and wait", self.box_options);
            let mut jobs =
                [boxed, format!("exec ./{size} and wait")].map(|it| in_project(user, &it).start());
            jobs.iter_mut()
                .for_each(|it| it.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap());
            let (subject, peer) = (
                format!(" of a {size} program"),
                format!("{} {STACKS} -p {}", gdb.display(), jobs[1].id()),
            );
            row(&subject, "stacks job", &peer);
            row(&subject, &format!("attach {STACKS} job"), &peer);
            if size == SIZES[0] {
                row("", "exec job true", "true");
            }
            user.cudabox("stop job").succeeds();
            jobs[1].kill().unwrap();
            let _ = jobs.map(Ended::of);
        }
        in_project(
            user,
            &format!("cudabox debug --detach --name job {} ./small", self.box_options),
        )
        .succeeds();
        for verb in ["send job 'print 1'", "logs job"] {
            row("", verb, "true");
        }
        user.cudabox("stop job").succeeds();
        user.configure("");
    }

    /// These verbs take no image.
    fn compare_others(&self, user: &User) {
        let row = |own: &str, peer: &str| self.compare(user, "", own, self.peer_client_shell, peer);
        let open = "--batch --ex 'target cudacore dump' --ex backtrace";
        row("core --batch dump", &format!("{} {open}", user.debugger().display()));
        ["gpus", "ps"].into_iter().for_each(|verb| row(verb, "true"));
    }
}

fn local(user: &User) -> Ready {
    prepare(user);
    let interface = Interface {
        name: "on the command line",
        peer_shell: "eval".into(),
        peer_client_shell: "eval",
        ..Interface::default()
    };
    interface.compare_launches(user);
    interface.compare_clients(user);
    interface.compare_others(user);
    user.cudabox("init shim --dir project").succeeds();
    for size in SIZES {
        let commands =
            format!("-file-exec-and-symbols $PWD/{size}\n-break-insert main\n-exec-run\n-gdb-exit");
        let [own, peer] = ["./cuda-gdb".into(), user.debugger()]
            .map(|it| format!("echo \"{commands}\" | {} --interpreter=mi2", it.display()));
        compare(user, &format!("the shim, on a {size} program"), &own, &peer);
    }
    Ok(())
}

fn remote(user: &User) -> Ready {
    installed(&["ssh"])?;
    prepare(user);
    let directory = user.directory("/srv/sshd");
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
    let interface = Interface {
        name: "with `--host`",
        options: "--host server",
        peer_shell: "ssh server".into(),
        peer_client_shell: "ssh server",
        ..Interface::default()
    };
    interface.compare_launches(user);
    interface.compare_clients(user);
    interface.compare_others(user);
    Ok(())
}

fn in_image(user: &User) -> Ready {
    images::ready()?;
    prepare(user);
    let image = user.logs_in();
    let interface = Interface {
        name: "in an image",
        box_options: format!("--image {image}"),
        peer_shell: format!(
            "docker run --rm --network host -v {CACHE}:{CACHE} -v $PWD:$PWD {image} sh -c"
        ),
        peer_client_shell: "eval",
        ..Interface::default()
    };
    interface.compare_launches(user);
    interface.compare_clients(user);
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
    prepare(user);
    user.shell("cp project/small project/large project/own").succeeds();
    let plain = r#"{"image": "lab-base", "runArgs": ["--network=host"]}"#;
    user.file("project/plain/.devcontainer.json", plain);
    let with_compose =
        r#"{"dockerComposeFile": "compose.yaml", "service": "dev", "workspaceFolder": "/"}"#;
    user.file("project/compose/.devcontainer.json", with_compose);
    let service = format!(
        "image: lab-base, network_mode: host, command: sleep 9999, volumes: ['{CACHE}:{CACHE}', '../own:/p']"
    );
    user.file("project/compose/compose.yaml", format!("services: {{dev: {{{service}}}}}"));
    let up =
        |folder| format!("devcontainer up --remove-existing-container --workspace-folder {folder}");
    compare(
        user,
        "`devcontainer up`, against one that has only an image",
        &up("own"),
        &up("plain"),
    );
    compare(user, "`devcontainer up`, against one with Compose", &up("own"), &up("compose"));
    for size in SIZES {
        let exec = "devcontainer exec --workspace-folder";
        let own = format!("{exec} own cuda-gdb {SESSION} ./{size}");
        let peer = format!("{exec} compose {} {SESSION} /p/{size}", user.debugger().display());
        compare(user, &format!("cuda-gdb on a {size} program, in a devcontainer"), &own, &peer);
    }
    Ok(())
}
