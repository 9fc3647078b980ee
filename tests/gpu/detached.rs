//! A detached session, stopped in a real kernel.

use serde_json::{Value, json};

use crate::support::Ready;
use crate::support::run::Run;
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("send_finds_a_wrong_value", send_finds_a_wrong_value),
    ("send_interrupts_an_endless_kernel", send_interrupts_an_endless_kernel),
    ("send_reports_a_gpu_fault", send_reports_a_gpu_fault),
];

/// A session, which is ended when this is dropped.
struct Session<'a>(&'a Workspace, String);

impl<'a> Session<'a> {
    fn start(workspace: &'a Workspace, source: &str) -> Self {
        let name = workspace.boxed(&format!("debug --detach {source}")).succeeds().stdout;
        Self(workspace, name.trim().into())
    }

    fn send(&self, rest: &str) -> Value {
        let ended = self.0.cudabox(&format!("send --json {} {rest}", self.1)).run();
        serde_json::from_str(&ended.stdout).expect(&ended.stderr)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.cudabox(&format!("stop {}", self.1)).run();
    }
}

fn send_finds_a_wrong_value(workspace: &Workspace) -> Ready {
    let session = Session::start(workspace, "matmul.cu");
    let stop = session.send("--timeout 100 'break matmul.cu:18 if row == 37 && column == 0' run");
    assert_eq!(
        (&stop["reason"], &stop["focus"]["block"]),
        (&json!("breakpoint"), &json!([37, 0, 0])),
        "{stop}"
    );
    assert_eq!(stop["frame"]["source"], "    product[row * SIZE + column] = sum;");
    assert_eq!(session.send("'print sum' 'print left[37 * 40]'")["output"], "$1 = 0\n$2 = 0\n");
    assert_eq!(session.send("delete continue")["exit_code"], 1);
    Ok(())
}

fn send_interrupts_an_endless_kernel(workspace: &Workspace) -> Ready {
    let session = Session::start(workspace, "endless.cu");
    assert_eq!(session.send("--timeout 15 run")["state"], "running");
    let stop = session.send("--interrupt 'print left % 2'");
    assert!(stop["output"].as_str().unwrap().ends_with("$1 = 1\n"), "{stop}");
    assert!(stop["frame"]["function"].as_str().unwrap().contains("count_down"), "{stop}");
    Ok(())
}

fn send_reports_a_gpu_fault(workspace: &Workspace) -> Ready {
    let stop = Session::start(workspace, "out_of_bounds.cu").send("run");
    assert_eq!(stop["signal"], "CUDA_EXCEPTION_14", "{stop}");
    Ok(())
}
