//! Finds the GPUs of the Slurm job that cudabox runs in, and the variables of parallel launchers.

use std::env;
use std::process::Command;
use std::sync::OnceLock;

use crate::error::text_of;
use crate::sys::command::output;

/// The Slurm job that cudabox runs in.
#[derive(Clone, Debug)]
pub struct SlurmJob {
    pub id: String,
    pub gpus: Allocation,
}

/// A job's GPUs on this node.
#[derive(Clone, Debug)]
pub enum Allocation {
    /// A list of indices or UUIDs. It is empty if the job has no GPU here.
    Listed(String),
    /// Slurm does not say which they are, so the job may use each GPU that it can open.
    Unlisted,
    /// Slurm could not be asked, for this reason.
    Unknown(String),
}

pub fn job_id() -> Option<String> {
    env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty())
}

pub fn job() -> Option<SlurmJob> {
    static JOB: OnceLock<Option<SlurmJob>> = OnceLock::new();
    JOB.get_or_init(|| job_id().map(|id| SlurmJob { gpus: allocation(&id), id })).clone()
}

fn allocation(id: &str) -> Allocation {
    let [of_job, of_step] = ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"].map(|name| env::var(name).ok());
    // A batch job inherits the list of the step that has submitted it. A step inherits the list of
    // its batch job, which may be that of another node.
    let is_batch = of_job.is_some() || env::var("ENVIRONMENT").is_ok_and(|it| it == "BATCH");
    let may_be_inherited = is_batch && of_step.is_some() && of_step != of_job;
    let found = match of_job.or(of_step).map(Allocation::Listed) {
        Some(listed) if may_be_inherited => ask_slurm(id).unwrap_or(listed),
        Some(listed) => listed,
        // `srun` and `sbatch` set this variable, and `ssh` does not.
        None if env::var_os("SLURM_JOB_NODELIST").is_some() => {
            ask_slurm(id).unwrap_or_else(Allocation::Unknown)
        }
        None => ask_slurm(id).unwrap_or(Allocation::Unlisted),
    };
    // The driver does not know Slurm's numbers for MIG instances, so use their UUIDs.
    let instances = env::var("CUDA_VISIBLE_DEVICES").ok().filter(|list| list.starts_with("MIG-"));
    match (found, instances) {
        (Allocation::Listed(list), Some(uuids)) if !list.is_empty() => Allocation::Listed(uuids),
        (found, _) => found,
    }
}

/// No variable lists the GPUs after `ssh` to a job's node, at a site where Slurm does not manage
/// GPUs, and in a job that was given none. Only Slurm can tell those apart.
fn ask_slurm(id: &str) -> Result<Allocation, String> {
    let job = show(&["job", id])?;
    let Some(all_nodes) = values(&job, "NodeList").next() else {
        return Err(job.lines().next().unwrap_or("it gave no answer").into());
    };
    let (has_gpus, none) = (|it: &str| it.contains("gpu:"), Allocation::Listed(String::new()));
    if !values(&job, "GRES").any(has_gpus) {
        let are_managed = values(&show(&["node", all_nodes])?, "Gres").any(has_gpus);
        return Ok(if are_managed { none } else { Allocation::Unlisted });
    }
    let own_names = env::var("SLURMD_NODENAME").or_else(|_| show(&["aliases"]))?;
    let is_own = |node: &str| own_names.split_whitespace().any(|it| it == node);
    for (nodes, resources) in values(&job, "Nodes").zip(values(&job, "GRES")) {
        if has_gpus(resources) && show(&["hostnames", nodes])?.lines().any(is_own) {
            return Ok(indices(resources).map_or(Allocation::Unlisted, Allocation::Listed));
        }
    }
    Ok(none)
}

fn show(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("scontrol");
    command.args(["--details", "--oneliner", "show"]).args(arguments);
    let printed = output(command).map_err(|error| text_of(&error))?;
    Ok(String::from_utf8_lossy(&printed).into())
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
