//! Keeps an editor from signalling a local process in the belief that it is the far program.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// Where the machine interface gives a process's or a thread's ID.
static ID: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(,pid="|target-id="(?:process |Thread 0x[0-9a-f]+ \(LWP ))([0-9]{1,7})"#)
        .ok()
});

pub fn relay(from: impl Read) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    while from.read_until(b'\n', &mut line)? > 0 {
        io::stdout().write_all(&with_impossible_ids(&line))?;
        line.clear();
    }
    io::stdout().flush()
}

/// Linux has no ID above 4,194,304.
fn with_impossible_ids(line: &[u8]) -> Vec<u8> {
    let raise = |id: &Captures| [&id[1], &b"10000000"[..8 - id[2].len()], &id[2]].concat();
    ID.as_ref().map_or(line.into(), |pattern| pattern.replace_all(line, raise).into())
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
            assert_eq!(with_impossible_ids(line.as_bytes()), expected.as_bytes());
        }
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[br#"=thread-group-started,id="i1",pid="42""#], |line| {
            assert!(with_impossible_ids(line).len() >= line.len());
        });
    }
}
