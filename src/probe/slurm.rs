//! Reads the environment variables that are set by Slurm and by parallel launchers such as
//! `mpirun`.

use std::env;

/// The Slurm job that cudabox runs in.
#[derive(Clone, Debug)]
pub struct SlurmJob {
    pub id: String,
    /// Its GPUs on this node, as a list of indices or UUIDs.
    pub gpus: String,
}

pub fn job() -> Option<SlurmJob> {
    let id = env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty())?;
    let numbered = env::var("SLURM_STEP_GPUS").or_else(|_| env::var("SLURM_JOB_GPUS")).ok();
    // The driver does not know Slurm's numbers for MIG instances, so use their UUIDs.
    let instances = env::var("CUDA_VISIBLE_DEVICES").ok().filter(|list| list.starts_with("MIG-"));
    let gpus = numbered.map(|numbered| instances.unwrap_or(numbered));
    Some(SlurmJob { id, gpus: gpus.unwrap_or_default() })
}

/// The variables that hold a process's rank and the number of ranks, for Open MPI, MPICH, torchrun
/// and srun.
pub const RANKS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];
