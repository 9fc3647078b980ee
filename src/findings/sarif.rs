//! Renders a report as SARIF 2.1.0, which CI services show beside the source.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use url::Url;

use super::{Finding, Frame, Kind, Report};

/// The name by which a relative location refers to the working directory.
const ROOT: &str = "SRCROOT";

impl Report {
    /// Paths under `cwd` are relative to it, so that a CI service can find them in its repository.
    pub fn sarif(&self, cwd: &Path) -> Value {
        let root = Url::from_directory_path(cwd).ok();
        let kinds = self.findings.iter().filter_map(|it| json!(it.kind).as_str().map(String::from));
        let rules = BTreeSet::from_iter(kinds).into_iter().map(|id| json!({"id": id}));
        let notes =
            self.notes.iter().map(|note| json!({"level": "note", "message": message(note)}));
        let results = self.findings.iter().map(|finding| result(finding, root.as_ref()));
        let mut run = json!({
            "tool": {"driver": {
                "name": "cudabox",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(rules),
            }},
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": Vec::from_iter(notes),
            }],
            "results": Vec::from_iter(results),
        });
        if let Some(root) = root {
            run["originalUriBaseIds"] = json!({ROOT: {"uri": uri(&root)}});
        }
        json!({"version": "2.1.0", "runs": [run]})
    }
}

fn result(finding: &Finding, root: Option<&Url>) -> Value {
    let stacks = [("GPU", &finding.device_frames), ("host", &finding.host_frames)];
    let stacks =
        stacks.into_iter().filter(|(_, frames)| !frames.is_empty()).map(|(name, frames)| {
            let frames = frames.iter().map(|frame| json!({"location": location(frame, root)}));
            json!({"message": message(name), "frames": Vec::from_iter(frames)})
        });
    // If the kernel is a library's, the user's line is the one that launched it.
    let related = finding.related.iter().flat_map(|it| &it.frames);
    let frames = finding.device_frames.iter().chain(&finding.host_frames).chain(related);
    let frames: Vec<_> = frames.cloned().collect();
    let kernel = finding.kernel.as_ref().filter(|it| !finding.message.contains(*it));
    let kernel = kernel.map(|name| format!(" (kernel {name})")).unwrap_or_default();
    json!({
        "ruleId": finding.kind,
        "level": if finding.kind == Kind::Running { "note" } else { "error" },
        "message": message(&format!("{}{kernel}", finding.message)),
        "locations": Vec::from_iter(Frame::main(&frames).map(|frame| location(frame, root))),
        "stacks": Vec::from_iter(stacks),
        "occurrenceCount": finding.count.max(1),
        "properties": {"kernel": finding.kernel, "ranks": finding.ranks},
    })
}

fn location(frame: &Frame, root: Option<&Url>) -> Value {
    let mut location = json!({});
    if let Some(function) = &frame.function {
        location["logicalLocations"] = json!([{"fullyQualifiedName": function}]);
    }
    let url = frame.file.as_ref().and_then(|file| Url::from_file_path(file).ok());
    if let Some((url, line)) = url.zip(frame.line) {
        let url = uri(&url);
        let artifact = match root.and_then(|root| url.strip_prefix(&uri(root))) {
            Some(relative) => json!({"uri": relative, "uriBaseId": ROOT}),
            None => json!({"uri": url}),
        };
        location["physicalLocation"] =
            json!({"artifactLocation": artifact, "region": {"startLine": line}});
    }
    location
}

/// A web URL may have these characters in its path, but a URI may not.
fn uri(url: &Url) -> String {
    let escape = |text: String, it: char| text.replace(it, &format!("%{:X}", it as u8));
    ['[', ']', '^', '|'].into_iter().fold(url.to_string(), escape)
}

/// In SARIF's messages, braces mark placeholders and brackets mark links.
fn message(text: &str) -> Value {
    let text = text.replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]");
    json!({"text": text})
}
