//! A launch inside a session uses that session's GPUs.

use crate::gpus::states;
use crate::lab::machine::uuid;
use crate::lab::user::User;
use crate::support::run::Run;
use crate::tests;

tests! {
    WITH_NAMESPACES: [a_makefile_under_cudabox_run_can_use_cudabox],
    ONCE: [a_session_without_a_box_is_found_by_its_lease],
    BWRAP: [an_inner_launch_cannot_have_other_gpus],
}

fn a_makefile_under_cudabox_run_can_use_cudabox(user: User) {
    user.compile("app", "int main(void) {}", &[]);
    user.directory("view");
    // The outer launch has applied these. They must not make the inner one fail.
    user.file(
        "cudabox.yaml",
        format!("gpu: 1\nnetwork: none\nmounts: [view:{}/view]", user.home.display()),
    );
    let makefile = "all:\n\t-cudabox check --raw ./app\n\
                    \tcudabox debug --batch --ex run ./app\n\
                    \tcudabox run sh -c 'echo [$$CUDA_VISIBLE_DEVICES]'";
    user.file("Makefile", makefile);
    let ended =
        user.boxed("run make").succeeds().prints("COMPUTE-SANITIZER").prints("exited normally");
    let ended = ended.prints("[0]").says("inside another session").never_shows("kept");
    assert_eq!(ended.stderr.matches("GPU 1 (RTX A6000").count(), 4, "{}", ended.stderr);
    assert_eq!(states(&user)[1], "free");
    user.has_nothing_running();
}

fn an_inner_launch_cannot_have_other_gpus(user: User) {
    user.uses_machine("four-free");
    let inner = |outer: &str, inner: &str| {
        user.boxed(&format!("run {outer} cudabox run {inner} printenv CUDA_VISIBLE_DEVICES")).run()
    };
    inner("--gpu 1,2", "").exits(0).prints("0,1\n");
    inner("--gpu 1,2", "--gpu 2").exits(0).prints(&format!("{}\n", uuid(user.number, 2)));
    inner("--gpu 1,2", "--gpu 3").exits(125);
    inner("--gpu 1", "--gpu-count 2 --wait").exits(125);
    assert_eq!(inner("--gpu 1", "--no-gpu").exits(0).stdout, "\n");
    assert_eq!(inner("--no-gpu", "").exits(0).stdout, "\n");
}

fn a_session_without_a_box_is_found_by_its_lease(user: User) {
    let outer = "run --runtime none sh -c 'cudabox run true; echo $CUDABOX_SESSION'";
    let ended = user.cudabox(outer).succeeds().says("inside another session");

    // The variable has outlived its session, as it would in a tmux server.
    let mut later = user.boxed("run cudabox ps");
    let later = later.env("CUDABOX_SESSION", ended.stdout.trim()).succeeds();
    later.never_shows("inside another session");
}
