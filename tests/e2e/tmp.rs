//! Which `/tmp` and which `TMPDIR` a box gets. `differential` tests that each works as outside.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::kept::{only_kept, read};
use crate::lab::engines::installed;
use crate::lab::user::{User, entries};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::{needs_root, tests};

tests! {
    WITH_NAMESPACES: [
        is_private_writable_and_executable,
        the_programs_own_directories_are_bound_into_it,
        a_shared_tmpdir_gets_a_private_directory_on_the_same_disk,
    ],
    EVERYWHERE: [
        another_users_cuda_dbg_stops_only_the_bare_debugger,
        the_profilers_lock_is_the_hosts,
    ],
    ONCE: [
        a_missing_x_directory_is_not_created,
        a_rebuild_is_seen,
        a_tmpdir_that_cannot_be_used_is_replaced_with_a_note,
        a_tmpdir_that_a_team_can_write_is_shared,
        the_store_may_be_under_it,
    ],
    BWRAP: [
        the_launch_line_says_why_it_is_the_hosts,
        an_option_or_a_key_overrides_the_rule,
        it_may_be_a_link,
        it_is_backed_by_the_next_directory_where_one_is_noexec,
        tmpdir_is_in_memory_where_every_directory_is_noexec,
    ],
}

const RUNS_A_PROGRAM_THERE: &str = "cp /bin/true $TMPDIR/p && $TMPDIR/p && rm $TMPDIR/p";

fn is_private_writable_and_executable(user: User) {
    user.file(user.in_tmp("private"), "");
    let script = format!("ls -A /tmp; TMPDIR=/tmp; {RUNS_A_PROGRAM_THERE}");
    let ended = user.script("", &script).succeeds().never_shows("kept").never_shows("host's /tmp");
    assert_eq!(ended.stdout, format!("nvidia\ntorchinductor_{}\n", user.name));
}

fn the_programs_own_directories_are_bound_into_it(user: User) {
    let library = user.in_tmp("lib");
    user.compile(library.join("libsix.so"), "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    let flags = [
        &format!("-L{}", library.display()),
        "-lsix",
        &format!("-Wl,-rpath,{}", library.display()),
    ];
    let source = "#include <unistd.h>\nint six(void); int main(int n, char **v) { return six() + access(v[1], R_OK); }";
    let program = user.compile(user.in_tmp("build/app"), source, &flags);
    let input = user.file(user.in_tmp("build/input"), "");
    let ended = user.boxed("run").args([program, input]).run();
    ended.exits(6).never_shows("kept").never_shows("host's /tmp");

    let mut from_there = user.script("", "ls; echo result >here");
    from_there
        .current_dir(user.in_tmp("build"))
        .succeeds()
        .prints("app")
        .never_shows("host's /tmp");
    assert_eq!(read(user.in_tmp("build/here")), "result\n");
}

/// cuda-gdb 12.9 needs that directory even on a machine with no GPU.
fn another_users_cuda_dbg_stops_only_the_bare_debugger(user: User) -> Ready {
    needs_root("to be two users")?;
    fs::create_dir_all("/tmp/cuda-dbg").unwrap();
    fs::set_permissions("/tmp/cuda-dbg", Permissions::from_mode(0o700)).unwrap();
    user.compile("app", "int main(void) { return 0; }", &[]);
    let debug = "debug --toolchain 12 --batch --ex 'break main' --ex run ./app";
    let plan = user.boxed(&debug.replace("--batch", "--dry-run --batch")).succeeds().stdout;
    let bare = plan.lines().find_map(|line| line.strip_prefix("command ")).unwrap();

    user.shell(bare).run().never_shows("Breakpoint 1, main").says("/tmp/cuda-dbg");
    // A toolchain that is named by its path is first run outside the box, to get its release.
    for options in ["12", "12 --tmp host", bare.split_whitespace().next().unwrap()] {
        let ended = user.boxed(&debug.replace("12", options)).succeeds();
        ended.prints("Breakpoint 1, main").never_shows("kept");
    }
    Ok(())
}

fn a_shared_tmpdir_gets_a_private_directory_on_the_same_disk(user: User) {
    let scratch = user.directory("scratch");
    fs::set_permissions(&scratch, Permissions::from_mode(0o1777)).unwrap();
    let script = format!(
        "{RUNS_A_PROGRAM_THERE}; stat -c %a $TMPDIR; dirname $TMPDIR; echo $TORCHINDUCTOR_CACHE_DIR"
    );
    let ended = user.script("", &script).env("TMPDIR", &scratch).succeeds().never_shows("kept");
    let cache = scratch.join(format!("torchinductor_{}", user.name));
    assert_eq!(ended.stdout, format!("700\n{}\n{}\n", scratch.display(), cache.display()));
    let mut read_only = user.script("--mount scratch:ro", RUNS_A_PROGRAM_THERE);
    read_only.env("TMPDIR", &scratch).succeeds();
    assert_eq!(BTreeSet::from_iter(entries(&scratch)), [scratch.join("nvidia"), cache].into());
}

/// Nsight Compute locks a file under `nvidia` in the temporary directory.
fn the_profilers_lock_is_the_hosts(user: User) {
    let lock = format!("${{TMPDIR:-/tmp}}/nvidia/lock{}", user.number);
    let running =
        RunningBox::of(&mut user.script("", &format!("flock {lock} sh -c 'printf +; read x; :'")));
    let try_lock = format!("flock -n {lock} true");
    for mut other in
        [user.shell(&try_lock), user.script("", &try_lock), user.script("--tmp host", &try_lock)]
    {
        other.run().exits(1);
    }
    running.release().exits(0).never_shows("kept");
    user.shell(&try_lock).succeeds();
}

fn the_launch_line_says_why_it_is_the_hosts(user: User) {
    let because = |reason: &str| format!("the host's /tmp (because {reason}), session ");
    user.boxed("run true /tmp/out").succeeds().says(&because("an argument names /tmp/out"));
    let ended = user.boxed("run true").env("HF_HOME", "/tmp/hush").succeeds();
    ended.says(&because("HF_HOME points there")).never_shows("hush");
    user.boxed("run true")
        .current_dir("/tmp")
        .succeeds()
        .says(&because("it is the working directory"));
    let program = user.executable(user.in_tmp("app"), "#!/bin/sh");
    let reason = format!("{} is directly in it", program.display());
    user.boxed("run").arg(program).succeeds().says(&because(&reason));
}

fn an_option_or_a_key_overrides_the_rule(user: User) {
    let output = user.in_tmp("out");
    let write = format!("echo a >{}", output.display());
    user.script("--tmp private", &write).arg(&output).succeeds().says("kept from the /tmp");
    assert!(!output.exists());
    user.file("cudabox.yaml", "tmp: Host");
    user.script("", &write).succeeds().says("because you asked for it").never_shows("kept");
    assert_eq!(read(output), "a\n");

    user.file("cudabox.yaml", "tmp: host\nimage: team/base");
    user.boxed("run true").run().exits(125).says("cannot show the host's /tmp to its image");
}

/// One that the user owned would keep other users' X servers from starting.
fn a_missing_x_directory_is_not_created(mut user: User) {
    let tmp = user.covers("/tmp", &[]);
    user.boxed("run --tmp host true").succeeds();
    assert!(!tmp.join(".X11-unix").exists());
}

/// An outer bubblewrap stands in for a machine whose `/tmp` leads to a scratch disk.
fn it_may_be_a_link(user: User) -> Ready {
    installed(&["bwrap"])?;
    let disk = user.directory("disk");
    user.file("disk/input", "read\n");
    user.file("disk/other", "");
    let mut machine = user.command("bwrap");
    for path in entries("/").iter().filter(|path| *path != "/tmp" && path.is_dir()) {
        machine.arg("--dev-bind").args([path, path]);
    }
    machine.arg("--symlink").arg(&disk).args(["/tmp", "cudabox", "run", "sh", "-c"]);
    machine.arg("test -e /tmp/other && cp $0 $1 || echo private");
    assert_eq!(machine.succeeds().never_shows("kept").stdout, "private\n");
    assert_eq!(machine.args(["/tmp/input", "/tmp/output"]).succeeds().stdout, "");
    assert_eq!(read(disk.join("output")), "read\n");
    Ok(())
}

fn a_rebuild_is_seen(user: User) {
    for name in ["build/app", "app"] {
        let program = user.compile(user.in_tmp(name), "int main(void) { return 1; }", &[]);
        user.file(
            "rebuild",
            format!("echo 'int main() {{ return 2; }}' | cc -xc - -o {}", program.display()),
        );
        let mut debug = user.boxed("debug --batch --ex 'shell sh rebuild' --ex run");
        debug.arg(program).run().prints("exited with code 02");
    }
}

fn a_tmpdir_that_cannot_be_used_is_replaced_with_a_note(mut user: User) {
    user.changes = vec![Change::NoExec(user.directory("noexec"))];
    for (name, reason) in [("noexec", "cannot run programs"), ("missing", "No such file")] {
        let ended =
            user.script("", RUNS_A_PROGRAM_THERE).env("TMPDIR", user.home.join(name)).succeeds();
        ended.says(&format!("TMPDIR is {}/", user.store().display())).says(reason);
    }
}

fn a_tmpdir_that_a_team_can_write_is_shared(user: User) -> Ready {
    needs_root("to have a team")?;
    let scratch = user.directory("scratch");
    let tmpdir = |group: &str| {
        user.shell(&format!("chgrp {group} scratch && chmod 770 scratch")).succeeds();
        user.boxed("run printenv TMPDIR").env("TMPDIR", &scratch).succeeds()
    };
    tmpdir(&user.name).prints("/scratch\n");
    tmpdir("team").prints("/scratch/cudabox-");
    Ok(())
}

fn it_is_backed_by_the_next_directory_where_one_is_noexec(mut user: User) {
    user.changes = ["/tmp", "/var/tmp"].map(|path| Change::NoExec(path.into())).into();
    let script = format!("{RUNS_A_PROGRAM_THERE} && echo note >/tmp/note");
    let state = user.home.join(".local/state/cudabox");
    user.script("", &script).succeeds().says(&format!("1 file (5 B) in {}/", state.display()));
}

fn the_store_may_be_under_it(mut user: User) {
    user.changes =
        [Path::new("/var/tmp"), &user.home].map(|path| Change::NoExec(path.into())).into();
    let script = format!("{RUNS_A_PROGRAM_THERE} && echo $TMPDIR");
    let ended = user.script("", &script).succeeds().never_shows("kept");
    ended.prints(&format!("/tmp/cudabox-{}/", user.uid));
}

fn tmpdir_is_in_memory_where_every_directory_is_noexec(mut user: User) {
    let directories = ["/tmp".into(), "/var/tmp".into(), user.home.clone()];
    user.changes = directories.map(Change::NoExec).into();
    let script = format!("{RUNS_A_PROGRAM_THERE} && cuda-gdb --version && echo >/tmp/note");
    user.script("", &script).succeeds().says("TMPDIR is /dev/cudabox/tmp, which is in memory");
    assert!(only_kept(&user).join("note").exists());
}
