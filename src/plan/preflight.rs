//! Checks for the problems that would make a debugging session fail with no explanation.

use std::collections::BTreeSet;
use std::path::Path;

use crate::error::{Error, Result};
use crate::probe::driver::{self, Driver};
use crate::probe::gpu::{Capability, Gpu, Release};
use crate::probe::kernels::{Code, Form};
use crate::probe::machine::NO_GPU_HINT;
use crate::probe::prerequisites::Prerequisites;
use crate::text::listed;

/// Fails if debugging cannot work. Returns a note for each thing that will work only in part.
pub fn preflight(
    driver: &Driver,
    prerequisites: &Prerequisites,
    cards: &[Capability],
) -> Result<Vec<String>> {
    if cards.iter().any(|card| card.is_maxwell()) && driver.cuda >= Release(13, 0) {
        return Err(Error::new(format!(
            "driver {} cannot stop in a kernel on a Maxwell card",
            driver.version
        ))
        .cause("that needs the driver's old debugger, which was removed in CUDA 13")
        .hint("install driver 575 or older, or use `cudabox check`, which needs no debugger")
        .hint(NO_GPU_HINT));
    }
    let mut notes = Vec::new();
    match prerequisites.missing {
        Some(driver::DEBUGGER) => {
            return Err(driver.lacks(driver::DEBUGGER).hint(NO_GPU_HINT));
        }
        // CUDA also reports a missing library, but wrongly gives the driver's version as the cause.
        Some(name) => notes.push(format!("the driver's {name} is missing: CUDA will not start")),
        None => {}
    }
    let Some((path, code)) = prerequisites.program.as_ref().filter(|(_, code)| !code.is_empty())
    else {
        return Ok(notes);
    };
    let runs_on = |card| code.iter().filter(move |code| code.runs_on(card, driver.cuda));
    if let Some(&card) = cards.iter().find(|&&card| runs_on(card).next().is_none()) {
        return Err(no_code(driver, path, code, card));
    }
    if cards.iter().any(|&card| runs_on(card).all(|code| !code.debuggable)) {
        let name = crate::sys::fs::file_name(path);
        notes.push(format!("{name} has no device debug information: rebuild it with -g -G"));
    }
    Ok(notes)
}

/// Before driver 570, CUDA shows a process only one MIG instance, and then no other GPU.
pub fn check_instances(driver: &Driver, gpus: &[&Gpu]) -> Result<()> {
    if gpus.len() > 1 && gpus.iter().any(|gpu| gpu.mig.is_some()) && driver.cuda < Release(12, 8) {
        return Err(Error::new(format!(
            "with driver {}, a program that has a MIG instance sees no other GPU",
            driver.version
        ))
        .hint("ask for one GPU with --gpu-count 1, or install driver 570 or later"));
    }
    Ok(())
}

fn no_code(driver: &Driver, path: &Path, code: &[Code], card: Capability) -> Error {
    let describe = |code: &Code| match code.form {
        Form::Machine => format!("machine code for {}", code.target),
        Form::Ptx(release) if release > driver.cuda => {
            format!("PTX that is too new for driver {}", driver.version)
        }
        Form::Ptx(_) => format!("PTX for {}", code.target),
    };
    let held = BTreeSet::from_iter(code.iter().map(describe));
    Error::new(format!("{} has no code for compute capability {card}", path.display()))
        .cause(format!("it contains {}", listed(held)))
        .hint(format!("rebuild it with -g -G -arch=sm_{}{}", card.0, card.1))
        .hint("or choose another card with --gpu")
}
