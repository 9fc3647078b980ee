//! Whatever a message tells the user to type must work. The texts are taken from the source, so a
//! new one is tested too.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use walkdir::WalkDir;

use crate::lab::engines::installed;
use crate::lab::user::{PATH, User};
use crate::lab::{SOURCE, images};
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::support::terminal::{PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    DOCKER: [each_suggested_command_runs],
    ONCE: [each_suggested_option_exists, a_refused_command_works_once_its_hint_is_followed],
}

/// What a user would put in place of each part of a command that varies.
const VALUES: [(&str, &str); 13] = [
    ("{name}", "job"),
    ("{session}", "job"),
    ("SESSION", "job"),
    ("stop {}", "stop job"),
    ("core {}", "core dump"),
    ("--rank", "--rank 0 job"),
    ("{ranks}", "2"),
    ("{runtime}", "bwrap"),
    ("{target}", "server"),
    ("COMMAND", "echo"),
    ("FILE", ".devcontainer/gpu/devcontainer.json"),
    ("IMAGE make", "lab-base true"),
    ("mpirun ...", "mpirun -n 2 --oversubscribe --mca oob_tcp_if_include lo true"),
];

/// The first group of each match of `pattern` in the product's code, without its comments and tests.
fn in_messages(pattern: &str) -> BTreeSet<String> {
    let (pattern, continuation) = (Regex::new(pattern).unwrap(), Regex::new(r"\\\n\s*").unwrap());
    let mut found = BTreeSet::new();
    for file in WalkDir::new(format!("{SOURCE}/src")).into_iter().flatten() {
        let Ok(text) = fs::read_to_string(file.path()) else { continue };
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let product = continuation.replace_all(product, "");
        let code = product
            .lines()
            .filter(|it| !["//", "\"\"\""].iter().any(|mark| it.trim().starts_with(mark)));
        found.extend(code.flat_map(|it| pattern.captures_iter(it)).map(|it| it[1].to_owned()));
    }
    found
}

fn each_suggested_command_runs(user: User) -> Ready {
    images::ready().and(installed(&["mpirun"]))?;
    images::registry();
    let mut commands = in_messages("`cudabox ([^`]+)`");
    commands.extend(in_messages(r#": cudabox ([^"]+)""#));
    commands.retain(|text| !text.starts_with("needs "));
    assert!(commands.contains("run --dump COMMAND") && commands.contains("logs {name}"));
    for command in commands {
        let filled = VALUES.iter().fold(command, |text, (part, value)| text.replace(part, value));
        run_suggestion(&User::new(user.runtime), &filled)?;
    }
    Ok(())
}

/// Sets up what the command refers to, and runs it. A bare verb gets a program or a dump.
fn run_suggestion(user: &User, command: &str) -> Ready {
    user.uses_machine("four-free");
    // cuda-gdb 13.2 hangs when it attaches to a process that has not started CUDA.
    user.file(".config/cudabox/config.yaml", "toolchain: 12");
    user.file("run.sh", "true");
    user.file("dump", crate::crashes::recorded());
    let verb = command.split(' ').next().unwrap();
    let sshd = command.contains("--host").then(|| crate::remote::connect(user, user, PATH));
    let mut line = match command {
        "debug" | "why" | "run" | "run --dump" => format!("{command} true"),
        "core" => "core dump".into(),
        _ => command.into(),
    };
    let mut running = None;
    match verb {
        "check" => {
            line = format!("check --toolchain {} true", crate::check::replaying_toolkit(user))
        }
        "send" | "resume" | "logs" => {
            drop(user.cudabox("debug --detach --name job true").succeeds())
        }
        "attach" | "exec" | "stop" => {
            let mut job =
                user.cudabox("run --name job --env RANK=0 sh -c 'printf +; exec sleep 600'");
            running = Some(RunningBox::of(&mut job));
            eventually("the job sleeps", || !user.pids_named("sleep").is_empty());
            line = line.replace("PID", &user.pids_named("sleep")[0].as_raw_pid().to_string());
        }
        "init" if command.ends_with(".json") => {
            user.file(command.rsplit(' ').next().unwrap(), r#"{"image": "lab-base"}"#);
        }
        _ => {}
    }
    let mut suggestion = user.cudabox(&line);
    suggestion.env("RECORDED", "clean");
    if verb == "clean" {
        suggestion.env_remove("XDG_CACHE_HOME");
    }
    if verb == "resume" {
        Terminal::start(&mut suggestion).shows(PROMPT).enter("quit").ends_with(Some(0));
    } else {
        let ended = suggestion.run();
        assert_eq!(ended.status, Some(0), "cudabox {line}:\n{}", ended.stderr);
    }
    user.cudabox("stop job").run();
    running.map(RunningBox::ends);
    sshd.transpose().map(drop)
}

fn each_suggested_option_exists(user: User) {
    let help = |verb: &str| user.cudabox(&format!("help {verb}")).succeeds().stdout;
    let verbs = Regex::new(r"(?m)^  ([a-z]+) ").unwrap();
    let top = help("");
    let verbs = verbs.captures_iter(&top).map(|it| it[1].to_owned()).filter(|it| it != "cudabox");
    let subcommands = ["init shim", "init devcontainer"].map(String::from);
    let all = String::from_iter(verbs.chain(subcommands).map(|verb| help(&verb)));
    let options = in_messages(r"\b(?:add|give|or|use|write|another|out) (--[a-z-]+)");
    assert!(options.contains("--allow-display"));
    // These belong to cuda-gdb and to torchrun.
    for option in options.iter().filter(|it| !["--args", "--no-python"].contains(&it.as_str())) {
        assert!(Regex::new(&format!(r" {option}\b")).unwrap().is_match(&all), "no {option}");
    }
}

/// Each row has a machine, a command that is refused, and the words that lead to the remedy.
fn a_refused_command_works_once_its_hint_is_followed(user: User) {
    for (machine, verb, mistake, lead) in [
        ("workstation", "debug", "--nh", "write "),
        ("workstation", "debug", "-batch", "write "),
        ("workstation", "check", "--force-blocking-launches", "write "),
        ("workstation", "check", "--leak-check=full", "write "),
        ("workstation", "run", "--gpu all", "write "),
        ("workstation", "run", "--gpu 0", "add "),
        ("four-free", "run", "--gpu-count 5", "fewer: "),
    ] {
        user.uses_machine(machine);
        let refusal = user.cudabox(&format!("{verb} --dry-run {mistake} true")).run();
        assert_ne!(refusal.status, Some(0));
        let hint = refusal.stderr.split_once(lead).expect(&refusal.stderr).1;
        let kept = if lead == "add " { mistake } else { "" };
        let suggested = hint.split([',', '\n']).next().unwrap();
        user.cudabox(&format!("{verb} --dry-run {kept} {suggested} true")).succeeds();
    }
    user.cudabox("run --unknown true").run().exits(2).never_shows("-- --unknown");
}
