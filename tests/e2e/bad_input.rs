//! Bad input gets one clear error, with the right status, before anything is started.

use std::fs;

use crate::lab::user::User;
use crate::support::namespace::Change;
use crate::support::run::{Ended, Run};
use crate::{snapshot, tests};

tests! {
    ONCE: [
        programs_that_cannot_start,
        a_missing_library_is_named_and_can_be_supplied,
        sources_that_cannot_be_compiled,
        options_that_would_undo_the_box,
        wrong_usage,
        common_mistakes_are_pointed_out,
        a_full_disk,
        a_missing_device_node,
    ],
}

#[track_caller]
fn refused(user: &User, arguments: &str, status: i32) -> Ended {
    let ended = user.cudabox(arguments).run().exits(status).says("hint: ");
    assert_eq!(
        (ended.stderr.matches("error: ").count(), ended.stdout.as_str()),
        (1, ""),
        "{ended:?}"
    );
    assert!(!user.store().exists(), "{arguments} started something");
    ended
}

fn programs_that_cannot_start(user: User) {
    let program = fs::read(user.compile("app", "int main(void) {}", &[])).unwrap();
    let mut for_arm = program.clone();
    for_arm[18] = if cfg!(target_arch = "aarch64") { 62 } else { 183 };
    user.executable("foreign", for_arm);
    user.executable("truncated", &program[..2000]);
    user.file("plain", &program);
    user.directory("build");
    user.executable("crlf", "#!/bin/sh\r\necho\r\n");
    user.executable("orphan", "#!/usr/bin/env python9\n");
    user.executable("recursive", "#!./recursive\n");
    user.compile("other-loader", "int main(void) {}", &["-Wl,--dynamic-linker=/lib/ld-other.so"]);
    for (name, status, cause) in [
        ("./missing", 127, "/missing does not exist"),
        ("app", 127, "write ./app"),
        ("''", 127, "no program '' on PATH"),
        ("./plain", 126, "chmod +x"),
        ("./build", 126, "it is a directory"),
        ("/dev/null", 126, "not a regular file"),
        ("./foreign", 126, "it is built for "),
        ("./truncated", 126, "damaged or truncated"),
        ("./crlf", 126, "ends in CRLF"),
        ("./orphan", 126, "asks for python9"),
        ("./recursive", 126, "too many other scripts"),
        ("./other-loader", 126, "its loader /lib/ld-other.so is missing"),
    ] {
        for verb in ["run", "debug"] {
            refused(&user, &format!("{verb} {name}"), status).says(cause);
        }
    }
    user.executable("bare", "echo no first line\n");
    refused(&user, "debug ./bare", 126).says("nor a script with a #! line");
    user.cudabox("run ./bare").succeeds().prints("no first line");
}

fn a_missing_library_is_named_and_can_be_supplied(user: User) {
    user.compile("lib/libsix.so", "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    user.compile("app", "int six(void); int main(void) { return six(); }", &["-Llib", "-lsix"]);
    snapshot("missing_library", &user, &refused(&user, "debug ./app", 126));
    user.cudabox("run --env LD_LIBRARY_PATH=lib ./app").run().exits(6);
}

fn sources_that_cannot_be_compiled(user: User) {
    refused(&user, "debug missing.cu", 127).says("missing.cu does not exist");
    user.file("$(touch owned).cu", "");
    refused(&user, "debug '$(touch owned).cu'", 125).says("nvcc cannot take a path with '$' in it");

    user.file("it's a.cu", "int main() { return undeclared; }");
    let ended = user.cudabox("debug --batch \"it's a.cu\"").run().exits(125);
    assert_eq!(ended.says("\"undeclared\" is undefined").says("nvcc failed").stdout, "");
}

fn options_that_would_undo_the_box(user: User) {
    std::os::unix::fs::symlink("/dev/nvidia2", user.home.join("innocent")).unwrap();
    for (options, cause) in [
        ("--device /dev/nvidia2", "is a GPU or display device"),
        ("--device innocent", "is a GPU or display device"),
        ("--device /dev/nvidia-modeset", "is a GPU or display device"),
        ("--device /dev/dri", "is a GPU or display device"),
        ("--device /dev", "is a GPU or display device"),
        ("--device nvml", "it is not a device node"),
        ("--device /dev/missing", "No such file"),
        ("--mount innocent", "it is a device"),
        ("--mount /dev/dri", "the host's devices"),
        ("--mount /:/srv", "the host's devices"),
        ("--mount /tmp", "a display's socket"),
        ("--mount run:/usr", "which programs need to start"),
        ("--mount missing", "No such file"),
        ("--mount run:/srv/missing", "the target /srv/missing does not exist"),
        ("--mount nvml:/srv", "only one of it and /srv is a directory"),
        ("--env DISPLAY=:0", "a box has no display"),
        ("--env CUDA_VISIBLE_DEVICES=0,1", "choose GPUs with --gpu"),
        ("--env =hush", "not a variable's name"),
        ("--runtime none --network none", "cannot turn off the network"),
        ("--runtime none --tmp private", "cannot make /tmp private"),
        ("--toolchain /srv", "there is no cuda-gdb at /srv"),
    ] {
        refused(&user, &format!("run {options} true"), 125).says(cause).never_shows("hush");
    }
}

fn wrong_usage(user: User) {
    for arguments in [
        "",
        "debug",
        "debug --frobnicate true",
        "run --gpu zero true",
        "run --gpu-count 0 true",
        "run --gpu 1 --no-gpu true",
        "run --name ../up true",
        "run --runtime lxc true",
        "run --toolchain 11 true",
    ] {
        assert_eq!(user.cudabox(arguments).run().exits(2).stdout, "");
    }
}

fn common_mistakes_are_pointed_out(user: User) {
    user.uses_machine("one-card-desktop");
    user.file("kernel.cu", "");
    user.file("gpu.nvcudmp", "");
    for (arguments, status, tip) in [
        ("debug -ex run true", 2, "write --ex"),
        ("debug -batch true", 2, "write --batch"),
        ("run --gpu all true", 2, "write --gpu-count all"),
        ("run --wait 10m true", 127, "write --wait=10m"),
        ("debug true --allow-display", 125, "put --allow-display before the program"),
        ("run kernel.cu", 127, "compile such a file first"),
        ("debug ./gpu.nvcudmp", 126, "cudabox core"),
    ] {
        user.cudabox(arguments).run().exits(status).says(tip);
    }
}

fn a_full_disk(mut user: User) {
    let full = ["/tmp".into(), "/var/tmp".into(), user.directory("state")];
    user.changes = full.map(|path| Change::Empty(path, 4)).into();
    let script = "for disk in /tmp /var/tmp state; do head -c 4096 /dev/zero >$disk/filler; done; \
                  XDG_STATE_HOME=$HOME/state cudabox run true";
    let ended = user.shell(script).run().exits(125).says("nowhere to keep the box's /tmp");
    assert_eq!(ended.stderr.matches("No space left on device").count(), 3);
}

fn a_missing_device_node(user: User) {
    user.nvml_answers("1.minor=9");
    refused(&user, "run true", 125).says("the driver's /dev/nvidia9 is missing");
}
