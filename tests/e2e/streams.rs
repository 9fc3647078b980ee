//! A box in a pipeline or a script: streams, arguments, signals and exit status.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::confined::in_container;
use crate::lab::user::User;
use crate::support::run::{Ended, Run};
use crate::tests;

tests! {
    EVERYWHERE: [
        pipes_are_separate_and_binary_clean,
        the_status_is_the_commands_own,
        signals_reach_the_command,
        other_open_files_are_passed_on,
        the_debugger_gets_arguments_byte_for_byte,
    ],
    ONCE: [
        all_after_the_program_is_its_own,
        nohup_protects_the_command,
        a_closed_reader_ends_the_command,
        a_failure_in_init_is_reported_with_its_cause,
        a_script_is_debugged_through_its_interpreter,
        the_shell_is_the_default_command,
    ],
}

/// A box that is known to be running, and that waits for its input to close.
pub struct RunningBox(pub Child);

impl RunningBox {
    pub fn command(user: &User, options: &str, afterwards: &str) -> Command {
        user.script(options, &format!("printf +; read line; {afterwards}"))
    }

    pub fn start(user: &User, options: &str, afterwards: &str) -> Self {
        Self::of(&mut Self::command(user, options, afterwards))
    }

    /// The command must print one byte when it is ready.
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.start();
        if child.stdout.as_mut().unwrap().read_exact(&mut [0]).is_err() {
            panic!("the box did not start:\n{}", Ended::of(child).stderr);
        }
        Self(child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn release(self) -> Ended {
        Ended::of(self.0)
    }

    /// Waits with its input still open, so that only something else can end it.
    pub fn ends(mut self) -> Ended {
        let _input = self.0.stdin.take();
        self.release()
    }
}

fn pipes_are_separate_and_binary_clean(user: User) {
    let input: Vec<u8> = (0..=255).cycle().take(3_000_000).collect();
    let ended = user.script("--quiet", "cat; echo aside >&2").feed(input.clone()).exits(0);
    assert!(ended.bytes == input);
    assert_eq!(ended.stderr, "aside\n");
}

fn the_status_is_the_commands_own(user: User) {
    user.script("", "exit 42").run().exits(42);
    user.script("", "kill -SEGV $$").run().exits(139);
}

fn signals_reach_the_command(user: User) {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let script = format!("trap 'echo caught; exit 7' {name}; printf +; sleep 600 & wait");
        let running = RunningBox::of(&mut user.script("", &script));
        running.signal(signal);
        running.ends().exits(7).prints("caught");
    }
}

fn other_open_files_are_passed_on(user: User) {
    let launch = format!(
        "cudabox run --runtime {} sh -c 'cat $0; echo five >&5' <(echo piped) 5>log",
        user.runtime.name()
    );
    let ended = user.command("bash").args(["-c", &launch]).succeeds();
    assert_eq!(ended.stdout, "piped\n");
    assert_eq!(std::fs::read_to_string(user.home.join("log")).unwrap(), "five\n");
}

pub const ODD_ARGUMENTS: [&[u8]; 9] =
    [b"--", b"--help", b"--gpu", b"", b"a  b", b"'\"$(x)`y`*", b"a\nb", b"\xff\xfe", b">c"];

pub fn odd_arguments_in_brackets() -> Vec<u8> {
    ODD_ARGUMENTS.map(|word| [b"[", word, b"]"].concat()).concat()
}

fn the_debugger_gets_arguments_byte_for_byte(user: User) {
    let source = r#"#include <stdio.h>
        int main(int count, char **argv) {
            FILE *file = fopen("words", "w");
            for (int i = 1; i < count; i++) fprintf(file, "[%s]", argv[i]);
        }"#;
    user.compile("my app", source, &[]);
    let mut command = user.boxed("debug --batch --ex run './my app'");
    let ended = command.args(ODD_ARGUMENTS.map(OsStr::from_bytes)).succeeds();
    let ended = ended.prints("exited normally");
    assert_eq!(ended.stderr.contains("randomization"), in_container(), "{}", ended.stderr);
    assert_eq!(std::fs::read(user.home.join("words")).unwrap(), odd_arguments_in_brackets());
}

fn all_after_the_program_is_its_own(user: User) {
    user.executable("show", "#!/bin/sh\nprintf '[%s]' \"$@\"");
    let ended = user.boxed("run ./show").args(ODD_ARGUMENTS.map(OsStr::from_bytes)).succeeds();
    assert_eq!(ended.bytes, odd_arguments_in_brackets());
}

fn nohup_protects_the_command(user: User) {
    let mut command = user.command("nohup");
    let running = RunningBox::of(command.args([
        "cudabox",
        "run",
        "sh",
        "-c",
        "printf +; read x; kill -HUP $$; echo alive",
    ]));
    running.signal(Signal::HUP);
    running.release().exits(0).prints("alive");
}

fn a_closed_reader_ends_the_command(user: User) {
    let script = "cudabox run yes | head -1; echo ${PIPESTATUS[0]}";
    assert_eq!(user.command("bash").args(["-c", script]).succeeds().stdout, "y\n141\n");
}

/// Init needs two copies of each descriptor, and this limit leaves no room for them.
fn a_failure_in_init_is_reported_with_its_cause(user: User) {
    let script =
        "for n in {10..69}; do eval \"exec $n</dev/null\"; done; ulimit -n 100; cudabox run true";
    let ended = user.command("bash").args(["-c", script]).run().exits(125);
    ended.says("cannot pass an open file").says("ulimit -n").never_shows("killed");
}

fn a_script_is_debugged_through_its_interpreter(user: User) {
    let script = user.executable("bin/job", "#!/usr/bin/env sh\necho \"ran $0 $1\"");
    let path = format!("{}/bin:/usr/bin:/bin", user.home.display());
    let ended = user
        .boxed("debug --batch --ex 'info inferiors' --ex run job now")
        .env("PATH", path)
        .succeeds();
    ended.prints("/usr/bin/sh").prints(&format!("ran {} now", script.display()));
}

fn the_shell_is_the_default_command(user: User) {
    let ended = user.boxed("run").env("SHELL", "/bin/bash").feed(b"echo $0".into());
    assert_eq!(ended.exits(0).stdout, "/bin/bash\n");
}
