//! `cudabox doctor`: whether debugging would work here, and what to do if not.

use crate::cli;
use crate::doctor::Report;
use crate::error::{Error, Kind, Result};
use crate::launch::{GpuSurvey, Launch, claim};
use crate::probe::machine::Machine;
use crate::toolchain::Target;
use crate::ui;

pub fn main(arguments: &cli::Doctor) -> Result<u8> {
    if arguments.options.dry_run {
        return Err(Error::new("doctor has no dry run: it opens real boxes")
            .hint("`cudabox run --dry-run` prints a plan"));
    }
    let mut report = Report::default();
    let launch = Launch::begin(&arguments.options);
    if let Some(launch) = report.require("settings", launch, |_| "valid".into()) {
        examine(&mut report, &launch);
    }
    if arguments.json {
        ui::report_json(&report)?;
    } else {
        ui::report(report.lines())?;
    }
    Ok(if report.is_sound() { 0 } else { Kind::Failed as u8 })
}

fn examine(report: &mut Report, launch: &Launch) {
    let settings = &launch.settings;
    let mut survey = GpuSurvey::new(report.driver(Machine::probe(), &launch.environment), settings);
    let choice = claim::choose_now(&mut survey);
    let chosen = report.gpus(&survey.statuses(), choice);

    let target = Target {
        driver: survey.machine.driver,
        capabilities: chosen.capabilities(),
        is_for_image: false,
    };
    let debugger = report.require("toolchain", launch.debugger(&target), |(it, _)| it.to_string());
    report.system();

    let gpu = chosen.statuses().first().and_then(|verdict| verdict.gpu.uuid.as_ref());
    report.trials(debugger.as_ref().map(|(it, _)| &*it.tool.path), gpu, settings);
}
