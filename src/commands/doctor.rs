//! `cudabox doctor`: whether debugging would work here, and what to do if not.

use std::env;

use super::claim;
use super::launch::Launch;
use super::survey::Survey;
use crate::cli;
use crate::doctor::Report;
use crate::error::{Error, Kind, Result};
use crate::host::machine::Machine;
use crate::toolchain::{self, Target};
use crate::ui;

pub fn main(arguments: &cli::Doctor) -> Result<u8> {
    let mut report = Report::default();
    let launch = Launch::begin(&arguments.options);
    if let Some(launch) = report.require("settings", launch, |_| "valid".into()) {
        examine(&mut report, &launch, arguments);
    }
    if arguments.json {
        ui::report_json(&report)?;
    } else {
        ui::report(report.lines())?;
    }
    Ok(if report.is_sound() { 0 } else { Kind::Failed as u8 })
}

fn examine(report: &mut Report, launch: &Launch, arguments: &cli::Doctor) {
    let (settings, ui) = (&launch.settings, arguments.options.ui());
    let mut survey = Survey::new(report.driver(Machine::probe(), &launch.environment), settings);
    let choice = claim::choose_now(&mut survey);
    let chosen = report.gpus(&survey.verdicts(), choice);

    let target = Target {
        driver: survey.machine.driver,
        capabilities: chosen.capabilities(),
        is_for_image: false,
    };
    let provide = || {
        let choice = settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, &target, ui)?;
        Ok::<_, Error>((debugger.provide(settings.mirror.as_ref(), ui)?, debugger))
    };
    let debugger = report.require("toolchain", provide(), |(_, debugger)| debugger.to_string());
    report.system();

    // The trial runs with the very options that `doctor` was given.
    let words = env::args_os().skip_while(|word| word != "doctor").skip(1);
    let options: Vec<_> = words.filter(|word| word != "--json").collect();
    let has_gpu = !chosen.verdicts().is_empty();
    report.trials(debugger.as_ref().map(|(_, it)| &*it.tool.path), has_gpu.then_some(&options));
}
