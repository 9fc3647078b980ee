//! What a debugging session on a GPU depends on: the driver's libraries, and the program's kernels.

use std::path::{Path, PathBuf};

use super::driver::{self, Driver};
use super::kernels::{self, Code};
use super::libraries::Environment;

pub struct Prerequisites {
    /// The first of the driver's libraries that is not there.
    pub missing: Option<&'static str>,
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
