//! Gathers facts about this machine. The decisions based on them are in `select` and `plan`.

pub mod descendants;
pub mod devices;
pub mod display;
pub mod driver;
pub mod dump;
pub mod facts;
pub mod gpu;
pub mod imports;
pub mod kernels;
pub mod libraries;
pub mod machine;
pub mod mounts;
pub mod nvml;
pub mod pci;
pub mod prerequisites;
pub mod process;
pub mod program;
pub mod slurm;
pub mod storage;
pub mod tmp;
pub mod tmpdir;
pub mod toolkit;
pub mod user;
pub mod yama;
