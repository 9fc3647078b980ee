//! Tests boxes under real Slurm, and real MPI ranks in one box.

use rustix::process::Signal;

use crate::editors::PROGRAM;
use crate::gpus::{picked, plan, states};
use crate::lab::engines::installed;
use crate::lab::slurm;
use crate::lab::user::{PATH, User};
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    ONCE: [
        a_job_gets_its_gpus_where_slurm_hides_the_rest,
        a_site_that_does_not_manage_gpus_leaves_them_all,
        each_node_of_a_job_has_its_own_list,
        ranks_share_one_box,
    ],
    DOCKER: [a_job_never_falls_back_to_an_engine],
    BWRAP: [each_job_gets_its_own_gpus_and_no_others],
}

/// These checks share one test, because the cluster has only four GPUs.
fn each_job_gets_its_own_gpus_and_no_others(user: User) -> Ready {
    slurm::ready()?;
    user.uses_machine("four-free");
    let srun = |options: &str, command: &str| user.shell(&format!("exec srun {options} {command}"));
    let hold = |gpus: u32| {
        let script = "printf +; echo /dev/nvidia[0-9]; read line";
        RunningBox::of(&mut srun(
            &format!("--unbuffered --gres=gpu:{gpus}"),
            &format!("cudabox run sh -c '{script}'"),
        ))
    };
    let jobs = [1, 1, 2].map(hold);
    assert_eq!(states(&user), ["leased"; 4]);
    let nodes = jobs.map(|job| job.release().stdout);
    assert_eq!(nodes, ["/dev/nvidia0\n", "/dev/nvidia1\n", "/dev/nvidia2 /dev/nvidia3\n"]);

    // The job cannot get another GPU by removing the variable that Slurm set.
    let outside = "env -u CUDA_VISIBLE_DEVICES cudabox run --gpu 3 true";
    srun("--gres=gpu:1", outside).run().exits(125).says("outside Slurm job");
    srun("", "cudabox run true").run().exits(125).says("srun --gres=gpu:1");
    srun("--ntasks=2", "cudabox run --no-gpu true").succeeds().says("this is one of 2 ranks");

    // `ssh` to a job's node sets only the job's ID.
    let adopted = "sh -c 'env -i SLURM_JOB_ID=$SLURM_JOB_ID PATH=$PATH HOME=$HOME STAND_IN_NVML=$STAND_IN_NVML \
                   LD_LIBRARY_PATH=$LD_LIBRARY_PATH cudabox gpus'";
    let first = hold(1);
    let listing = srun("--gres=gpu:2", adopted).succeeds().stdout;
    let is_free = Vec::from_iter(listing.lines().skip(1).map(|line| line.contains(" free ")));
    assert_eq!(is_free, [false, true, true, false], "{listing}");
    srun("", adopted).succeeds().never_shows(" free ");
    first.release();

    // The batch job inherits the variables of the step that submits it.
    user.file("batch.sh", "#!/bin/sh\ncudabox run sh -c 'echo /dev/nvidia[0-9]'");
    srun("--gres=gpu:1", "sbatch --wait --gres=gpu:2 --output batch.out batch.sh").succeeds();
    user.shell("cat batch.out").succeeds().prints("/dev/nvidia1 /dev/nvidia2\n");
    srun("--gres=gpu:1", "sbatch --wait --output batch.out batch.sh").run().exits(125);
    user.shell("cat batch.out").succeeds().prints("outside Slurm job");

    user.compile("app", PROGRAM, &[]);
    let mut terminal = Terminal::start(&mut srun("--pty --gres=gpu:1", "cudabox debug ./app"));
    terminal
        .shows(PROMPT)
        .enter("run")
        .shows("spinning\r")
        .press(CTRL_C)
        .shows("SIGINT")
        .shows(PROMPT);
    terminal.press(CTRL_C).shows("Quit").shows(PROMPT).enter("print 6 * 7").shows("= 42");
    terminal.enter("continue").shows("Continuing");
    user.shell("scancel --me").succeeds();
    eventually("srun ends", || terminal.child.try_wait().unwrap().is_some());
    user.has_no_process_left();
    assert_eq!(states(&user), ["free"; 4]);
    Ok(())
}

/// Simulates Slurm's device limits: the driver shows only the job's cards, numbered from zero.
fn a_job_gets_its_gpus_where_slurm_hides_the_rest(user: User) {
    user.uses_machine("all-busy");
    let job = [("SLURM_JOB_ID", "7"), ("SLURM_STEP_GPUS", "5,6"), ("CUDA_VISIBLE_DEVICES", "0,1")];
    assert_eq!(picked(&plan(&user, "").envs(job).succeeds()), "0,1");
}

fn a_site_that_does_not_manage_gpus_leaves_them_all(user: User) {
    user.uses_machine("four-free");
    user.executable("bin/scontrol", "#!/bin/sh\necho JobId=7 NodeList=n1 GRES= Gres=\\(null\\)");
    let path = format!("{}/bin:{PATH}", user.home.display());
    let job = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_NODELIST", "n1"), ("PATH", &path)];
    assert_eq!(picked(&plan(&user, "--gpu-count all").envs(job).succeeds()), "0,1,2,3");
    // Where Slurm cannot be asked, only a login through `ssh` gets them.
    user.executable("bin/scontrol", "#!/bin/sh\necho Socket timed out >&2; exit 1");
    plan(&user, "").envs(job).run().exits(125).says("job 7, and scontrol failed: Socket timed out");
    plan(&user, "").envs(job).env_remove("SLURM_JOB_NODELIST").succeeds();
}

fn each_node_of_a_job_has_its_own_list(user: User) {
    user.uses_machine("four-free");
    let scontrol = "#!/bin/sh\ncase $4 in
        job) echo 'NodeList=n[1-3] Nodes=n1 GRES=gpu:2(IDX:0-1) Nodes=n2 GRES= Nodes=n3 GRES=gpu:2(IDX:2-3)';;
        hostnames) echo $5;;
        aliases) echo $NODE;;
        esac";
    user.executable("bin/scontrol", scontrol);
    let on = |node: &str| {
        let mut command = plan(&user, "--gpu-count all");
        command.env("PATH", format!("{}/bin:{PATH}", user.home.display()));
        command.envs([("SLURM_JOB_ID", "7"), ("NODE", node)]);
        command
    };
    assert_eq!(picked(&on("n1").succeeds()), "0,1");
    let step_of_batch_job = [("SLURM_JOB_GPUS", "0,1"), ("SLURM_STEP_GPUS", "2,3")];
    assert_eq!(picked(&on("n3").envs(step_of_batch_job).succeeds()), "2,3");
    for node in ["n2", "login"] {
        on(node).run().exits(125).says("outside Slurm job 7");
    }
}

fn a_job_never_falls_back_to_an_engine(user: User) {
    let mut command = crate::runtimes::without_namespaces(&user, "run --no-gpu /bin/true");
    command.succeeds().says("on docker");
    command.env("SLURM_JOB_ID", "7").succeeds().says("the runtime is landlock");
}

/// It declares Open MPI's functions itself, so that the test needs no development package.
const RANK: &str = r#"#include <sys/prctl.h>
    #include <unistd.h>
    extern char ompi_mpi_comm_world;
    int MPI_Init(void *, void *), MPI_Comm_rank(void *, int *), MPI_Barrier(void *), rank;
    int main(void) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        MPI_Init(0, 0);
        MPI_Comm_rank(&ompi_mpi_comm_world, &rank);
        MPI_Barrier(&ompi_mpi_comm_world);
        if (rank == 0) write(1, "+\n", 2);
        for (;;) usleep(1000);
    }"#;

fn ranks_share_one_box(user: User) -> Ready {
    installed(&["mpirun"])?;
    user.compile("rank", RANK, &["-l:libmpi.so.40"]);
    let mpirun =
        "mpirun -n 2 --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo ./rank";
    let running = RunningBox::of(
        &mut user.boxed(&format!("run --name mpi --gpu-count 2 --toolchain 12 {mpirun}")),
    );
    user.cudabox("attach mpi --rank 1 --batch --ex 'print rank'").succeeds().prints("$1 = 1");
    running.signal(Signal::TERM);
    running.ends();
    user.has_no_process_left();
    Ok(())
}
