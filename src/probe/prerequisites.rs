//! Looks for what GPU debugging needs: the driver's libraries, and GPU code in the program.

use std::path::{Path, PathBuf};

use super::driver::{self, Driver};
use super::kernels::{self, Code};
use super::libraries::Environment;

pub struct Prerequisites {
    /// The first required driver library that is missing.
    pub missing: Option<&'static str>,
    /// The program's path and its GPU code.
    pub program: Option<(PathBuf, Vec<Code>)>,
}

impl Prerequisites {
    pub fn probe(driver: &Driver, program: Option<&Path>, environment: &Environment) -> Self {
        let needed =
            [Some(driver::CUDA), driver.has_separate_debugger().then_some(driver::DEBUGGER)];
        Self {
            missing: (needed.into_iter().flatten())
                .find(|name| driver.library(name, environment).is_none()),
            program: program.map(|path| (path.to_owned(), kernels::of(path))),
        }
    }
}
