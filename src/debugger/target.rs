//! Chooses which of a session's processes to attach to.

use crate::probe::descendants::ProcessInfo;

/// What the user has said about the process.
#[derive(Clone, Copy, Debug)]
pub enum TargetRequest {
    Any,
    Pid(u32),
    Rank(u32),
}

/// The processes that fit the request best. The choice is clear only if there is exactly one.
pub fn candidates(all: &[ProcessInfo], request: TargetRequest) -> Vec<&ProcessInfo> {
    let mut found: Vec<_> = match request {
        TargetRequest::Any => all.iter().collect(),
        TargetRequest::Pid(pid) => return all.iter().filter(|it| it.pid == pid).collect(),
        TargetRequest::Rank(rank) => all.iter().filter(|it| it.rank == Some(rank)).collect(),
    };
    let is_on_gpu = found.iter().any(|process| process.uses_gpu);
    found.retain(|process| process.uses_gpu == is_on_gpu);

    // A data loader's workers inherit their parent's rank and its open GPU.
    remove(&mut found, |process, other| process.is_fork && process.parent == other.pid);

    if let TargetRequest::Rank(_) = request {
        // Children inherit the rank, so choose the topmost process that is not a wrapper script.
        remove(&mut found, |process, other| is_shell(process) && !is_shell(other));
        remove(&mut found, |process, other| process.descends_from(other.pid, all));
    } else {
        // Prefer descendants: a shell, or a program such as torchrun, only waits for them.
        remove(&mut found, |process, other| other.descends_from(process.pid, all));
    }
    found
}

/// Removes each process for which `loses_to` holds with some other process in the list.
fn remove(found: &mut Vec<&ProcessInfo>, loses_to: impl Fn(&ProcessInfo, &ProcessInfo) -> bool) {
    let before = found.clone();
    found.retain(|process| !before.iter().any(|other| loses_to(process, other)));
}

fn is_shell(process: &ProcessInfo) -> bool {
    let shells = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];
    shells.contains(&process.name.as_str()) || process.name.ends_with(".sh")
}

#[cfg(test)]
mod tests {
    use super::TargetRequest::{Any, Pid, Rank};
    use super::*;

    /// Each process is `PID:PARENT:NAME:FLAGS`. A flag is `g` (on a GPU), `f` (forked) or a rank.
    fn processes(text: &str) -> Vec<ProcessInfo> {
        let process = |text: &str| {
            let [pid, parent, name, flags] = text.split(':').collect::<Vec<_>>()[..] else {
                panic!()
            };
            ProcessInfo {
                pid: pid.parse().unwrap(),
                parent: parent.parse().unwrap(),
                name: name.into(),
                rank: flags.chars().find_map(|flag| flag.to_digit(10)),
                uses_gpu: flags.contains('g'),
                is_fork: flags.contains('f'),
                ..ProcessInfo::default()
            }
        };
        text.split(' ').map(process).collect()
    }

    #[test]
    fn picks_the_process_that_does_the_work() {
        let torchrun = "2:1:torchrun: 3:2:py:0g 4:2:py:1g 5:4:py:1gf 6:4:py:1gf 7:3:py:0gf";
        for (tree, request, expected) in [
            ("2:1:app:", Any, &[2][..]),
            ("2:1:sh: 3:2:app:", Any, &[3]),
            ("2:1:sh: 3:2:app:g 4:2:tee:", Any, &[3]),
            ("2:1:py:g 3:2:py:gf 4:2:py:gf", Any, &[2]),
            ("2:1:py: 3:2:py:gf", Any, &[3]),
            ("2:1:sh: 3:2:sh:f 4:3:app:", Any, &[4]),
            (torchrun, Any, &[3, 4]),
            (torchrun, Rank(1), &[4]),
            (torchrun, Rank(2), &[]),
            (torchrun, Pid(5), &[5]),
            ("2:1:mpirun: 3:2:run.sh:1 4:3:py:1 5:4:py:1f 6:4:gcc:1", Rank(1), &[4]),
            ("2:1:mpirun: 3:2:py:1g 4:3:sh:1 5:4:py:1g", Rank(1), &[3]),
            ("2:1:mpirun: 3:2:sh:1", Rank(1), &[3]),
        ] {
            let all = processes(tree);
            let found: Vec<_> = candidates(&all, request).iter().map(|it| it.pid).collect();
            assert_eq!(found, expected, "{tree} {request:?}");
        }
    }
}
