//! A plan in words: all of it for `--dry-run`, and one line for a launch.

use std::path::Path;

use super::Plan;
use crate::config::RuntimeChoice;
use crate::probe::tmp::{Entry, TMP};
use crate::text::{listed, shell_quoted, table};

impl Plan {
    /// Such as `GPU 1 (RTX A6000, device 0 inside), cuda-gdb 13.2, session bitreverse-3f2a`.
    pub fn headline(&self) -> String {
        let gpus = match self.gpus.gpus().as_slice() {
            [] => "no GPU".to_owned(),
            [gpu] => format!("GPU {} ({}, device 0 inside)", gpu.label(), gpu.name),
            gpus => {
                let labels = listed(gpus.iter().map(|gpu| gpu.label()));
                format!("GPUs {labels} (devices 0 to {} inside)", gpus.len() - 1)
            }
        };
        format!("{gpus}, cuda-gdb {}, session {}", self.tools.debugger.release(), self.name)
    }

    pub fn describe(&self) -> Vec<String> {
        let mut rows = Vec::new();
        let mut row = |key: &str, value: String| rows.push([key.to_owned(), value]);
        row("session", self.name.to_string());
        row(
            "runtime",
            match self.runtime {
                RuntimeChoice::Auto => "the first of bwrap, docker and podman that works".into(),
                runtime => runtime.to_string(),
            },
        );
        for verdict in self.gpus.statuses() {
            let (gpu, state) = (&verdict.gpu, verdict.state());
            row("gpu", format!("{} ({}, {state}), {}", gpu.label(), gpu.name, listed(&gpu.uuid)));
        }
        row("debugger", self.tools.debugger.to_string());
        self.tools.compiler.iter().for_each(|compiler| row("compiler", compiler.to_string()));
        if self.runtime != RuntimeChoice::None {
            let files =
                self.image.as_ref().map_or("the host's".into(), |it| format!("the image {it}"));
            row("files", format!("{files}, with a fresh /dev and /proc"));
            row("network", self.layout.network.to_string());
            row(
                "processes",
                if self.layout.shares_process_ids { "the host's" } else { "its own" }.into(),
            );
        }
        self.layout.devices.iter().for_each(|node| row("device", node.display().to_string()));
        for mount in &self.layout.mounts {
            let mode = if mount.read_only { ", read-only" } else { "" };
            row("mount", format!("{} at {}{mode}", mount.source.display(), mount.target.display()));
        }
        let in_tmp = |name| Path::new(TMP).join(name).display().to_string();
        for (name, entry) in &self.tmp.shared {
            if let Entry::Link(target) = entry {
                row("link", format!("{} to {}", in_tmp(name), target.display()));
            }
        }
        self.tmp.outputs.iter().for_each(|name| row("output", in_tmp(name)));
        self.environment_changes.iter().for_each(|change| row("variable", change.clone()));
        row("directory", self.job.cwd.display().to_string());
        self.job.compile.iter().for_each(|words| row("compile", shell_quoted(words)));
        row("command", shell_quoted(&self.job.command));
        self.notes.iter().for_each(|note| row("note", note.clone()));
        table(&rows)
    }
}
