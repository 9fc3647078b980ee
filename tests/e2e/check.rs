//! `check`, with a stand-in sanitizer that replays what the real one has written.

use std::fs;
use std::process::Command;

use crate::lab::engines::installed;
use crate::lab::user::User;
use crate::recordings::{Recording, read_json, recorded_bugs};
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::toolchain::fake_toolkit;
use crate::{snapshot, tests};

tests! {
    ONCE: [
        each_recorded_bug_is_one_finding,
        each_rank_has_a_sanitizer_of_its_own,
        every_tool_that_is_asked_for_runs,
        a_clean_result_says_what_it_has_not_covered,
        damaged_results_are_never_a_pass,
        the_sanitizers_own_options_are_passed_or_refused,
        the_real_sanitizer_fails_a_program_that_it_cannot_check,
    ],
}

/// Notes its options and variables, and then writes the files of `$RECORDED`.
const SANITIZER: &str = r#"#!/bin/sh
echo "$* [$PYTORCH_CUDA_ALLOC_CONF]" >>$HOME/runs
while [ $# != 0 ]; do
    case $1 in
        --save) cp $RECORDED/${OMPI_COMM_WORLD_RANK:-all}.xml $2 2>/dev/null ;;
        --log-file) cp $RECORDED/${OMPI_COMM_WORLD_RANK:-all}.log $2 ;;
    esac
    shift
done
exit ${STATUS:-0}"#;

/// A toolkit whose sanitizer finds nothing if `$RECORDED` is `clean`.
pub fn replaying_toolkit(user: &User) -> String {
    let toolkit = fake_toolkit(user, "cuda", "13.0");
    user.executable("cuda/bin/compute-sanitizer", SANITIZER);
    user.file("clean/all.log", "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n");
    toolkit
}

fn check(user: &User, arguments: &str, recorded: impl AsRef<std::ffi::OsStr>) -> Command {
    let toolkit = replaying_toolkit(user);
    let mut command = user.boxed(&format!("check --quiet --toolchain {toolkit} {arguments}"));
    command.env("RECORDED", recorded);
    command
}

fn check_clean(user: &User, arguments: &str) -> Command {
    check(user, arguments, "clean")
}

fn runs(user: &User) -> Vec<String> {
    let text = fs::read_to_string(user.home.join("runs")).unwrap();
    fs::remove_file(user.home.join("runs")).unwrap();
    text.lines().map(Into::into).collect()
}

fn each_recorded_bug_is_one_finding(user: User) {
    for bug in recorded_bugs("check").filter(|bug| !bug.command.contains("torchrun")) {
        let Recording { files, sources } = Recording::unpack(&user, bug.name);
        let report = user.home.join("report.json");
        let mut check = check(&user, &format!("--report {} true", report.display()), files);
        snapshot(bug.name, &user, &check.current_dir(&sources).run());
        bug.check(&read_json(report), &sources);
    }
    assert_eq!(runs(&user).len(), 4);
}

fn each_rank_has_a_sanitizer_of_its_own(user: User) -> Ready {
    installed(&["mpirun"])?;
    let bug = recorded_bugs("check torchrun").next().unwrap();
    let Recording { files, sources } = Recording::unpack(&user, bug.name);
    let mpirun = "mpirun -n 2 --oversubscribe --mca oob_tcp_if_include lo true";
    check(&user, &format!("--report r {mpirun}"), &files).run().exits(1).says("rank           1");
    bug.check(&read_json(user.home.join("r")), &sources);
    assert_eq!(runs(&user).len(), 2);

    let torchrun =
        "#!/bin/sh\nfor r in 0 1; do RANK=$r OMPI_COMM_WORLD_RANK=$r $PYTHON_EXEC $1; done";
    user.executable("torchrun", torchrun);
    check(&user, "--report r ./torchrun train.py", files).run().exits(1);
    bug.check(&read_json(user.home.join("r")), &sources);
    assert!(runs(&user).iter().all(|run| run.contains("/bin/sh train.py")));
    Ok(())
}

fn every_tool_that_is_asked_for_runs(user: User) {
    for (options, expected) in [
        ("--tool memcheck --tool racecheck", "memcheck racecheck"),
        ("--tool synccheck,SyncCheck --leaks", "memcheck synccheck"),
        ("--tool all", "memcheck racecheck initcheck synccheck"),
    ] {
        check_clean(&user, &format!("{options} true")).succeeds();
        let runs = runs(&user);
        let tools: Vec<_> = runs.iter().map(|run| run.split(' ').nth(1).unwrap()).collect();
        assert_eq!(tools.join(" "), expected);
        assert_eq!(runs[0].contains("--leak-check full"), options.contains("--leaks"));
    }
}

fn a_clean_result_says_what_it_has_not_covered(user: User) {
    let mut clean = check_clean(&user, "true");
    let ended = clean.env("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True").succeeds();
    let ended = ended.says("0 errors from memcheck").says("CuPy's memory pool");
    ended.says("not run: racecheck, initcheck and synccheck");
    assert!(runs(&user)[0].ends_with("[backend:cudaMallocAsync]"));

    let ended = check_clean(&user, "--env PYTORCH_CUDA_ALLOC_CONF=mine true").succeeds();
    ended.says("you set PYTORCH_CUDA_ALLOC_CONF");
    assert!(runs(&user)[0].ends_with("[mine]"));
    check_clean(&user, "true").env("STATUS", "3").run().exits(3).says("failed with status 3");
}

fn damaged_results_are_never_a_pass(user: User) {
    let files = Recording::unpack(&user, "check_mask").files;
    let whole = fs::read(files.join("all.xml")).unwrap();
    let run_with = |xml: &[u8]| -> Ended {
        user.file(files.join("all.xml"), xml);
        check(&user, "true", &files).run().never_shows("0 errors")
    };
    run_with(&whole[..whole.len() / 2]).exits(1).says("out of bounds").says("it is truncated");
    run_with(&whole[..200]).exits(125).says("it is truncated").says("--raw");
    run_with(b"").exits(125).says("it is truncated");
    run_with(b"<html></html>").exits(125).says("it is not compute-sanitizer's XML");
    fs::remove_file(files.join("all.xml")).unwrap();
    check(&user, "true", &files).run().exits(125).says("did not finish");
}

fn the_sanitizers_own_options_are_passed_or_refused(user: User) {
    check_clean(&user, "--sanitizer-arg --padding=8 true").succeeds();
    assert_eq!(runs(&user)[0].matches("--padding").count(), 1);
    check_clean(&user, "--sanitizer-arg --xml true").run().exits(125).says("add --raw");
    check_clean(&user, "--sanitizer-arg --tool=x true").run().exits(125).says("use --tool");
    check_clean(&user, "--raw --sanitizer-arg --xml true").succeeds().never_shows("0 errors");
    assert!(runs(&user)[0].contains("--error-exitcode 1"));
}

/// On a stand-in GPU it can only find that the program made no CUDA call, and fail.
fn the_real_sanitizer_fails_a_program_that_it_cannot_check(user: User) {
    user.compile("app", "int main(void) {}", &[]);
    user.boxed("check ./app").run().exits(125).says("nothing was checked");
    assert_ne!(user.boxed("check --raw ./app").run().prints("COMPUTE-SANITIZER").status, Some(0));
    let plan = user.boxed("check --dry-run --tool RaceCheck ./app --tool x").succeeds();
    plan.prints("compute-sanitizer --tool racecheck ")
        .prints("--force-blocking-launches")
        .prints("/app --tool x");

    user.boxed("check --no-gpu ./app").run().exits(125).says("needs a GPU");
    let toolkit = fake_toolkit(&user, "cuda", "13.0");
    user.boxed(&format!("check --toolchain {toolkit} ./app"))
        .run()
        .exits(125)
        .says("no compute-sanitizer");
}
