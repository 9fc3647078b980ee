//! What a detached session has printed, in two files of a bounded size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::text::plain_text;

const CURRENT: &str = "log";
/// When the current file is full, it replaces this one.
const PREVIOUS: &str = "log.previous";
/// This file exists once output has been dropped.
const CUT: &str = "log.cut";
const MAX_FILE_BYTES: usize = 8 << 20;

pub struct Log {
    directory: PathBuf,
    file: File,
    bytes: usize,
}

impl Log {
    pub fn create(directory: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file =
            options.write(true).create_new(true).mode(0o600).open(directory.join(CURRENT))?;
        Ok(Self { directory: directory.into(), file, bytes: 0 })
    }

    /// A full disk must not end the session, so a failure only marks the log as incomplete.
    pub fn append(&mut self, output: &[u8]) {
        if self.write(output).is_err() {
            let _ = File::create(self.directory.join(CUT));
        }
    }

    fn write(&mut self, output: &[u8]) -> io::Result<()> {
        if self.bytes >= MAX_FILE_BYTES {
            let [current, previous, cut] =
                [CURRENT, PREVIOUS, CUT].map(|it| self.directory.join(it));
            if previous.exists() {
                File::create(cut)?;
            }
            fs::rename(current, previous)?;
            *self = Self::create(&self.directory)?;
        }
        self.bytes += output.len();
        self.file.write_all(output)
    }

    /// The log's text, without the terminal's control sequences.
    pub fn read(directory: &Path) -> String {
        let bytes = [PREVIOUS, CURRENT].map(|it| fs::read(directory.join(it)).unwrap_or_default());
        let cut = if directory.join(CUT).exists() { "[earlier output was dropped]\n" } else { "" };
        cut.to_owned() + &plain_text(&bytes.concat())
    }
}
