//! `doctor` and the preflight, on a real driver.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::namespace::{Change, run_as};
use crate::support::run::Run;
use crate::support::{Ready, needs_root};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("doctor_stops_in_a_kernel", doctor_stops_in_a_kernel),
    ("doctor_names_a_hidden_back_end", doctor_names_a_hidden_back_end),
];

fn doctor_stops_in_a_kernel(workspace: &Workspace) -> Ready {
    workspace.boxed("doctor --quiet").succeeds().prints("cuda-gdb stopped in a real kernel");
    Ok(())
}

fn doctor_names_a_hidden_back_end(workspace: &Workspace) -> Ready {
    needs_root("to hide a file")?;
    // Hides each copy that the loader finds, until there is none.
    let mut changes = Vec::new();
    for _ in 0..5 {
        let mut doctor = workspace.boxed("doctor --json");
        run_as(&mut doctor, changes.clone(), None);
        let ended = doctor.run();
        let report: Value = serde_json::from_str(&ended.stdout).unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == "libcudadebugger").unwrap();
        if check["status"] == "failed" {
            ended.exits(125).prints("the driver's libcudadebugger.so.1 is missing");
            return Ok(());
        }
        let path = PathBuf::from(check["detail"].as_str().unwrap());
        changes.push(Change::Bind("/dev/null".into(), path));
    }
    panic!("it is still found with these hidden: {changes:?}");
}
