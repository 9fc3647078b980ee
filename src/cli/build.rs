//! `cudabox build`: an image that holds the pinned toolchain.

use crate::cli;
use crate::config;
use crate::config::{Settings, ToolchainChoice};
use crate::error::Result;
use crate::images;
use crate::launch::GpuSurvey;
use crate::probe::machine::Machine;
use crate::probe::user;
use crate::toolchain::{self, Target};
use crate::ui::{self, Ui};

pub fn main(arguments: &cli::Build) -> Result<()> {
    let ui = Ui::Normal;
    let flags = Settings { runtime: arguments.runtime, ..Settings::default() };
    let settings = config::load(&user::working_directory()?, ui)?.then(flags);
    let series = arguments.toolchain.or(match settings.toolchain {
        Some(ToolchainChoice::Pinned(series)) => Some(series),
        _ => None,
    });
    // One that is named may be meant for another machine.
    let mut target = Target { is_for_image: true, ..Target::default() };
    if series.is_none() {
        let survey = GpuSurvey::new(Machine::probe()?, &settings).after_other_sessions();
        target.capabilities = survey.try_to_choose().unwrap_or_default().capabilities();
        target.driver = survey.machine.driver;
    }
    let pinned = toolchain::pinned(series, &target, ui)?;
    let (engine, image) = images::with_toolchain(&arguments.base, &pinned, &settings, ui)?;
    arguments.tag.iter().try_for_each(|tag| engine.tag(&image, tag))?;
    ui::report([image.name])
}
