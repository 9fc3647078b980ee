//! `run --dump` and `core`. The dump was recorded from an example on a real GPU.

use std::fs;

use serde_json::{Value, json};

use crate::gpus::states;
use crate::lab::user::User;
use crate::lab::{CUDABOX, SAMPLES};
use crate::streams::RunningBox;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::support::terminal::{PROMPT, Terminal};
use crate::{snapshot, tests};

tests! {
    EVERYWHERE: [a_fault_is_saved_summed_up_and_reopened],
    ONCE: [
        a_dump_opens_with_no_driver,
        a_truncated_or_foreign_file_is_refused,
        a_failure_without_a_dump_is_said_to_be_one,
        a_full_dump_needs_room,
        a_dump_goes_where_the_user_says_or_is_refused,
        another_sessions_dump_is_not_reported,
        a_dump_is_read_after_cudabox_has_been_replaced,
    ],
}

pub fn recorded() -> Vec<u8> {
    fs::read(format!("{SAMPLES}/out_of_bounds.nvcudmp")).unwrap()
}

fn bad_line() -> usize {
    let source = fs::read_to_string(format!("{SAMPLES}/out_of_bounds.cu")).unwrap();
    source.lines().position(|line| line.contains("shifted[to] =")).unwrap() + 1
}

/// The script stands in for the driver, which writes where that variable says.
fn a_fault_is_saved_summed_up_and_reopened(user: User) {
    user.boxed("core").run().exits(125).says("no dump is among your kept files");
    user.file("recorded", recorded());
    let script = "test $CUDA_ENABLE_COREDUMP_ON_EXCEPTION = 1 && cp recorded $CUDA_COREDUMP_FILE; kill -ABRT $$";
    let ended = user.script("--dump", script).run().exits(134).says("illegal memory access");
    let ended =
        ended.says(&format!("shift_left, at /src/examples/out_of_bounds.cu:{}", bad_line()));
    let ended = ended.says("one or more of (0,0,0) to (31,0,0), in block (0,0,0)");
    let command = ended.stderr.split_once("to look further: ").unwrap().1.trim();
    user.shell(&format!("{command} --batch --ex 'print to'")).succeeds().prints("$1 = 4294967295");

    let mut terminal = Terminal::start(&mut user.boxed("core"));
    terminal.shows("shift_left").shows(PROMPT);
    assert_eq!(states(&user)[1], "free");
    terminal.enter("quit").ends_with(Some(0));
}

fn a_dump_opens_with_no_driver(user: User) {
    let dump = user.file(user.in_tmp("it's a \"dump\"\n"), recorded());
    let ended = user.cudabox("core --json").arg(&dump).env_remove("LD_LIBRARY_PATH").succeeds();
    let expected = json!({
        "dump": dump,
        "exception": "Warp Illegal Address",
        "kernel": "shift_left",
        "file": "/src/examples/out_of_bounds.cu",
        "line": bad_line(),
        "block": [0, 0, 0],
        "thread": null,
    });
    let mut summary: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!(summary["findings"][0]["thread_range"], json!([[0, 0, 0], [31, 0, 0]]));
    summary.as_object_mut().unwrap().retain(|key, _| key != "findings" && key != "notes");
    assert_eq!(summary, expected);
}

fn a_truncated_or_foreign_file_is_refused(user: User) {
    let whole = recorded();
    let mut of_a_process = whole.clone();
    of_a_process[18] = 62;
    for (content, why) in [
        (&whole[..whole.len() / 2], "it is truncated"),
        (&whole[..whole.len() - 1], "it is truncated"),
        (&of_a_process, "not of a GPU"),
        (&fs::read("/bin/true").unwrap(), "not a GPU core dump"),
        (b"", "not a GPU core dump"),
    ] {
        user.file("dump", content);
        user.cudabox("core dump").run().exits(125).says(why);
    }
    let mut blanked = whole.clone();
    blanked[64..whole.len() / 2].fill(0);
    user.file("dump", blanked);
    user.cudabox("core --json dump").run().exits(125).says("make or copy it again");
    user.cudabox("core dump").run().exits(134).says("which a damaged dump can cause");
    user.cudabox("core missing").run().exits(125).says("No such file");
    user.cudabox("core .").run().exits(125).says("not a regular file");
}

fn a_failure_without_a_dump_is_said_to_be_one(user: User) {
    user.boxed("run --dump false").run().exits(1).says("left no GPU dump").says("cudabox why");
    user.boxed("run --dump true").succeeds().never_shows("dump");
}

fn a_full_dump_needs_room(mut user: User) {
    user.changes.push(Change::Empty("/var/tmp".into(), 1 << 20));
    snapshot("no_room_for_dump", &user, &user.boxed("run --dump=full true").run());

    user.nvml_answers("1.memory=1100 1100");
    user.file("recorded", recorded());
    let script = "test -z $CUDA_COREDUMP_GENERATION_FLAGS && cp recorded $CUDA_COREDUMP_FILE";
    let mut full = user.script("--dump=full --env CUDA_COREDUMP_FILE=big-dump", script);
    full.env("CUDA_COREDUMP_GENERATION_FLAGS", "skip_global_memory");
    full.succeeds().says("shift_left, at").says("big-dump");
}

fn a_dump_goes_where_the_user_says_or_is_refused(user: User) {
    user.file("recorded", recorded());
    let options = "--dump --env CUDA_COREDUMP_FILE=disk/gpu-%p.nvcudmp \
                   --env CUDA_COREDUMP_GENERATION_FLAGS=skip_abort";
    let script = "echo $CUDA_COREDUMP_GENERATION_FLAGS; cp recorded $(echo $CUDA_COREDUMP_FILE | sed s/%p/2/)";
    user.script(options, script).run().exits(125).says("cannot write a dump in");
    user.directory("disk");
    user.script(options, script).succeeds().prints("skip_abort").says("disk/gpu-2.nvcudmp");
}

fn another_sessions_dump_is_not_reported(user: User) {
    user.file("recorded", recorded());
    let options = "--dump --env CUDA_COREDUMP_FILE=gpu.nvcudmp";
    let innocent = RunningBox::start(&user, options, "exit 1");
    user.script(options, "cp recorded $CUDA_COREDUMP_FILE").succeeds().says("shift_left, at");
    innocent.release().exits(1).says("left no GPU dump").never_shows("shift_left");
    assert!(user.home.join("gpu.nvcudmp").exists());
}

fn a_dump_is_read_after_cudabox_has_been_replaced(user: User) {
    user.file("recorded", recorded());
    let upgrade = format!("cp {CUDABOX} new && mv new cudabox");
    user.shell(&upgrade).succeeds();
    let mut command = user.command("./cudabox");
    command.args([
        "run",
        "--dump",
        "sh",
        "-c",
        &format!("{upgrade}; cp recorded $CUDA_COREDUMP_FILE"),
    ]);
    command.succeeds().says("shift_left, at");
}
