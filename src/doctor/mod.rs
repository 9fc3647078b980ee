//! The checks of `cudabox doctor`, and their report.

mod gpus;
mod kernel;
mod system;
mod trials;

use serde::Serialize;
use serde::ser::SerializeStruct;

pub use self::kernel::{KERNEL_VERB, launch_kernel};
use crate::config::{GpuId, Request};
use crate::error::{CONTINUATION, Error, Result};
use crate::launch::{Invocation, claim};
use crate::probe::devices;
use crate::probe::machine::Machine;
use crate::toolchain::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Something is wrong, but a box can still work.
    Warning,
    Failed,
    /// The check could not be run, because an earlier check failed.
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
    /// Runs all checks.
    pub fn of(invocation: Result<Invocation>) -> Self {
        let mut report = Self::default();
        let Some(invocation) = report.required("settings", invocation, |_| "valid".into()) else {
            return report;
        };
        let mut survey =
            invocation.survey_of(report.driver(Machine::probe(), &invocation.environment));
        let choice = claim::choose_now(&mut survey);
        let chosen = report.gpus(&survey.statuses(), choice);

        let (driver, capabilities) = (survey.machine.driver, chosen.capabilities());
        let debugger = invocation.debugger(&Target { driver, capabilities, is_for_image: false });
        let debugger = report.required("toolchain", debugger, |(it, _)| it.to_string());
        report.system();

        let gpu = chosen.statuses().first().and_then(|status| status.gpu.uuid.as_ref());
        let gpu = gpu.map(|uuid| Request::Named(vec![GpuId::Uuid(uuid.0.clone())]));
        let gpu = gpu.or(devices::is_jetson().then_some(Request::Unstated));
        report.trials(&invocation, debugger.as_ref().map(|(it, _)| &*it.tool.path), gpu);
        report
    }

    fn add(&mut self, name: impl Into<String>, status: Status, problem: Error) {
        let Error { message: detail, causes, hints: remedies, .. } = problem;
        self.0.push(Check { name: name.into(), status, detail, causes, remedies });
    }

    fn ok(&mut self, name: impl Into<String>, detail: impl Into<String>) {
        self.add(name, Status::Ok, Error::new(detail));
    }

    /// Records a check whose failure is only a warning.
    fn optional(&mut self, name: impl Into<String>, outcome: Result<String>) {
        match outcome {
            Ok(detail) => self.ok(name, detail),
            Err(error) => self.add(name, Status::Warning, error),
        }
    }

    /// Records a check that must pass. Returns the check's value if it passed.
    fn required<T>(
        &mut self,
        name: &str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let value = outcome.map_err(|error| self.add(name, Status::Failed, error)).ok()?;
        self.ok(name, describe(&value));
        Some(value)
    }

    pub fn has_passed(&self) -> bool {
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
        let verdict = if self.has_passed() { "works" } else { "would not work" };
        lines.extend([String::new(), format!("Debugging a kernel {verdict} here.")]);
        lines
    }
}

impl Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut report = serializer.serialize_struct("Report", 2)?;
        report.serialize_field("ok", &self.has_passed())?;
        report.serialize_field("checks", &self.0)?;
        report.end()
    }
}
