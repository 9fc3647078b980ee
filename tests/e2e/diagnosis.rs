//! What is caught before `debug` starts, and what `doctor` reports.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::gpus::{DRIVER_NOT_LOADED, fit_cards};
use crate::lab::user::User;
use crate::lab::{LIBRARIES, SAMPLES};
use crate::support::Ready;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::{needs_root, snapshot, tests};

tests! {
    ONCE: [
        a_programs_kernels_are_checked_against_the_gpu,
        a_missing_debugger_back_end_is_named,
        yama_and_selinux_are_reported,
        leftovers_are_reported_with_their_owner,
    ],
    DOCKER: [doctor_tries_each_runtime_and_then_a_kernel],
    BWRAP: [a_box_whose_shell_fails_is_reported, a_machine_without_a_gpu_fails],
}

/// The checks by name, from a report in which some check has failed.
fn checks(command: &mut std::process::Command) -> serde_json::Map<String, Value> {
    let report: Value = serde_json::from_str(&command.run().exits(125).stdout).unwrap();
    assert_eq!(report["ok"], false);
    let checks = report["checks"].as_array().unwrap().iter().map(|check| {
        let needs_remedy = check["status"] == "failed" || check["status"] == "warning";
        assert!(!needs_remedy || check["remedies"][0].is_string(), "{check}");
        (check["name"].as_str().unwrap().to_owned(), check.clone())
    });
    checks.collect()
}

fn doctor(user: &User) -> std::process::Command {
    user.cudabox("doctor --json")
}

/// Builds `app` with these arguments. `kernel.cu` has a kernel.
pub fn nvcc(user: &User, flags: &str) {
    let planned = user.boxed(&format!("debug --dry-run {SAMPLES}/endless.cu")).succeeds().stdout;
    let compile = planned.lines().find_map(|line| line.strip_prefix("compile ")).unwrap();
    let nvcc = compile.split_whitespace().next().unwrap();
    user.file("kernel.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }");
    user.shell(&format!("{nvcc} -o app {flags}")).succeeds();
}

fn a_programs_kernels_are_checked_against_the_gpu(user: User) {
    user.file("host.cu", "int main() { cudaFree(0); }");
    let debug = |flags: &str| {
        nvcc(&user, flags);
        user.boxed("debug --dry-run ./app").run()
    };
    debug("-G -arch=sm_80 kernel.cu").exits(0).never_shows("note");
    debug("-Xlinker -s -arch=sm_86 kernel.cu")
        .exits(0)
        .prints("app has no device debug information: rebuild it with -g -G");
    debug("-arch=sm_90 host.cu").exits(0).never_shows("note");
    snapshot("no_code_for_gpu", &user, &debug("-G -arch=sm_75 kernel.cu"));
    // A newer driver can compile that PTX.
    user.nvml_answers("driver.cuda=13020");
    user.boxed("debug --dry-run ./app").succeeds();
}

fn a_missing_debugger_back_end_is_named(user: User) {
    let copy = format!("cp -r {LIBRARIES} lib && echo >lib/libcudadebugger.so.1");
    user.shell(&copy).succeeds();
    let lib = ("LD_LIBRARY_PATH", user.home.join("lib"));
    snapshot("no_back_end", &user, &user.boxed("debug true").envs([lib.clone()]).run());
    user.boxed("run true").envs([lib.clone()]).succeeds();

    let checks = checks(doctor(&user).envs([lib]));
    assert_eq!(checks["libcudadebugger"]["status"], "failed");
    assert_eq!(checks["libcuda"]["status"], "ok");
    assert_eq!(checks["kernel"]["status"], "skipped");
}

fn yama_and_selinux_are_reported(mut user: User) {
    user.covers("/proc/sys/kernel", &[("yama/ptrace_scope", "3\n")]);
    user.covers("/sys/fs", &[("selinux/enforce", "1")]);
    let ended = user.cudabox("doctor").run().exits(125).prints("Debugging a kernel would not work");
    ended.prints("Yama forbids all debugging").prints("SELinux");
}

fn a_machine_without_a_gpu_fails(mut user: User) {
    fit_cards(&mut user, &[]);
    user.nvml_answers(DRIVER_NOT_LOADED);
    let checks = checks(&mut doctor(&user));
    assert!(checks["driver"]["detail"].as_str().unwrap().contains("no NVIDIA GPU"));
    assert_eq!(checks["bwrap"]["status"], "ok");
}

fn leftovers_are_reported_with_their_owner(mut user: User) -> Ready {
    needs_root("to be two users")?;
    let tmp = user.covers("/tmp", &[("77/mine", "")]);
    for name in ["cuda-dbg", "4242"] {
        fs::create_dir(tmp.join(name)).unwrap();
        fs::set_permissions(tmp.join(name), Permissions::from_mode(0o700)).unwrap();
    }
    user.changes.push(Change::Bind("/dev/null".into(), "/etc/subuid".into()));
    let checks = checks(&mut doctor(&user));
    assert_eq!(
        checks["host's /tmp"]["causes"][0],
        "root has 2 leftovers there: /tmp/4242, /tmp/cuda-dbg"
    );
    assert_eq!(checks["subordinate IDs"]["status"], "warning");
    Ok(())
}

/// The stand-in driver runs no kernel, and `doctor` must notice.
fn doctor_tries_each_runtime_and_then_a_kernel(user: User) -> Ready {
    crate::lab::engines::Runtime::Podman.ready()?;
    let checks = checks(&mut doctor(&user));
    for name in ["driver", "GPU 0", "choice", "devices", "toolchain", "bwrap", "docker", "podman"] {
        assert_eq!(checks[name]["status"], "ok", "{}", checks[name]);
    }
    assert_eq!(checks["kernel"]["detail"], "cuda-gdb did not stop in the kernel");
    assert!(checks["kernel"]["causes"].to_string().contains("the CUDA driver is incomplete"));
    user.has_nothing_running();
    Ok(())
}

fn a_box_whose_shell_fails_is_reported(user: User) {
    let checks = checks(&mut user.cudabox("doctor --json --mount /bin/false:/bin/sh"));
    assert_eq!(checks["bwrap"]["detail"], "a shell in its box failed with status 1");
}
