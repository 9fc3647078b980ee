//! Finds the GPUs of the Slurm job that cudabox runs in, and the variables of parallel launchers.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;
use std::sync::OnceLock;

use crate::sys::command::output;

/// The Slurm job that cudabox runs in.
#[derive(Clone, Debug)]
pub struct SlurmJob {
    pub id: String,
    /// Its GPUs on this node, as a list of indices or UUIDs. `None` if Slurm does not say which they
    /// are: the job may then use each GPU that it can open.
    pub gpus: Option<String>,
}

pub fn job_id() -> Option<String> {
    env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty())
}

pub fn job() -> Option<SlurmJob> {
    static ASKED: OnceLock<Option<String>> = OnceLock::new();
    let id = job_id()?;
    // A batch job inherits SLURM_STEP_GPUS if it was submitted from another job's step.
    let numbered = env::var("SLURM_JOB_GPUS").or_else(|_| env::var("SLURM_STEP_GPUS")).ok();
    // The driver does not know Slurm's numbers for MIG instances, so use their UUIDs.
    let instances = env::var("CUDA_VISIBLE_DEVICES").ok().filter(|list| list.starts_with("MIG-"));
    let gpus = numbered.map(|numbered| instances.unwrap_or(numbered));
    Some(SlurmJob { gpus: gpus.or_else(|| ASKED.get_or_init(|| ask_for_gpus(&id)).clone()), id })
}

/// No variable lists the GPUs after `ssh` to a job's node, at a site where Slurm does not manage
/// GPUs, and in a job that was given none. Only Slurm can tell those apart.
fn ask_for_gpus(id: &str) -> Option<String> {
    let show = |arguments: [&str; 2]| {
        let mut command = Command::new("scontrol");
        command.args(["--details", "--oneliner", "show"]).args(arguments);
        output(command).map(|it| String::from_utf8_lossy(&it).into_owned()).unwrap_or_default()
    };
    let job = show(["job", id]);
    let Some(nodes) = values(&job, "NodeList").next() else {
        // `srun` and `sbatch` set this variable, and `ssh` does not.
        return env::var_os("SLURM_JOB_NODELIST").map(|_| String::new());
    };
    let has_gpus = |resources: &&str| resources.contains("gpu:");
    let allocations = BTreeSet::from_iter(values(&job, "GRES").filter(has_gpus));
    match Vec::from_iter(allocations)[..] {
        [] => values(&show(["node", nodes]), "Gres").find(has_gpus).map(|_| String::new()),
        [on_each_node] => indices(on_each_node),
        _ => None,
    }
}

/// The values of a key in `scontrol`'s output.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.split_whitespace().filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Turns `gpu:a100:3(IDX:0,2-3)` into `0,2,3`.
fn indices(allocation: &str) -> Option<String> {
    let lists = allocation
        .split("gpu:")
        .skip(1)
        .filter_map(|it| it.split_once("(IDX:")?.1.split(')').next());
    let mut indices = Vec::new();
    for range in lists.flat_map(|list| list.split(',')) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        indices.extend((first.parse::<u8>().ok()?..=last.parse().ok()?).map(|it| it.to_string()));
    }
    (!indices.is_empty()).then(|| indices.join(","))
}

/// The variables that hold a process's rank and the number of ranks, for Open MPI, MPICH, torchrun
/// and srun.
pub const RANKS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_gives_its_indices() {
        for (allocation, expected) in [
            ("gpu:1(IDX:3)", Some("3")),
            ("nic:1(IDX:7),gpu:a100:3(IDX:0,2-3),gpu:t4:1(IDX:5)", Some("0,2,3,5")),
            ("gpu:2(CNT:2)", None),
            ("gpu:2(IDX:N/A)", None),
        ] {
            assert_eq!(indices(allocation).as_deref(), expected, "{allocation}");
        }
    }
}
