//! The main job: cuda-gdb stops in real kernels.

use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("breaks_in_a_kernel_and_prints_a_local", breaks_in_a_kernel_and_prints_a_local),
    ("stops_at_an_out_of_bounds_write", stops_at_an_out_of_bounds_write),
    ("ctrl_c_interrupts_an_endless_kernel", ctrl_c_interrupts_an_endless_kernel),
    ("a_killed_session_releases_the_gpu", a_killed_session_releases_the_gpu),
    ("stops_at_a_pytorch_launch", stops_at_a_pytorch_launch),
    ("with_no_gpu_cuda_finds_no_device", with_no_gpu_cuda_finds_no_device),
];

fn breaks_in_a_kernel_and_prints_a_local(workspace: &Workspace) -> Ready {
    let commands = "--ex 'tbreak reverse_bits' --ex run --ex 'cuda thread 5' --ex 'next 4' \
                    --ex 'print byte' --ex 'print /t nibbles' --ex 'print /t bits' --ex continue";
    let ended = workspace.boxed(&format!("debug --batch {commands} bitreverse.cu")).succeeds();
    let ended = ended.prints("thread (5,0,0)").prints("$1 = 5\n$2 = 1010000\n$3 = 100000\n");
    let ended = ended.prints("128 of 256 bytes are wrong").prints("exited with code 01");
    ended.never_shows("randomization").never_shows("kept");
    Ok(())
}

fn stops_at_an_out_of_bounds_write(workspace: &Workspace) -> Ready {
    let ended =
        workspace.boxed("debug --batch --ex run --ex 'print to' out_of_bounds.cu").succeeds();
    ended.prints("CUDA Exception").prints("shift_left").prints("$1 = 4294967295");
    Ok(())
}

/// At a prompt, with the endless kernel stopped by Ctrl-C.
fn interrupted(workspace: &Workspace) -> Terminal {
    let mut terminal = Terminal::start(&mut workspace.boxed("debug endless.cu"));
    terminal.shows(PROMPT).enter("run").shows("launched");
    // The even threads need a moment to finish.
    std::thread::sleep(std::time::Duration::from_secs(1));
    terminal.press(CTRL_C).shows("SIGINT").shows("count_down").shows(PROMPT);
    terminal
}

fn ctrl_c_interrupts_an_endless_kernel(workspace: &Workspace) -> Ready {
    let mut terminal = interrupted(workspace);
    terminal.enter("print left % 2").shows(" = 1\r\n").shows(PROMPT);
    terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));
    Ok(())
}

fn a_killed_session_releases_the_gpu(workspace: &Workspace) -> Ready {
    let is_on_a_gpu = || workspace.cudabox("gpus --json").succeeds().stdout.contains("\"endless\"");
    let mut terminal = interrupted(workspace);
    assert!(is_on_a_gpu());
    terminal.child.kill().unwrap();
    terminal.ends_with(None);
    eventually("the GPU is free", || !is_on_a_gpu());
    workspace.boxed("run true").succeeds().never_shows("kept");
    Ok(())
}

fn stops_at_a_pytorch_launch(workspace: &Workspace) -> Ready {
    let has_torch = workspace.command("sh").args(["-c", "python3 -c 'import torch'"]).run();
    (has_torch.status == Some(0)).then_some(()).ok_or("needs PyTorch for python3")?;
    let commands = "--ex 'set cuda break_on_launch application' --ex run --ex 'info cuda kernels'";
    let program = "import torch; print(torch.ones(8, device='cuda'))";
    let ended =
        workspace.boxed(&format!("debug --batch {commands} python3 -c")).arg(program).succeeds();
    ended.prints("Switching focus to CUDA kernel").prints("elementwise_kernel");
    Ok(())
}

fn with_no_gpu_cuda_finds_no_device(workspace: &Workspace) -> Ready {
    // With the variable gone, only the missing device nodes hide the GPU.
    workspace.build("bitreverse")?;
    let ended = workspace.boxed("run --no-gpu env -u CUDA_VISIBLE_DEVICES ./bitreverse").run();
    ended.says("no CUDA-capable device");
    Ok(())
}
