//! A private `/tmp` that loses nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use crate::lab::engines::installed;
use crate::lab::user::{User, entries};
use crate::streams::Held;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::support::{Ready, eventually};
use crate::{needs_root, tests};

tests! {
    EVERYWHERE: [
        is_private_writable_and_executable,
        files_left_in_it_are_kept_and_litter_is_not,
        outputs_named_on_the_command_line_are_delivered,
        a_program_and_its_inputs_under_it_are_found,
        as_the_working_directory_it_shows_the_users_own_entries,
        agents_tickets_and_pytorchs_cache_stay_reachable,
        another_users_cuda_dbg_stops_only_the_bare_debugger,
        what_is_named_in_shared_memory_is_not_lost,
    ],
    ONCE: [
        an_output_never_overwrites,
        a_file_with_the_debuggers_name_is_kept,
        it_may_be_a_link,
        too_many_entries_are_refused_at_once,
        a_rebuild_is_seen_or_the_launch_says_that_it_will_not_be,
        an_output_that_does_not_fit_is_kept,
        a_kill_during_delivery_leaves_no_half_copy,
        it_is_backed_by_the_next_directory_where_one_is_noexec,
        tmpdir_is_in_memory_where_every_directory_is_noexec,
        a_store_that_someone_else_planted_is_not_used,
        clean_removes_kept_files_only_when_asked,
    ],
}

const RUNS_A_PROGRAM_THERE: &str = "cp /bin/true $TMPDIR/p && $TMPDIR/p && rm $TMPDIR/p";

fn read(path: impl Into<PathBuf>) -> String {
    fs::read_to_string(path.into()).unwrap()
}

fn only_kept(user: &User) -> PathBuf {
    let [kept] = entries(user.store().join("kept")).try_into().unwrap();
    kept
}

fn is_private_writable_and_executable(user: User) {
    user.file(user.in_tmp("private"), "");
    let script = format!("ls -A /tmp; echo $TMPDIR; {RUNS_A_PROGRAM_THERE}");
    let ended = user.script("", &script).env("TMPDIR", user.directory("scratch")).succeeds();
    assert_eq!(ended.never_shows("kept").stdout, "/tmp\n");
}

fn files_left_in_it_are_kept_and_litter_is_not(user: User) {
    let script = "cd /tmp; mkdir -p cuda-dbg/1 77/session1 2024/session1 empty; \
                  touch cuda-dbg/1/x 77/session1/NvDebugAgent; echo 123456 >2024/session1/notes";
    let ended = user.script("", script).succeeds();
    let kept = only_kept(&user);
    ended.says(&format!("1 file (7 B) in {}", kept.display()));
    assert_eq!(read(kept.join("2024/session1/notes")), "123456\n");
    assert!(!kept.join("cuda-dbg").exists() && !kept.join("77").exists());
}

fn outputs_named_on_the_command_line_are_delivered(user: User) {
    let (file, tree, unused) =
        (user.in_tmp("out.bin"), user.in_tmp("plots"), user.in_tmp("unused"));
    let script = "echo one >$0; plot=${1#--plot=}; mkdir ${plot%/*}; echo two >$plot; \
                  chmod 640 $0; chmod 555 ${plot%/*}";
    let mut command = user.script("", script);
    command.arg(&file).arg(format!("--plot={}/a.png", tree.display())).arg(&unused);
    command.succeeds().never_shows("kept");
    assert_eq!((read(&file), read(tree.join("a.png"))), ("one\n".into(), "two\n".into()));
    let file = file.metadata().unwrap();
    assert_eq!((file.uid(), file.mode() & 0o777), (user.uid, 0o640));
    assert_eq!(tree.metadata().unwrap().mode() & 0o777, 0o555);
    assert!(!unused.exists());
}

fn a_program_and_its_inputs_under_it_are_found(user: User) {
    let library = user.in_tmp("lib");
    user.compile(library.join("libsix.so"), "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    let flags = [
        &format!("-L{}", library.display()),
        "-lsix",
        &format!("-Wl,-rpath,{}", library.display()),
    ];
    let source = "#include <unistd.h>\nint six(void); int main(int n, char **v) { return six() + access(v[1], R_OK); }";
    let program = user.compile(user.in_tmp("build/app"), source, &flags);

    // From the home directory into /tmp, and on through a link there.
    symlink(user.file(user.in_tmp("input"), ""), user.in_tmp("link")).unwrap();
    symlink(user.in_tmp("link"), user.home.join("data")).unwrap();
    user.boxed("run").arg(&program).arg("data").run().exits(6).never_shows("kept");

    let mut from_there = user.script("", "ls; echo result >here");
    from_there.current_dir(user.in_tmp("build")).succeeds().prints("app");
    assert_eq!(read(user.in_tmp("build/here")), "result\n");
}

fn as_the_working_directory_it_shows_the_users_own_entries(user: User) {
    let own = user.file(user.in_tmp("mine"), "");
    user.file(format!("/tmp/9{}/session1/NvDebugAgent", user.number), "");
    let output = user.in_tmp("new");
    let mut command = user.script("", "ls -A; echo made >$0");
    let ended = command.arg(output.file_name().unwrap()).current_dir("/tmp").succeeds();
    assert_eq!(format!("/tmp/{}", ended.stdout), format!("{}\n", own.display()));
    assert_eq!(read(output), "made\n");
}

fn agents_tickets_and_pytorchs_cache_stay_reachable(user: User) {
    let agent = user.directory(user.in_tmp("ssh")).join("agent");
    let _agent = UnixListener::bind(&agent).unwrap();
    let ticket = user.file(user.in_tmp("krb5cc"), "ticket\n");
    let script = "test -S $SSH_AUTH_SOCK && cat ${KRB5CCNAME#FILE:} && \
                  mkdir -p /tmp/torchinductor_$USER && echo kernel >>/tmp/torchinductor_$USER/log";
    for _ in 0..2 {
        let mut command = user.script("", script);
        command
            .env("SSH_AUTH_SOCK", &agent)
            .env("KRB5CCNAME", format!("FILE:{}", ticket.display()));
        command.succeeds().prints("ticket").never_shows("kept");
    }
    assert_eq!(read(format!("/tmp/torchinductor_{}/log", user.name)), "kernel\nkernel\n");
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
    // Named by its path, it stands for a host's toolkit, which is first asked its release.
    for toolchain in ["12", bare.split_whitespace().next().unwrap()] {
        let ended = user.boxed(&debug.replace("12", toolchain)).succeeds();
        ended.prints("Breakpoint 1, main").never_shows("kept");
    }
    Ok(())
}

fn a_rebuild_is_seen_or_the_launch_says_that_it_will_not_be(user: User) {
    let debug = |name: &str| {
        let program = user.compile(user.in_tmp(name), "int main(void) { return 1; }", &[]);
        user.file("later.c", "int main(void) { return 2; }");
        let rebuild = format!("shell cc later.c -o {}", program.display());
        user.boxed(&format!("debug --batch --ex '{rebuild}' --ex run")).arg(program).run()
    };
    debug("build/app").prints("exited with code 02").never_shows("rebuild of");
    debug("app").says("will not see a rebuild of");
}

fn an_output_never_overwrites(user: User) {
    let output = user.in_tmp("result");
    let held = Held::of(Held::command(&user, "", "echo mine >$0").arg(&output));
    user.file(&output, "theirs\n");
    held.release().exits(0).says(&format!("not moved to {}: File exists", output.display()));
    assert_eq!(read(&output), "theirs\n");
    assert_eq!(read(only_kept(&user).join(output.file_name().unwrap())), "mine\n");
}

fn an_output_that_does_not_fit_is_kept(mut user: User) {
    user.changes = vec![Change::Empty("/tmp".into(), 64)];
    let script = "cudabox run sh -c 'head -c 1000000 /dev/zero >$0' /tmp/big && ls -A /tmp";
    let ended = user.shell(script).succeeds().says("No space left on device").says("kept");
    assert_eq!(ended.stdout, "");
    assert_eq!(only_kept(&user).join("big").metadata().unwrap().len(), 1_000_000);
}

fn a_kill_during_delivery_leaves_no_half_copy(mut user: User) {
    let tmp = user.covers("/tmp", &[]);
    user.executable("slow/cp", "#!/bin/sh\necho half >$4; kill -9 $PPID; exec sleep 600\n");
    let launch = "PATH=$PWD/slow:$PATH exec cudabox run sh -c 'echo whole >$0' /tmp/out";
    assert_eq!(user.shell(launch).run().status, None);
    assert_eq!(entries(&tmp).len(), 1);
    eventually("the copying has ended", || user.processes().iter().all(|it| !it.contains("sleep")));

    user.boxed("run true").succeeds().says("kept from the /tmp of a killed session");
    assert_eq!(entries(&tmp), [] as [PathBuf; 0]);
    assert_eq!(read(only_kept(&user).join("out")), "whole\n");
}

fn it_is_backed_by_the_next_directory_where_one_is_noexec(mut user: User) {
    user.changes = ["/tmp", "/var/tmp"].map(|path| Change::NoExec(path.into())).into();
    let script = format!("{RUNS_A_PROGRAM_THERE} && echo $TMPDIR >/tmp/note");
    let state = user.home.join(".local/state/cudabox");
    user.script("", &script).succeeds().says(&format!("1 file (5 B) in {}/", state.display()));
}

fn tmpdir_is_in_memory_where_every_directory_is_noexec(mut user: User) {
    let directories = ["/tmp".into(), "/var/tmp".into(), user.home.clone()];
    user.changes = directories.map(Change::NoExec).into();
    let script = format!("{RUNS_A_PROGRAM_THERE} && cuda-gdb --version && echo >/tmp/note");
    user.script("", &script).succeeds().says("TMPDIR is /dev/cudabox/tmp, which is in memory");
    assert!(only_kept(&user).join("note").exists());
}

fn a_store_that_someone_else_planted_is_not_used(user: User) {
    let trap = user.directory("trap");
    symlink(&trap, user.store()).unwrap();
    user.script("", "echo >/tmp/note").succeeds().says(".local/state/cudabox/");
    assert!(entries(trap).is_empty());
}

fn clean_removes_kept_files_only_when_asked(user: User) {
    user.script("", "mkdir /tmp/locked; echo >/tmp/locked/note; chmod 500 /tmp/locked").succeeds();
    let clean = |words| user.cudabox(words).env_remove("XDG_CACHE_HOME").succeeds();
    clean("clean").says("left 1 file").says("cudabox clean --kept");
    assert!(only_kept(&user).join("locked/note").exists());
    clean("clean --kept").says("removed 1 file");
    assert!(entries(user.store().join("kept")).is_empty());
}

fn what_is_named_in_shared_memory_is_not_lost(user: User) {
    let directory = user.directory(format!("/dev/shm/work-{}", user.number));
    user.script("", "echo one >out").current_dir(&directory).succeeds();
    assert_eq!(read(directory.join("out")), "one\n");

    user.file("result", "two");
    user.boxed("run mv result /dev/shm/result").succeeds().says("add --mount /dev/shm/result");
    assert_eq!(read(only_kept(&user).join("dev-shm/result")), "two");
    user.boxed("run true").current_dir("/dev/shm").run().exits(125).says("from a subdirectory");
}

fn a_file_with_the_debuggers_name_is_kept(user: User) {
    user.file("result", "mine");
    user.boxed("run mv result /tmp/cuda-dbg").succeeds();
    assert_eq!(read(only_kept(&user).join("cuda-dbg")), "mine");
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
    machine.args(["cp $0 $1; ls /tmp", "/tmp/input", "/tmp/output"]);
    assert_eq!(machine.succeeds().stdout, "input\noutput\n");
    assert_eq!(read(disk.join("output")), "read\n");
    Ok(())
}

fn too_many_entries_are_refused_at_once(mut user: User) {
    let crowded = user.covers("/tmp", &[]);
    (0..1001).for_each(|number| drop(user.file(crowded.join(format!("f{number}")), "")));
    let words = Vec::from_iter((0..1001).map(|number| format!("/tmp/f{number}")));
    user.boxed("run true").args(words).run().exits(125).says("work in a subdirectory");
}
