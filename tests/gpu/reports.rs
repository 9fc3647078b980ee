//! `why`, `check` and `stacks`, on the programs with planted bugs.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::Ready;
use crate::support::bugs::{Bug, marked_line};
use crate::support::run::{Ended, Run};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("stacks_finds_the_rank_that_the_others_wait_for", stacks_finds_the_stuck_rank),
    ("ctrl_c_in_why_finds_the_rank_that_the_others_wait_for", why_finds_the_stuck_rank),
    ("ctrl_c_in_why_lets_a_busy_job_save_its_work", a_busy_job_saves_its_work),
    ("a_stuck_job_goes_on_after_stacks", a_stuck_job_goes_on_after_stacks),
    ("a_job_goes_on_after_stacks", a_job_goes_on_after_stacks),
];

pub fn finds(bug: &Bug, workspace: &Workspace) -> Ready {
    match bug.command.split_once("./") {
        Some((_, program)) => workspace.build_with(program, "-g -lineinfo")?,
        None => needs_modules_of(workspace, bug.command)?,
    }
    let (verb, rest) = bug.command.split_once(' ').unwrap();
    let ended = workspace.boxed(&format!("{verb} --report report.json {rest}")).run();
    let text = fs::read(workspace.directory.path().join("report.json"));
    let report: Value = serde_json::from_slice(&text.expect(&ended.stderr)).unwrap();
    remove_dumps(&report);
    bug.check(&report, workspace.directory.path());
    assert_eq!(ended.status == Some(0), bug.kind.is_none(), "{}", ended.stderr);
    Ok(())
}

pub fn needs_modules_of(workspace: &Workspace, command: &str) -> Ready {
    let Some(script) = command.split(' ').find(|word| word.ends_with(".py")) else { return Ok(()) };
    let text = fs::read_to_string(workspace.directory.path().join(script)).unwrap() + command;
    let modules = ["cupy", "jax", "numba", "pytest", "torch", "triton"];
    modules.into_iter().filter(|module| text.contains(module)).try_for_each(|module| {
        let find = format!("import importlib.util as it; exit(not it.find_spec('{module}'))");
        let ended = workspace.command("python3").args(["-c", &find]).run();
        (ended.status == Some(0)).then_some(()).ok_or(format!("needs Python's {module}"))
    })
}

fn remove_dumps(report: &Value) {
    let dumps = report["findings"].as_array().unwrap().iter().filter_map(|it| it["dump"].as_str());
    dumps.for_each(|dump| drop(fs::remove_dir_all(Path::new(dump).parent().unwrap())));
}

/// Returns once rank 2 is in its kernel.
fn start_stuck_job(workspace: &Workspace, verb: &str) -> Result<Child, String> {
    let command = format!("{verb} torchrun --standalone --nproc-per-node 4 ranks_hang.py");
    needs_modules_of(workspace, &command)?;
    let mut job = workspace.boxed(&command).start();
    let mut output = std::io::BufReader::new(job.stdout.as_mut().unwrap());
    assert!(std::io::BufRead::lines(&mut output).any(|line| line.unwrap().contains("ready")));
    std::thread::sleep(std::time::Duration::from_secs(2));
    Ok(job)
}

/// What a report must say of `ranks_hang.py`.
fn positions(workspace: &Workspace) -> [String; 2] {
    let line = |mark| marked_line(workspace.directory.path(), "ranks_hang.py", mark);
    [
        format!("rank 2 is in kernel take, at ranks_hang.py:{}", line("GPU line")),
        format!("ranks 0, 1 and 3 wait at ranks_hang.py:{}", line("waiting line")),
    ]
}

fn stacks_finds_the_stuck_rank(workspace: &Workspace) -> Ready {
    let name = format!("job-{}", fastrand::u32(..));
    let job = start_stuck_job(workspace, &format!("run --name {name}"))?;
    let reports = [(); 2].map(|()| workspace.cudabox(&format!("stacks {name}")).run());
    workspace.cudabox(&format!("stop {name}")).succeeds();
    Ended::of(job);
    let [stuck, waiting] = positions(workspace);
    reports.into_iter().for_each(|ended| drop(ended.exits(0).prints(&stuck).prints(&waiting)));
    Ok(())
}

fn why_finds_the_stuck_rank(workspace: &Workspace) -> Ready {
    let job = start_stuck_job(workspace, "why --report report.json")?;
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    let [stuck, waiting] = positions(workspace);
    let launch = marked_line(workspace.directory.path(), "ranks_hang.py", "host line");
    let ended = Ended::of(job).exits(130).says(&stuck).says(&waiting);
    ended.says(&format!("launched from  ranks_hang.py:{launch}"));
    let report = fs::read(workspace.directory.path().join("report.json")).unwrap();
    remove_dumps(&serde_json::from_slice(&report).unwrap());
    Ok(())
}

fn a_busy_job_saves_its_work(workspace: &Workspace) -> Ready {
    needs_modules_of(workspace, "checkpoint.py")?;
    let mut job = workspace.boxed("why checkpoint.py").start();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    Ended::of(job).exits(130).prints("saved 1.0").says("checkpoint.py:");
    Ok(())
}

fn a_job_goes_on_after_stacks(workspace: &Workspace) -> Ready {
    workspace.build("launch_loop")?;
    let name = format!("job-{}", fastrand::u32(..));
    let mut job = workspace.boxed(&format!("run --name {name} ./launch_loop stop")).start();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let ended = workspace.cudabox(&format!("stacks {name}")).run();
    fs::write(workspace.directory.path().join("stop"), "").unwrap();
    Ended::of(job).exits(0).prints("correct");
    ended.exits(0).prints("launch_loop.cu:").never_shows("are not known");
    Ok(())
}

fn a_stuck_job_goes_on_after_stacks(workspace: &Workspace) -> Ready {
    workspace.build("released")?;
    let name = format!("job-{}", fastrand::u32(..));
    let mut job = workspace.boxed(&format!("run --name {name} ./released")).start();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let reports = [(); 2].map(|()| workspace.cudabox(&format!("stacks {name}")).run());
    drop(job.stdin.take());
    Ended::of(job).exits(0).prints("correct");
    reports.into_iter().for_each(|it| drop(it.exits(0).prints("is in kernel wait_for")));
    Ok(())
}
