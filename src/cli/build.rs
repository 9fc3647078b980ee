//! `cudabox build`: builds an image with a pinned toolchain (the CUDA tools that cudabox
//! downloads).

use clap::Args;

use crate::config::{Files, Reference, RuntimeChoice, Series, Settings, ToolchainChoice};
use crate::error::Result;
use crate::images;
use crate::launch::GpuSurvey;
use crate::probe::machine::Machine;
use crate::toolchain::{self, Target};
use crate::ui::{self, Ui};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The image to start from, which needs glibc 2.28 or later
    #[arg(long, value_name = "IMAGE", default_value = "debian:12-slim")]
    base: Reference,
    /// Which pinned toolchain [default: the one that suits this machine]
    #[arg(long, value_enum)]
    toolchain: Option<Series>,
    /// Give the image this name too
    #[arg(long, value_name = "T")]
    tag: Option<Reference>,
    /// Which engine builds it [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    runtime: Option<RuntimeChoice>,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<()> {
    let ui = Ui::Normal;
    let flags = Settings { runtime: arguments.runtime, ..Settings::default() };
    let settings = files.settings.then(flags);
    let series = arguments.toolchain.or(match settings.toolchain {
        Some(ToolchainChoice::Pinned(series)) => Some(series),
        _ => None,
    });
    // If the user names a CUDA series, the image may be meant for another machine. So that series
    // is not checked against this machine's driver and GPUs.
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
