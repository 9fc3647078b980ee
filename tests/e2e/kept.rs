//! The files that a program leaves in its box are kept, until the user removes them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::lab::user::{User, entries};
use crate::support::run::Run;
use crate::tests;

tests! {
    WITH_NAMESPACES: [the_programs_files_are_kept_and_the_debuggers_are_not],
    EVERYWHERE: [files_in_tmpdir_stay_at_their_paths],
    BWRAP: [
        a_file_with_the_debuggers_name_is_kept,
        a_store_that_someone_else_planted_is_not_used,
        clean_removes_kept_files_only_when_asked,
        clean_removes_a_very_deep_tree,
    ],
}

pub fn read(path: impl Into<PathBuf>) -> String {
    fs::read_to_string(path.into()).unwrap()
}

pub fn only_kept(user: &User) -> PathBuf {
    let [kept] = entries(user.store().join("kept")).try_into().unwrap();
    kept
}

fn the_programs_files_are_kept_and_the_debuggers_are_not(user: User) {
    let script = "cd /tmp; mkdir -p cuda-dbg/1 77/session1 2024/session1 empty; \
                  touch cuda-dbg/1/x 77/session1/NvDebugAgent; echo 123456 >2024/session1/notes";
    let ended = user.script("", script).succeeds();
    let kept = only_kept(&user);
    ended.says(&format!("1 file (7 B) in {}", kept.display()));
    assert_eq!(read(kept.join("2024/session1/notes")), "123456\n");
    assert!(!kept.join("cuda-dbg").exists() && !kept.join("77").exists());
}

fn files_in_tmpdir_stay_at_their_paths(user: User) {
    let ended =
        user.script("", "mkdir -p $TMPDIR/cuda-dbg/1; echo a >$(mktemp | tee path)").succeeds();
    let path = PathBuf::from(read(user.home.join("path")).trim());
    let tmpdir = path.parent().unwrap();
    ended.says(&format!(
        "kept from the TMPDIR of this session: 1 file (2 B) in {}",
        tmpdir.display()
    ));
    assert_eq!((read(&path), entries(tmpdir).len()), ("a\n".into(), 1));

    user.cudabox("clean --kept").env_remove("XDG_CACHE_HOME").succeeds().says("removed 1 file");
    assert!(!tmpdir.exists() && entries(user.store().join("kept")).is_empty());
}

fn a_file_with_the_debuggers_name_is_kept(user: User) {
    user.file("result", "mine");
    user.script("", "mv result /tmp/cuda-dbg").succeeds();
    assert_eq!(read(only_kept(&user).join("cuda-dbg")), "mine");
}

fn a_store_that_someone_else_planted_is_not_used(user: User) {
    let trap = user.directory("trap");
    symlink(&trap, user.store()).unwrap();
    user.script("", "echo >/tmp/note").succeeds().says(".local/state/cudabox/");
    assert!(entries(trap).is_empty());
}

fn clean_removes_kept_files_only_when_asked(user: User) {
    user.script("", "mkdir /tmp/locked; echo >/tmp/locked/note; chmod 500 /tmp/locked").succeeds();
    let clean = |arguments| user.cudabox(arguments).env_remove("XDG_CACHE_HOME").succeeds();
    clean("clean").says("left 1 file").says("cudabox clean --kept");
    assert!(only_kept(&user).join("locked/note").exists());
    clean("clean --kept").says("removed 1 file");
    assert!(entries(user.store().join("kept")).is_empty());
}

fn clean_removes_a_very_deep_tree(user: User) {
    let source = r#"#include <fcntl.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {
            chdir("/tmp");
            for (int depth = 0; depth < 5000; depth++) mkdir("d", 0700), chdir("d");
            return creat("file", 0600) < 0 || chmod(".", 0500);
        }"#;
    user.compile("dig", source, &[]);
    user.boxed("run ./dig").succeeds().says("kept from the /tmp");
    let clean = "ulimit -n 64; exec cudabox clean --kept";
    user.shell(clean).env_remove("XDG_CACHE_HOME").succeeds().says("removed ");
    assert!(entries(user.store().join("kept")).is_empty());
}
