//! Describes a plan (every decision about a box): in one line for a launch, and in full for
//! `--dry-run`.

use super::{Plan, TmpPlan};
use crate::config::RuntimeChoice;
use crate::probe::tmp::{Entry, TMP};
use crate::text::{listed, shell_quoted, table};

impl Plan {
    /// Such as `GPU 1 (RTX A6000, device 0 inside), cuda-gdb 13.2, session bitreverse-3f2a`.
    pub fn launch_line(&self) -> String {
        let gpus = match self.gpus.gpus().as_slice() {
            [] => "no GPU".to_owned(),
            [gpu] => format!("GPU {} ({}, device 0 inside)", gpu.label(), gpu.name),
            gpus => {
                let labels = listed(gpus.iter().map(|gpu| gpu.label()));
                format!("GPUs {labels} (devices 0 to {} inside)", gpus.len() - 1)
            }
        };
        let tmp = match &self.tmp {
            Some(TmpPlan::Host(reason)) => format!(", the host's /tmp (because {reason})"),
            None if self.runtime == RuntimeChoice::Landlock => {
                ", the host's /tmp (because the runtime is landlock)".into()
            }
            _ => String::new(),
        };
        format!("{gpus}, cuda-gdb {}{tmp}, session {}", self.tools.debugger.release, self.name)
    }

    pub fn describe(&self) -> Vec<String> {
        let mut rows = Vec::new();
        let mut row = |key: &str, value: String| rows.push([key.to_owned(), value]);
        row("session", self.name.to_string());
        row(
            "runtime",
            match self.runtime {
                RuntimeChoice::Auto => {
                    "the first of bwrap, docker, podman and landlock that works".into()
                }
                runtime => runtime.to_string(),
            },
        );
        for status in self.gpus.statuses() {
            let (gpu, state) = (&status.gpu, status.state());
            row("gpu", format!("{} ({}, {state}), {}", gpu.label(), gpu.name, listed(&gpu.uuid)));
        }
        row("debugger", self.tools.debugger.to_string());
        self.tools.compiler.iter().for_each(|compiler| row("compiler", compiler.to_string()));
        if let Some(tmp) = &self.tmp {
            self.describe_box(tmp, &mut row);
        }
        self.hidden_devices.iter().for_each(|node| row("hidden", node.display().to_string()));
        self.environment_changes.iter().for_each(|change| row("variable", change.clone()));
        row("directory", self.job.cwd.display().to_string());
        self.job.compile.iter().for_each(|argv| row("compile", shell_quoted(argv)));
        row("command", shell_quoted(&self.job.argv));
        self.notes.iter().for_each(|note| row("note", note.clone()));
        table(&rows)
    }

    fn describe_box(&self, tmp: &TmpPlan, row: &mut impl FnMut(&str, String)) {
        let files = self.image.as_ref().map_or("the host's".into(), |it| format!("the image {it}"));
        row("files", format!("{files}, with a fresh /dev"));
        row("network", self.layout.network.to_string());
        let processes = match self.runtime {
            _ if self.layout.needs_host_pids => "the host's",
            RuntimeChoice::Bwrap => "the host's",
            RuntimeChoice::Auto => "the host's on bwrap, and its own on docker or podman",
            _ => "its own",
        };
        row("processes", processes.into());
        match tmp {
            TmpPlan::Host(reason) => row("tmp", format!("the host's, because {reason}")),
            TmpPlan::Private(shared) => {
                row("tmp", "private".into());
                for (name, entry) in shared {
                    if let Entry::Link(target) = entry {
                        row("link", format!("{TMP}/{} to {}", name.display(), target.display()));
                    }
                }
            }
        }
        self.layout.devices.iter().for_each(|node| row("device", node.display().to_string()));
        for mount in &self.layout.mounts {
            let mode = if mount.read_only { ", read-only" } else { "" };
            row("mount", format!("{} at {}{mode}", mount.source.display(), mount.target.display()));
        }
    }
}
