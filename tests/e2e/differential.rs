//! Scripts that must give the same result with a box as without one.
//!
//! Each script runs twice in bash: once with `$BOX` empty, and once with it set to `cudabox run`.
//! `$T` is a path under `/tmp` that does not exist yet, and `$SHM` is one under `/dev/shm`.

use crate::lab::user::User;
use crate::support::run::Run;
use crate::tests;

tests! {
    EVERYWHERE: [files, locks_and_pipes, signals, inherited_state],
}

/// What the script shows, the script, and its output.
type Case = (&'static str, &'static str, &'static str);

fn check(user: &User, cases: &[Case]) {
    let boxed = format!("cudabox run --quiet --runtime {}", user.runtime.name());
    for (number, (name, script, expected)) in cases.iter().enumerate() {
        for (side, prefix) in [("outside", ""), ("inside", &boxed)] {
            let unique = format!("{side}{number}");
            let mut bash = user.command("bash");
            bash.args(["-c", &format!("{PRELUDE}\n{script}")]).current_dir(user.directory(&unique));
            bash.env("BOX", prefix).env("T", user.in_tmp(&unique));
            let ended = bash.env("SHM", format!("/dev/shm/t{}-{unique}", user.number)).run();
            assert_eq!(ended.stdout.trim_end(), *expected, "{name}, {side}:\n{}", ended.stderr);
            ended.never_shows("kept");
        }
    }
}

/// If `T` stayed exported, that alone would give every box the host's `/tmp`.
const PRELUDE: &str = "export -n T; wait_for() { until test -e $1; do sleep 0.01; done; }";

fn files(user: User) {
    check(&user, &[
        (
            "a file moved to /dev/shm",
            "echo a >${SHM##*/}; $BOX mv ${SHM##*/} /dev/shm/; cat $SHM",
            "a",
        ),
        ("a file read from /dev/shm", "echo a >$SHM; $BOX sh -c 'cat $SHM'", "a"),
        ("a file moved to /tmp", "echo a >${T##*/}; $BOX mv ${T##*/} /tmp; cat $T", "a"),
        (
            "an output in PyTorch's cache",
            "export D=torchinductor_$USER; $BOX sh -c 'mkdir -p /tmp/$D; echo $$ >/tmp/$D/out'
             test -s /tmp/$D/out && rm -r /tmp/$D && echo there",
            "there",
        ),
        (
            "a directory that is removed and made again, twice",
            "for run in 1 2; do $BOX sh -ec 'rm -rf $0; mkdir $0; echo $1 >$0/out' $T $run; done
             cat $T/out",
            "2",
        ),
        ("a file beside the named one", "echo a >$T; $BOX sh -c 'cp $0 $0-wal' $T; cat $T-wal", "a"),
        (
            "a file that is replaced by a rename",
            "echo old >$T; $BOX sh -c 'echo new >$0.new && mv $0.new $0' $T; cat $T",
            "new",
        ),
        ("a file that is removed", "echo a >$T; $BOX rm $T; test -e $T || echo gone", "gone"),
        (
            "an output that is read while the program runs",
            "$BOX sh -c 'echo a >$0; touch ready; until test -e seen; do sleep 0.01; done' $T &
             wait_for ready; cat $T; touch seen; wait",
            "a",
        ),
        (
            "a directory that a variable names",
            "mkdir $T; echo a >$T/in; HF_HOME=$T $BOX sh -c 'cp $HF_HOME/in $HF_HOME/out'; cat $T/out",
            "a",
        ),
        (
            "an output in a variable that holds flags",
            "XLA_FLAGS=\"--a=1 --xla_dump_to=$T\" $BOX sh -c 'echo a >${XLA_FLAGS##*=}'; cat $T",
            "a",
        ),
        ("an output behind a link", "ln -s $T out; $BOX sh -c 'echo a >$0' out; cat $T", "a"),
        ("/tmp as the working directory", "cd /tmp; $BOX sh -c \"echo a >${T##*/}\"; cat $T", "a"),
        (
            "a program directly in /tmp that replaces itself",
            "printf '#!/bin/sh\\necho a >$0.new; mv $0.new $0' >$T; chmod +x $T; $BOX $T; cat $T",
            "a",
        ),
        (
            "the user's own TMPDIR",
            "mkdir big; TMPDIR=$PWD/big $BOX sh -c 'echo a >$TMPDIR/out'; cat big/out",
            "a",
        ),
        (
            "a mistyped device",
            "$BOX sh -c 'echo a >/dev/nul' 2>/dev/null || echo refused",
            "refused",
        ),
    ]);
}

fn locks_and_pipes(user: User) {
    check(
        &user,
        &[
            ("a lock that the caller holds", "flock $T $BOX flock -n $T true; echo $?", "1"),
            (
                "a lock that another box holds",
                "$BOX flock $T sh -c 'touch ready; until test -e seen; do sleep 0.01; done' &
             wait_for ready; $BOX flock -n $T true; echo $?; touch seen; wait",
                "1",
            ),
            (
                "a lock beside the named file",
                "touch $T; flock $T.lock $BOX sh -c 'flock -n $0.lock true' $T; echo $?",
                "1",
            ),
            ("a named pipe from the caller", "mkfifo $T; echo a >$T & $BOX cat $T", "a"),
            (
                "a named pipe from the program",
                "$BOX sh -c 'mkfifo $0; echo a >$0' $T & wait_for $T; cat $T; wait",
                "a",
            ),
            ("a reader that leaves", "$BOX yes | head -1; echo ${PIPESTATUS[0]}", "y\n141"),
            (
                "a shared file offset",
                "printf 'a\\nb\\n' >in; { $BOX sh -c 'read x'; cat; } <in",
                "b",
            ),
            ("standard output by its path", "$BOX sh -c 'echo a >$0' /dev/fd/1 >$T; cat $T", "a"),
        ],
    );
}

/// Runs `$script` on a job that has one worker, and prints which of the two got SIGUSR1.
macro_rules! with_job {
    ($script:literal) => {
        concat!(
            "set -m; $BOX sh -c 'trap \"echo command; touch done\" USR1
                 (trap \"echo worker\" USR1; touch ready; until test -e done; do sleep 0.01; done) &
                 wait; wait' >got 2>/dev/null &
             wait_for ready; ",
            $script,
            "; wait; sort got"
        )
    };
}

fn signals(user: User) {
    check(
        &user,
        &[
            ("a signal to one process", with_job!("kill -USR1 $!"), "command"),
            ("a signal to the process group", with_job!("kill -USR1 -- -$!"), "command\nworker"),
            (
                "a handler for a signal that the caller ignores",
                "trap '' HUP
             $BOX env --default-signal=HUP sh -c 'trap \"echo a; exit\" HUP; touch ready
                                                  while sleep 0.01; do :; done' &
             wait_for ready; kill -HUP $!; wait",
                "a",
            ),
            ("a crash", "$BOX sh -c 'kill -SEGV $$' 2>/dev/null; echo $?", "139"),
            (
                "termination",
                "$BOX sh -c 'touch ready; exec sleep 600' & wait_for ready; kill $!; wait $!; echo $?",
                "143",
            ),
        ],
    );
}

fn inherited_state(user: User) {
    check(
        &user,
        &[
            (
                "closed streams",
                "$BOX sh -c 'for n in 0 1 2; do test -e /proc/$$/fd/$n && echo $n; done' <&- 2>&-",
                "1",
            ),
            (
                "300 open files",
                "for n in {10..309}; do eval \"exec $n</dev/null\"; done
             $BOX sh -c 'test -e /proc/$$/fd/10 && test -e /proc/$$/fd/309 && echo open'",
                "open",
            ),
            (
                "ignored and blocked signals",
                "env --default-signal --ignore-signal=PIPE,CHLD,WINCH --block-signal=USR2 \
                 $BOX grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c 1-6,18-",
                "SigBlk0000800\nSigIgn8011000",
            ),
            (
                "the niceness and a limit on memory",
                "ulimit -v 16000000; nice -n 19 $BOX sh -c 'nice; ulimit -v; ulimit -Hv'",
                "19\n16000000\n16000000",
            ),
        ],
    );
}
