//! Table tests: particular machines and requests, with the expected choice or refusal.

use super::*;
use crate::config::{Count, Policy, Request};
use crate::lease::{GpuKey, Share};
use crate::probe::gpu::{Capability, ComputeMode, Facts, Gpu, Uuid};
use crate::probe::slurm::{Allocation, SlurmJob};

fn idle_gpus(count: u32) -> Vec<Gpu> {
    let facts = Facts {
        minor: None,
        capability: Capability(8, 6),
        memory: None,
        display_active: Some(false),
        connectors: Vec::new(),
        compute_mode: ComputeMode::Shared,
        partitioned: false,
        graphics: Some(Vec::new()),
        compute: Some(Vec::new()),
    };
    let gpu = |index| Gpu {
        index,
        uuid: Some(Uuid(format!("GPU-a{index}"))),
        name: "card".into(),
        pci: None,
        mig: None,
        facts: Ok(facts.clone()),
    };
    (0..count).map(gpu).collect()
}

/// `is_own` is `None` if nobody holds the GPU.
pub(super) fn lease_state(is_own: Option<bool>, is_reserved: bool) -> Option<LeaseState> {
    let held = is_own.map(|is_own| LeaseState {
        reason: "held".into(),
        is_own,
        is_partly_own: is_own,
        is_reserved: false,
    });
    if is_reserved { Some(LeaseState::reserved(held)) } else { held }
}

/// One letter for each GPU: `-` is free, `m` is held by this user and `o` by another user. `_`, `M`
/// and `O` mean the same, except that a launch in the queue also needs the GPU.
fn statuses(leases: &str) -> Vec<GpuStatus> {
    let gpus = idle_gpus(leases.len() as u32);
    let lease = |(gpu, letter): (&Gpu, char)| {
        let is_own = letter.is_alphabetic().then_some("mM".contains(letter));
        Some((GpuKey::of(gpu), lease_state(is_own, "MO_".contains(letter))?))
    };
    let leases = gpus.iter().zip(leases.chars()).filter_map(lease).collect();
    judge(&gpus, &Constraints { leases, ..Constraints::default() })
}

fn indices<'a>(statuses: impl IntoIterator<Item = &'a GpuStatus>) -> Vec<u32> {
    statuses.into_iter().map(|status| status.gpu.index).collect()
}

#[test]
fn the_choice_respects_holders_waiters_and_the_quota() {
    let count = |text: &str| Request::Count(text.parse::<Count>().unwrap());
    let id = |text: &str| text.parse().unwrap();
    let named = |text| Request::Named(vec![id(text)]);
    let none_free = || Err(Refusal::TooFew { wanted: 1 });
    let at_limit = Quota { most: 1, held: 1 };
    for (leases, request, share, quota, expected) in [
        ("o--", count("1"), Share::None, None, Ok(vec![1])),
        ("o-", count("1"), Share::Any, None, Ok(vec![1])),
        ("o_--", count("all"), Share::None, None, Ok(vec![2, 3])),
        ("o-", count("2"), Share::None, None, Err(Refusal::TooFew { wanted: 2 })),
        ("om", count("1"), Share::Own, None, Ok(vec![1])),
        ("Om", count("1"), Share::Own, None, Ok(vec![1])),
        ("oM", count("1"), Share::Own, None, none_free()),
        ("Mo", count("1"), Share::Any, None, Ok(vec![1])),
        ("MO_", count("1"), Share::Any, None, none_free()),
        ("O-", named("0"), Share::Any, None, Err(Refusal::Unavailable(id("0")))),
        ("--", named("2"), Share::None, None, Err(Refusal::Unknown(id("2")))),
        ("--", named("GPU-a"), Share::None, None, Err(Refusal::Ambiguous(id("GPU-a")))),
        ("-m", count("1"), Share::None, Some(at_limit), Err(Refusal::OverQuota(at_limit))),
        ("-m", count("1"), Share::Own, Some(at_limit), Ok(vec![1])),
    ] {
        let permissions = Permissions { display: false, share, quota };
        let chosen = choose(&statuses(leases), &request, None, permissions);
        let chosen = chosen.map(|gpus| indices(gpus.statuses()));
        assert_eq!(chosen, expected, "{leases} {request:?} {share:?}");
    }
}

#[test]
fn a_refusal_suggests_only_the_kinds_of_sharing_that_would_work() {
    let phrases = ["add --wait", "add --share", "cudabox exec", "own` in FILE", "cannot be shared"];
    for (leases, share, expected) in [
        ("o", Share::None, [true, true, false, false, false]),
        ("m", Share::None, [true, true, true, true, false]),
        ("M", Share::None, [true, false, true, false, false]),
        ("M", Share::Own, [true, false, true, false, true]),
        ("oM", Share::Own, [true, true, true, false, true]),
        ("O", Share::Any, [true, false, false, false, true]),
    ] {
        let (statuses, request) = (statuses(leases), Request::Unstated);
        let permissions = Permissions { share, ..Permissions::default() };
        let facts =
            RemedyFacts { can_wait: true, config_file: "FILE".into(), ..Default::default() };
        let refusal = choose(&statuses, &request, None, permissions).unwrap_err();
        let error = refusal.explain(&statuses, &request, permissions, &facts);
        let text = [error.causes, error.hints].concat().join("\n");
        assert_eq!(phrases.map(|it| text.contains(it)), expected, "{leases} {share:?}:\n{text}");
    }
}

#[test]
fn a_gpu_must_be_on_every_allowlist() {
    let gpus = idle_gpus(4);
    for (policy, job, visible, expected) in [
        (Some("1,3"), None, None, vec![1, 3]),
        (None, Some("2"), None, vec![2]),
        (None, Some(""), None, vec![]),
        // Slurm has hidden the other cards, so Slurm's indices differ from the driver's.
        (None, Some("4,5,6,7"), None, vec![0, 1, 2, 3]),
        (None, None, Some("3,GPU-a1"), vec![1, 3]),
        (None, None, Some("2,9,1"), vec![2]),
        (None, None, Some("-1"), vec![]),
        (Some("0,1,2"), Some("1,2,3"), Some("0,2,3"), vec![2]),
    ] {
        let ids = |list: &str| list.split(',').map(|id| id.parse().unwrap()).collect();
        let constraints = Constraints {
            policy: Policy { gpus: policy.map(ids), ..Policy::default() },
            job: job.map(|gpus: &str| SlurmJob {
                id: "1".into(),
                gpus: Allocation::Listed(gpus.into()),
            }),
            visible: visible.map(|text| Visible::parse(text, &gpus)),
            ..Constraints::default()
        };
        let statuses = judge(&gpus, &constraints);
        let free = indices(statuses.iter().filter(|status| status.state() == State::Free));
        assert_eq!(free, expected, "{policy:?} {job:?} {visible:?}");
    }
}
