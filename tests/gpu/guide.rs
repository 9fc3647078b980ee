//! Runs the commands of the README and the guide, and compares their output with what those show.

use std::fs;

use crate::Workspace;
use crate::support::Ready;
use crate::support::run::Run;

const PAGES: [&str; 2] = [include_str!("../../README.md"), include_str!("../../docs/guide.md")];
/// Stands for text that is left out, or that differs from run to run.
const GAP: char = '…';

/// The text of each `console` block.
pub fn transcripts() -> impl Iterator<Item = &'static str> {
    let blocks = PAGES.into_iter().flat_map(|page| page.split("```console").skip(1));
    blocks.map(|rest| rest.split_once("```").unwrap().0)
}

pub fn replay(transcript: &str, workspace: &Workspace) -> Ready {
    let examples = workspace.directory.path().join("examples");
    fs::create_dir(&examples).unwrap();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().flatten() {
        if file.path().is_file() {
            fs::copy(file.path(), examples.join(file.file_name())).unwrap();
        }
    }
    let (mut actual, mut missing) = (String::new(), Vec::new());
    for (command, shown) in
        transcript.split("\n$ ").skip(1).map(|it| it.split_once('\n').unwrap_or((it, "")))
    {
        let output =
            workspace.shell(&format!("PATH=$PWD:$PATH; exec 2>&1; {command}")).run().stdout;
        let mut rest = output.as_str();
        for part in shown.split(['\n', GAP]).map(str::trim) {
            match rest.split_once(part) {
                Some((_, after)) => rest = after,
                None => missing.push(part),
            }
        }
        actual += &format!("$ {command}\n{output}");
    }
    assert!(missing.is_empty(), "{missing:?} is not in:\n{actual}");
    Ok(())
}
