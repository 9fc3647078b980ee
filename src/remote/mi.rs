//! Changes the process IDs in GDB's machine interface (MI) to numbers that no local process has.
//!
//! An editor may interrupt the program by sending a signal to the program's process ID. With
//! `--host` that ID belongs to the remote machine, so the signal would reach an unrelated local
//! process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// Matches an MI field that holds a process or thread ID. Group 2 is the ID.
static ID: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(,pid="|target-id="(?:process |Thread 0x[0-9a-f]+ \(LWP ))([0-9]{1,7})"#)
        .ok()
});

/// Copies MI output to standard output, with the IDs changed.
pub fn relay(from: impl Read) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    while from.read_until(b'\n', &mut line)? > 0 {
        io::stdout().write_all(&with_offset_ids(&line))?;
        line.clear();
    }
    io::stdout().flush()
}

/// Adds 10,000,000 to each ID. Linux has no ID above 4,194,304.
fn with_offset_ids(line: &[u8]) -> Vec<u8> {
    // Adds by padding the ID to eight digits: "42" becomes "100000" followed by "42".
    let add_offset = |id: &Captures| [&id[1], &b"10000000"[..8 - id[2].len()], &id[2]].concat();
    ID.as_ref().map_or(line.into(), |pattern| pattern.replace_all(line, add_offset).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_are_changed() {
        for (line, expected) in [
            (
                r#"=thread-group-started,id="i1",pid="42""#,
                r#"=thread-group-started,id="i1",pid="10000042""#,
            ),
            (
                r#"{target-id="Thread 0x7f (LWP 4194304)"}"#,
                r#"{target-id="Thread 0x7f (LWP 14194304)"}"#,
            ),
            (r#"^done,value="process 7,pid=\"7\"""#, r#"^done,value="process 7,pid=\"7\"""#),
        ] {
            assert_eq!(with_offset_ids(line.as_bytes()), expected.as_bytes());
        }
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[br#"=thread-group-started,id="i1",pid="42""#], |line| {
            let changed = with_offset_ids(line);
            let without_digits = |text: &[u8]| {
                Vec::from_iter(text.iter().copied().filter(|it| !it.is_ascii_digit()))
            };
            assert_eq!(without_digits(&changed), without_digits(line));
            for rest in String::from_utf8_lossy(&changed).split(",pid=\"").skip(1) {
                let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                assert!(digits == 0 || digits >= 8, "a local process could have this ID: {rest}");
            }
        });
    }
}
