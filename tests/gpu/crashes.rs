//! From a fault to its source line.

use serde_json::Value;

use crate::support::Ready;
use crate::support::run::Run;
use crate::{Test, Workspace};

const SOURCE: &str = include_str!("../../examples/out_of_bounds.cu");

pub const TESTS: &[Test] = &[
    ("check_finds_the_bad_write", check_finds_the_bad_write),
    ("a_dump_names_the_bad_write", a_dump_names_the_bad_write),
];

fn bad_write() -> String {
    let line = SOURCE.lines().position(|line| line.contains("shifted[to]"));
    format!("out_of_bounds.cu:{}", line.unwrap() + 1)
}

fn check_finds_the_bad_write(workspace: &Workspace) -> Ready {
    let ended = workspace.boxed("check out_of_bounds.cu").run();
    assert_ne!(ended.says("Invalid __global__ write").says(&bad_write()).status, Some(0));

    let fixed = SOURCE.replace("shifted[to]", "if (from > 0) shifted[to]");
    std::fs::write(workspace.directory.path().join("fixed.cu"), fixed).unwrap();
    workspace.boxed("check fixed.cu").succeeds().says("0 errors");
    Ok(())
}

fn a_dump_names_the_bad_write(workspace: &Workspace) -> Ready {
    workspace.build("out_of_bounds")?;
    let ended = workspace.boxed("run --dump ./out_of_bounds").run();
    let ended = ended.says("shift_left, at").says(&bad_write()).says("cudabox core");
    assert_ne!(ended.status, Some(0));

    let fault: Value =
        serde_json::from_str(&workspace.boxed("core --json").succeeds().stdout).unwrap();
    workspace.boxed("core --batch --ex 'print to'").succeeds().prints("$1 = 4294967295");
    let dump = std::path::Path::new(fault["dump"].as_str().unwrap());
    assert!(dump.metadata().unwrap().len() < 10 << 20);
    std::fs::remove_dir_all(dump.parent().unwrap()).unwrap();
    Ok(())
}
