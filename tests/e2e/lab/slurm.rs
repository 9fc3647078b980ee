//! A real Slurm cluster of one node, on loopback, whose GPUs are the lab's four stand-ins.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::engines::installed;
use crate::support::run::Run;
use crate::support::sshd::free_port;
use crate::support::{Ready, eventually};

pub fn ready() -> Ready {
    crate::support::needs_root("to run Slurm")?;
    installed(&["munged", "slurmctld", "slurmd", "srun"])?;
    static STARTED: OnceLock<()> = OnceLock::new();
    STARTED.get_or_init(start);
    Ok(())
}

#[expect(clippy::zombie_processes, reason = "the daemons end with the lab")]
fn start() {
    let settings = format!(
        "ClusterName=lab\nSlurmctldHost=localhost\nSlurmctldPort={}\nSlurmdPort={}\nSlurmUser=root\n\
         CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nAuthInfo=socket=/run/slurm/munge\n\
         StateSaveLocation=/run/slurm/state\nSlurmdSpoolDir=/run/slurm/spool\nMailProg=/bin/true\n\
         ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
         SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\n\
         GresTypes=gpu\nNodeName=localhost CPUs=8 Gres=gpu:4\nPartitionName=all Nodes=ALL Default=YES\n",
        free_port(),
        free_port()
    );
    for directory in ["/etc/slurm", "/run/slurm/state", "/run/slurm/spool"] {
        fs::create_dir_all(directory).unwrap();
    }
    fs::write("/etc/slurm/slurm.conf", settings).unwrap();
    fs::write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-3]\n").unwrap();
    // Under that name the daemons listen on loopback alone.
    let script = "hostname localhost; cd /run/slurm; mungekey --create --keyfile=key; \
                  munged --force --key-file=$PWD/key --socket=$PWD/munge --pid-file=$PWD/pid \
                  --log-file=$PWD/log --seed-file=$PWD/seed; slurmctld -D & exec slurmd -D";
    let log = fs::File::create("/srv/lab/slurm.log").unwrap();
    Command::new("unshare")
        .args(["--uts", "sh", "-ec", script])
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    eventually("Slurm's node is idle", || Command::new("sinfo").run().stdout.contains("idle "));
}
