//! A debugger on pipes, driven through its machine interface (MI) as an editor drives it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use super::TIMEOUT;
use super::run::Run;

pub struct Mi {
    pub child: Child,
    lines: Receiver<String>,
    /// Every line so far.
    pub seen: Vec<String>,
}

impl Mi {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.arg("--interpreter=mi2").start();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { child, lines, seen: Vec::new() }
    }

    pub fn send(&mut self, command: &str) -> &mut Self {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
        self
    }

    /// Reads until a line contains `text`, and returns it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(TIMEOUT / 2) {
            self.seen.push(line.clone());
            if line.contains(text) {
                return line;
            }
        }
        panic!("no {text:?} in:\n{}", self.seen.join("\n"));
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    /// Runs a program to a breakpoint, and returns the PID that was reported for it.
    #[track_caller]
    pub fn runs_to(&mut self, program: &std::path::Path, place: &str) -> i32 {
        self.send(&format!("-file-exec-and-symbols {}", program.display()));
        let started = self
            .send(&format!("-break-insert {place}"))
            .send("-exec-run")
            .until("=thread-group-started");
        self.until("reason=\"breakpoint-hit\"");
        started.split('"').nth(3).unwrap().parse().unwrap()
    }
}
