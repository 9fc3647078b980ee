//! Adds the text of their lines to the frames of a report.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::findings::{Frame, Report};
use crate::launch::Invocation;

/// No source file is larger, and a wrong path must not make cudabox read gigabytes.
const MAX_SIZE: u64 = 16 << 20;

#[derive(Default)]
pub struct Sources {
    /// If present, a file outside this directory was an image's, and not the host's file of that name.
    project: Option<PathBuf>,
    /// Has copies of sources that their compiler has deleted.
    copies: Option<PathBuf>,
    files: HashMap<PathBuf, Option<Vec<u8>>>,
}

impl Sources {
    pub fn of_session(invocation: &Invocation, copies: Option<PathBuf>) -> Self {
        Self {
            project: invocation.has_image().then(|| invocation.project()),
            copies,
            ..Self::default()
        }
    }

    pub fn add_to(mut self, report: &mut Report) {
        for frames in report.findings.iter_mut().flat_map(|finding| finding.stacks_mut()) {
            let main = Frame::main(frames).cloned();
            for frame in
                frames.iter_mut().filter(|it| it.is_users() || Some(&**it) == main.as_ref())
            {
                frame.source = self.line(frame);
            }
        }
    }

    fn line(&mut self, frame: &mut Frame) -> Option<String> {
        let mut path = PathBuf::from(frame.file.as_ref()?);
        let copy =
            self.copies.as_ref().zip(path.file_name()).map(|(copies, name)| copies.join(name));
        if let Some(copy) = copy.filter(|copy| copy.exists() && !path.exists()) {
            (frame.file, path) = (Some(copy.display().to_string()), copy);
        } else if self.project.as_ref().is_some_and(|project| !path.starts_with(project)) {
            return None;
        }
        let content = self.files.entry(path).or_insert_with_key(|path| read(path)).as_ref()?;
        frame.file_size.is_none_or(|size| size == content.len() as u64).then_some(())?;
        let line = content.split(|&byte| byte == b'\n').nth(frame.line?.checked_sub(1)? as usize)?;
        Some(String::from_utf8_lossy(line).trim_start_matches('\u{feff}').trim_end().into())
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_SIZE)?;
    fs::read(path).ok()
}
