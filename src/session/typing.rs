//! Moves the pty in a `new-ui` command that is typed a key at a time, as Vim types it.

#[derive(Default)]
pub struct Typing {
    line: Vec<u8>,
}

impl Typing {
    pub fn pass(&mut self, keys: &[u8], to: &mut Vec<u8>) {
        for &key in keys {
            let begins_a_pty = key == b'p' && self.line.ends_with(b" /dev/");
            if begins_a_pty && memchr::memmem::find(&self.line, b"new-ui ").is_some() {
                to.extend(b"cudabox/");
            }
            if key.is_ascii_control() || self.line.len() > 100 {
                self.line.clear();
            }
            self.line.push(key);
            to.push(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[b"server new-ui mi /dev/pts/12\r"], |keys| {
            let mut typed = Vec::new();
            Typing::default().pass(keys, &mut typed);
            assert_eq!(
                String::from_utf8_lossy(&typed).replace("cudabox/", ""),
                String::from_utf8_lossy(keys)
            );
        });
    }
}
