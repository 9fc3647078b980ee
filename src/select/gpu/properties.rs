//! Property tests: for random machines and requests, the choice follows `docs/gpus.md`.

use std::num::NonZeroUsize;
use std::ops::Range;

use proptest::collection::vec;
use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::examples::lease_state;
use super::*;
use crate::config::{Count, GpuId, Request};
use crate::lease::{GpuKey, Share};
use crate::probe::gpu::{Capability, ComputeMode, Facts, Gpu, Mebibytes, Memory, Process, Uuid};

const NAMES: [&str; 5] = ["Xorg", "gnome-shell", "sway", "python", "blender"];

fn processes(pids: Range<u32>) -> impl Strategy<Value = Option<Vec<Process>>> {
    let size = weighted(0.9, select([0, 4, 16, 31, 32, 900].as_slice()));
    let process = (pids, weighted(0.9, select(NAMES.as_slice())), size);
    let process = process.prop_map(|(pid, name, size)| Process {
        pid,
        name: name.map(Into::into),
        user: None,
        memory: size.map(Mebibytes),
    });
    weighted(0.8, vec(process, 0..3))
}

prop_compose! {
    fn facts()(
        major in 3..13u32,
        free in of(0..3u64),
        display_active in weighted(0.8, prop::bool::weighted(0.2)),
        connector in weighted(0.1, Just("DP-1".to_owned())),
        compute_mode in prop_oneof![
            8 => Just(ComputeMode::Shared),
            1 => Just(ComputeMode::Exclusive),
            1 => Just(ComputeMode::Prohibited),
        ],
        partitioned in prop::bool::weighted(0.1),
        graphics in processes(1..9),
        compute in processes(9..17),
    ) -> Facts {
        Facts {
            minor: Some(0),
            capability: Capability(major, 0),
            memory: free.map(|free| Memory { free: Mebibytes(free), total: Mebibytes(9) }),
            display_active,
            connectors: Vec::from_iter(connector),
            compute_mode,
            partitioned,
            graphics,
            compute,
        }
    }
}

fn machine() -> impl Strategy<Value = Vec<Gpu>> {
    let gpu = |(index, facts): (u32, Option<Facts>)| Gpu {
        index,
        uuid: Some(Uuid(format!("GPU-{index}"))),
        name: "any".into(),
        pci: None,
        mig: None,
        facts: facts.ok_or_else(|| "a query failed".into()),
    };
    vec(weighted(0.9, facts()), 0..6).prop_map(move |all| (0..).zip(all).map(gpu).collect())
}

fn request() -> impl Strategy<Value = Request> {
    prop_oneof![
        Just(Request::Unstated),
        Just(Request::Count(Count::All)),
        (1..4usize).prop_map(|n| Request::Count(Count::Exactly(NonZeroUsize::new(n).unwrap()))),
        vec((0..6u32).prop_map(GpuId::Index), 1..4).prop_map(Request::Named),
    ]
}

/// An independent implementation of the table's `unusable` row.
fn is_unusable(gpu: &Gpu) -> bool {
    gpu.facts.as_ref().map_or(true, |facts| {
        let is_empty = facts.compute.as_ref().is_none_or(Vec::is_empty);
        facts.partitioned
            || facts.compute_mode == ComputeMode::Prohibited
            || (facts.compute_mode == ComputeMode::Exclusive && !is_empty)
    })
}

/// An independent implementation of the `display` row. An unreadable fact counts as a display.
fn may_drive_a_display(facts: &Facts) -> bool {
    let named = |names: &'static [&str]| {
        let computing = facts.compute.iter().flatten().filter(|it| it.name.is_some());
        let all = facts.graphics.iter().flatten().chain(computing);
        all.filter(|it| it.name.as_deref().is_none_or(|name| names.contains(&name)))
    };
    facts.display_active == Some(true)
        || !facts.connectors.is_empty()
        || named(&NAMES[..3]).map(|it| it.memory.map_or(32, |it| it.0)).sum::<u64>() >= 32
        || (facts.capability.0 < 6 && named(&NAMES[..1]).count() > 0)
        || (facts.display_active.is_none() && facts.graphics.is_none())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_gpu_is_chosen_only_if_the_flags_leases_and_quota_allow_it(
        gpus in machine(),
        request in request(),
        listed in weighted(0.3, vec(0..6u32, 1..4)),
        display: bool,
        share in select([Share::None, Share::Own, Share::Any].as_slice()),
        owners in vec(weighted(0.3, any::<bool>()), 6),
        reserved in vec(prop::bool::weighted(0.2), 6),
        most in weighted(0.3, 0..3usize),
    ) {
        let text = listed.as_ref().map(|listed| crate::text::listed(listed).replace(' ', ""));
        let visible = text.map(|text| Visible::parse(&text, &gpus));
        let leases = gpus.iter().zip(&owners).zip(&reserved).filter_map(|((gpu, own), reserved)| {
            Some((GpuKey::of(gpu), lease_state(*own, *reserved)?))
        });
        let leases = leases.collect();
        let constraints = Constraints { visible: visible.clone(), leases, ..Default::default() };
        let held = constraints.leases.values().filter(|lease| lease.is_own).count();
        let statuses = judge(&gpus, &constraints);
        let quota = most.map(|most| Quota { most, held });
        let permissions = Permissions { display, share, quota };
        let Ok(chosen) = choose(&statuses, &request, visible.as_ref(), permissions) else {
            return Ok(());
        };
        let chosen = chosen.gpus();
        let place = |gpu: &Gpu| (listed.iter().flatten().position(|&it| it == gpu.index), gpu.index);
        prop_assert!(chosen.is_sorted_by(|a, b| place(a) < place(b)));
        for gpu in &chosen {
            prop_assert!(!is_unusable(gpu) && !reserved[gpu.index as usize]);
            prop_assert!(display || !may_drive_a_display(gpu.facts.as_ref().unwrap()));
            prop_assert!(listed.as_ref().is_none_or(|listed| listed.contains(&gpu.index)));
        }
        let owner = |gpu: &&&Gpu| owners[gpu.index as usize];
        for is_own in chosen.iter().filter_map(|gpu| owner(&gpu)) {
            prop_assert!(share == Share::Any || (share == Share::Own && is_own));
        }
        let more = chosen.iter().filter(|gpu| owner(gpu) != Some(true)).count();
        prop_assert!(more == 0 || most.is_none_or(|most| held + more <= most));
        if let Request::Count(Count::Exactly(count)) = request {
            prop_assert_eq!(chosen.len(), count.get());
        }
    }

    #[test]
    fn each_state_is_the_first_row_that_matches(gpus in machine()) {
        for status in judge(&gpus, &Constraints::default()) {
            let expected = match &status.gpu.facts {
                _ if is_unusable(&status.gpu) => vec![State::Unusable],
                Ok(facts) if may_drive_a_display(facts) => vec![State::Display],
                _ => vec![State::Busy, State::Free],
            };
            prop_assert!(expected.contains(&status.state()), "{status:?}");
        }
    }

    #[test]
    fn a_free_gpu_always_comes_first(gpus in machine(), display: bool) {
        let statuses = judge(&gpus, &Constraints::default());
        if statuses.iter().any(|status| status.state() == State::Free) {
            let permissions = Permissions { display, ..Default::default() };
            let chosen = choose(&statuses, &Request::Unstated, None, permissions);
            prop_assert_eq!(chosen.unwrap().statuses()[0].state(), State::Free);
        }
    }
}
