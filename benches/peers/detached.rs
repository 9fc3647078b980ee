//! What a detached session costs.

use std::fs;
use std::time::Duration;

use crate::lab::user::{User, entries};
use crate::launches::Measure;
use crate::support::Ready;
use crate::support::run::Run;
use crate::table::{amount, timed};

pub const MEASURES: [(&str, Measure); 1] = [("a detached session", detached_session)];

const GIGABYTE: &str = "yes $(printf %0999d 0) | head -c 1000000000";

fn detached_session(user: &User) -> Ready {
    user.compile("app", "int x = 1;\nint main(void) { return x; }", &[]);
    user.boxed("debug --detach --name mm --break main ./app").succeeds();
    let [seconds] = timed(201, [user.cudabox("send mm 'print x'")]);
    amount("`send 'print x'`, from start to exit", seconds * 1000.0, "ms", 30.0);

    let names = ["cudabox", "init", "cuda-gdb"];
    let total = |field: &str, names: &[&str]| -> f64 {
        let pids = names.iter().flat_map(|name| user.pids_named(name));
        let read = |pid| fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let value = |status: String| {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            line.split_whitespace().next().unwrap().parse::<f64>().unwrap()
        };
        pids.map(read).map(value).sum()
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = total("voluntary_ctxt_switches:", &names);
    std::thread::sleep(Duration::from_secs(5));
    let wake_ups = total("voluntary_ctxt_switches:", &names) - before;
    amount("its wake-ups in 5 idle seconds", wake_ups, "", 0.0);

    user.cudabox("send mm delete kill 'file /bin/sh' --timeout 100")
        .arg(format!("run -c '{GIGABYTE}'"))
        .succeeds();
    amount(
        "peak memory of its server and worker after 1 GB of output",
        total("VmHWM:", &names[..1]) / 1024.0,
        "MiB",
        32.0,
    );
    let files = entries(user.store().join("detached")).into_iter().flat_map(entries);
    let bytes: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
    amount("its log on disk", bytes as f64 / f64::from(1 << 20), "MiB", 17.0);
    user.cudabox("stop mm").succeeds();
    Ok(())
}
