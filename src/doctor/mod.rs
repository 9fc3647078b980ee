//! The checks of `cudabox doctor`, and the report that they add up to.

mod gpus;
mod kernel;
mod system;
mod trials;

use serde::Serialize;
use serde::ser::SerializeStruct;

pub use self::kernel::launch_kernel;
use crate::error::{CONTINUATION, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Something is amiss that does not stop a box.
    Warning,
    Failed,
    /// An earlier failure stands in its way.
    Skipped,
}

#[derive(Debug, Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    causes: Vec<String>,
    remedies: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Report(Vec<Check>);

impl Report {
    fn add(&mut self, name: impl Into<String>, status: Status, finding: Error) {
        let Error { message: detail, causes, hints: remedies, .. } = finding;
        self.0.push(Check { name: name.into(), status, detail, causes, remedies });
    }

    fn ok(&mut self, name: impl Into<String>, detail: impl Into<String>) {
        self.add(name, Status::Ok, Error::new(detail));
    }

    /// Records something that debugging can do without.
    fn prefer(&mut self, name: impl Into<String>, outcome: Result<String>) {
        match outcome {
            Ok(detail) => self.ok(name, detail),
            Err(error) => self.add(name, Status::Warning, error),
        }
    }

    /// Records something that debugging needs, and hands it on.
    pub fn require<T>(
        &mut self,
        name: &str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let value = outcome.map_err(|error| self.add(name, Status::Failed, error)).ok()?;
        self.ok(name, describe(&value));
        Some(value)
    }

    pub fn is_sound(&self) -> bool {
        self.0.iter().all(|check| matches!(check.status, Status::Ok | Status::Warning))
    }

    pub fn lines(&self) -> Vec<String> {
        let width = self.0.iter().map(|check| check.name.len()).max().unwrap_or(0);
        let mut lines = Vec::new();
        for Check { name, status, detail, causes, remedies } in &self.0 {
            let status = format!("{status:?}").to_lowercase();
            lines.push(format!("{status:7}  {name:width$}  {detail}"));
            let hints = remedies.iter().map(|remedy| match remedy.starts_with(CONTINUATION) {
                true => remedy.clone(),
                false => format!("hint: {remedy}"),
            });
            let more = causes.iter().cloned().chain(hints);
            lines.extend(more.map(|line| format!("{:7}  {:width$}  {line}", "", "")));
        }
        let verdict = if self.is_sound() { "works" } else { "would not work" };
        lines.extend([String::new(), format!("Debugging a kernel {verdict} here.")]);
        lines
    }
}

impl Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut report = serializer.serialize_struct("Report", 2)?;
        report.serialize_field("ok", &self.is_sound())?;
        report.serialize_field("checks", &self.0)?;
        report.end()
    }
}
