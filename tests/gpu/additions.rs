//! What `debug` and `attach` add to cuda-gdb, in real kernels.

use std::io::Read;

use crate::reports::needs_modules_of;
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("a_condition_picks_a_thread", a_condition_picks_a_thread),
    ("a_kernel_without_debug_information_is_explained", a_kernel_without_g_is_explained),
    ("an_extension_has_locals_and_a_python_stack", an_extension_has_locals),
    ("a_triton_kernel_has_locals", a_triton_kernel_has_locals),
    ("a_cupy_kernel_has_its_source", a_cupy_kernel_has_its_source),
    ("a_numba_kernel_has_locals", a_numba_kernel_has_locals),
    ("one_rank_stops_in_its_kernel", one_rank_stops_in_its_kernel),
    ("a_failed_launch_is_shown", a_failed_launch_is_shown),
    ("stops_at_a_jax_launch", stops_at_a_jax_launch),
    ("attach_takes_a_job_that_is_in_no_box", attach_takes_a_job_that_is_in_no_box),
];

const DRIVER_LOG: &str = "Cuda Driver error detected";

fn debug(workspace: &Workspace, arguments: &str) -> Result<Ended, String> {
    let program = arguments.rsplit(' ').next().unwrap();
    needs_modules_of(workspace, program)?;
    Ok(workspace.boxed(&format!("debug --batch {arguments}")).run())
}

fn a_condition_picks_a_thread(workspace: &Workspace) -> Ready {
    let stop = "--break 'matmul.cu:18 if row == 37 && column == 0'";
    let ended = debug(workspace, &format!("{stop} --ex 'print row' --ex 'print sum' matmul.cu"))?;
    ended.exits(0).prints("$1 = 37\n$2 = 0\n").never_shows("New Thread");
    Ok(())
}

fn a_kernel_without_g_is_explained(workspace: &Workspace) -> Ready {
    workspace.build_with("matmul", "-O2")?;
    let ended = debug(workspace, "--break matmul.cu:18 ./matmul")?;
    ended.exits(1).says("was never hit").says("nvcc -g -G");
    Ok(())
}

fn an_extension_has_locals(workspace: &Workspace) -> Ready {
    let commands = "--break shift_left --ex 'info args' --ex py-bt";
    let ended = debug(workspace, &format!("--device-debug {commands} torch_extension.py"))?;
    let ended = ended.exits(0).prints("values = 0x").prints("<module> at ");
    ended.never_shows(DRIVER_LOG);
    Ok(())
}

fn a_triton_kernel_has_locals(workspace: &Workspace) -> Ready {
    let commands = "--break triton_fault.py:11 --ex 'info locals'";
    let ended = debug(workspace, &format!("--device-debug {commands} triton_fault.py"))?;
    ended.exits(0).prints("tl.store(target + offsets").prints("offsets = ").never_shows(DRIVER_LOG);
    Ok(())
}

fn a_cupy_kernel_has_its_source(workspace: &Workspace) -> Ready {
    let ended =
        debug(workspace, "--device-debug --break shift_left --ex 'info args' cupy_fault.py")?;
    ended.exits(0).prints("values[threadIdx.x - 1] = 1;").prints("values = 0x");
    Ok(())
}

fn a_numba_kernel_has_locals(workspace: &Workspace) -> Ready {
    let commands = "--break numba_fault.py:12 --ex 'print index'";
    let ended = debug(workspace, &format!("--device-debug {commands} numba_fault.py"))?;
    ended.exits(0).prints("picked[position] = values[index]").prints("$1 = 1099511627776");
    Ok(())
}

fn one_rank_stops_in_its_kernel(workspace: &Workspace) -> Ready {
    let job = "torchrun --standalone --nproc-per-node 2 ranks_overrun.py";
    let ended = debug(
        workspace,
        &format!("--rank 1 --break ranks_overrun.py:12 --ex 'show environment RANK' {job}"),
    )?;
    ended.exits(0).prints("CUDA thread hit Breakpoint 1").prints("RANK = 1");
    Ok(())
}

fn a_failed_launch_is_shown(workspace: &Workspace) -> Ready {
    debug(workspace, "--ex run bad_launch.cu")?.says("API error detected: cudaLaunchKernel");
    Ok(())
}

fn stops_at_a_jax_launch(workspace: &Workspace) -> Ready {
    let commands = "--ex 'set cuda break_on_launch application' --ex run --ex 'info cuda kernels'";
    debug(workspace, &format!("{commands} jax_correct.py"))?
        .prints("Switching focus to CUDA kernel");
    Ok(())
}

fn attach_takes_a_job_that_is_in_no_box(workspace: &Workspace) -> Ready {
    workspace.build("endless")?;
    let mut job = workspace.command("./endless").start();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let ended =
        workspace.cudabox(&format!("attach --batch --ex 'print left % 2' {}", job.id())).run();
    job.kill().unwrap();
    Ended::of(job);
    ended.prints("count_down").prints("$1 = 1");
    Ok(())
}
