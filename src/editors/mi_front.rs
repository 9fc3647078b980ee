//! Answers an editor's first commands, before there is a cuda-gdb.
//!
//! An editor starts its debugger with no program, and perhaps outside the project. Only its first
//! commands on the machine interface (MI) say which project it means, and whether it attaches to a
//! process. Those that only change a setting are accepted here, and given to cuda-gdb later.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::stdio::{dup2_stdin, dup2_stdout};

use crate::sys::command::fork;
use crate::sys::signals::{BlockedSignals, FORWARDED};

const PROMPT: &str = "(gdb) \n";
/// Marks the commands whose answers the editor has already had.
const OWN_TOKEN: &str = "987654321";
const LOAD_PROGRAM: &str = "-file-exec-and-symbols";

/// What an editor has said by its first command that needs a debugger.
#[derive(Debug, Default)]
pub struct Opening {
    pub program: Option<PathBuf>,
    /// The directory that the program is to run in.
    pub directory: Option<PathBuf>,
    /// The process that the editor attaches to.
    pub pid: Option<u32>,
    accepted: Vec<String>,
    /// That command's token, and the command. It has no answer yet.
    pending: Option<(String, Vec<u8>)>,
}

impl Opening {
    /// Talks to the editor on the standard streams.
    pub fn receive() -> io::Result<Self> {
        let (mut opening, mut answer) = (Self::default(), String::new());
        loop {
            send(format!("{answer}{PROMPT}").as_bytes())?;
            let mut line = Vec::new();
            if io::stdin().lock().read_until(b'\n', &mut line)? == 0 {
                return Ok(opening);
            }
            let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (token, command) = (String::from_utf8_lossy(&line[..digits]), &line[digits..]);
            if !str::from_utf8(command).is_ok_and(|command| opening.accept(command.trim())) {
                opening.pending = Some((token.into(), command.into()));
                return Ok(opening);
            }
            answer = format!("{token}^done\n");
        }
    }

    /// Returns false if the command must go to a real debugger now.
    fn accept(&mut self, command: &str) -> bool {
        let (name, rest) = command.split_once(' ').unwrap_or((command, ""));
        let argument = shlex::split(rest).and_then(|words| <[_; 1]>::try_from(words).ok());
        let argument = argument.map(|[word]| PathBuf::from(word));
        let is_directory = |it: &PathBuf| it.is_absolute() && it.is_dir();
        match (name, rest.strip_prefix("cwd ")) {
            ("-target-attach", _) => {
                self.pid = rest.trim().parse().ok();
                return false;
            }
            // A relative path would have another meaning in the project's directory.
            (LOAD_PROGRAM, _) => match argument {
                Some(it) if it.is_absolute() && it.is_file() => self.program = Some(it),
                Some(it) if it.iter().count() == 1 && !it.exists() => self.program = Some(it),
                _ => return false,
            },
            ("-environment-cd", _) => match argument.filter(is_directory) {
                Some(directory) => self.directory = Some(directory),
                None => return false,
            },
            ("set" | "-gdb-set", Some(directory)) => match PathBuf::from(directory) {
                directory if is_directory(&directory) => self.directory = Some(directory),
                _ => return false,
            },
            ("set" | "-gdb-set" | "unset", _) => {}
            ("-enable-pretty-printing" | "-exec-arguments" | "-inferior-tty-set", _) => {}
            _ => return false,
        }
        self.accepted.push(command.into());
        true
    }

    /// Prepares for a debugger that attaches as it starts, and finds the program by itself. Returns
    /// the settings that it must be given first: some cannot be changed after an attach.
    pub fn take_settings_for_attach(&mut self) -> Vec<String> {
        // Like the attach itself, this command fails unless there is a process.
        self.pending.iter_mut().for_each(|it| it.1 = b"-stack-info-depth 1\n".into());
        self.accepted.retain(|command| !command.starts_with(LOAD_PROGRAM));
        let settings = self.accepted.extract_if(.., |command| command.starts_with("-gdb-set "));
        settings.map(|command| command.replacen("-gdb-", "", 1)).collect()
    }

    /// Puts a relay between the editor and this process's standard streams. A debugger that
    /// inherits those gets every command, and the editor gets each answer once.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn start_relay(self) -> io::Result<()> {
        let ((input, to_debugger), (from_debugger, output)) = (io::pipe()?, io::pipe()?);
        // The relay ends with the debugger's output, and not at a signal for the debugger.
        let _signals = BlockedSignals::new(FORWARDED);
        // SAFETY: the caller has only one thread.
        if unsafe { fork() }?.is_none() {
            drop((input, output));
            let _ = self.relay(to_debugger, BufReader::new(from_debugger));
            std::process::exit(0);
        }
        dup2_stdin(OwnedFd::from(input))?;
        Ok(dup2_stdout(OwnedFd::from(output))?)
    }

    fn relay(self, mut debugger: io::PipeWriter, mut answers: impl BufRead) -> io::Result<()> {
        let mut commands =
            String::from_iter(self.accepted.iter().map(|it| format!("{OWN_TOKEN}{it}\n")))
                .into_bytes();
        commands.extend(self.pending.iter().flat_map(|it| [it.0.as_bytes(), &it.1].concat()));
        std::thread::spawn(move || {
            debugger.write_all(&commands).and_then(|()| copy(io::stdin().lock(), debugger))
        });
        // The editor has had a prompt at the start, and one after each accepted command.
        let mut prompts_left = self.accepted.len() + 1;
        while prompts_left > 0 {
            let mut line = Vec::new();
            if answers.read_until(b'\n', &mut line)? == 0 {
                let Some((token, _)) = self.pending else { return Ok(()) };
                let message = "cudabox could not start cuda-gdb: the debug console says why";
                return send(format!("{token}^error,msg=\"{message}\"\n").as_bytes());
            }
            match line.strip_prefix(OWN_TOKEN.as_bytes()).map(|it| it.strip_prefix(b"^error,msg="))
            {
                Some(Some(message)) => send(&[b"&", message].concat())?,
                Some(None) => {}
                None if line.starts_with(PROMPT.trim().as_bytes()) => prompts_left -= 1,
                None => send(&line)?,
            }
        }
        copy(answers, io::stdout())
    }
}

fn send(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
}

/// Unlike `io::copy`, this passes on each part as it arrives, even a part of a line.
fn copy(mut source: impl BufRead, mut sink: impl Write) -> io::Result<()> {
    while let chunk @ [_, ..] = source.fill_buf()? {
        let length = chunk.len();
        sink.write_all(chunk).and_then(|()| sink.flush())?;
        source.consume(length);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_needs_no_answer_is_accepted() {
        for (command, is_accepted) in [
            ("-gdb-set mi-async on", true),
            ("set cwd /usr", true),
            ("set cwd build", false),
            ("-file-exec-and-symbols \"/bin/sh\"", true),
            ("-file-exec-and-symbols python3", true),
            ("-file-exec-and-symbols build/app", false),
            ("-file-exec-and-symbols /no/such/file", false),
            ("-gdb-show non-stop", false),
            ("-break-insert main", false),
        ] {
            assert_eq!(Opening::default().accept(command), is_accepted, "{command}");
        }
    }
}
