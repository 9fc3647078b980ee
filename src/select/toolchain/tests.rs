//! Table tests: machines and candidate tools, with the tool that must be chosen in each case.

use std::cell::Cell;

use super::Incompatibility::{DriverTooOld, GlibcTooOld, GpuTooNew, GpuTooOld, NotX86_64};
use super::*;
use crate::config::Series::{Cuda12, Cuda13};
use crate::config::ToolchainChoice::{At, Auto, Host, Pinned};
use crate::probe::driver::Driver;
use crate::probe::gpu::Capability;

const KEPLER: Capability = Capability(3, 5);
const VOLTA: Capability = Capability(7, 0);
const HOPPER: Capability = Capability(9, 0);
const BLACKWELL: Capability = Capability(12, 0);

/// A machine whose driver supports this major release of CUDA.
fn machine(cuda: u32, gpus: &[Capability]) -> Target {
    let driver = Driver { version: "1.2".into(), cuda: Release(cuda, 0), directory: None };
    Target { driver: Some(driver), capabilities: gpus.to_vec(), is_for_image: false }
}

fn in_image(target: Target) -> Target {
    Target { is_for_image: true, ..target }
}

/// A tool for each release in a list such as `"13.0 broken 12.4"`.
fn host(releases: &str) -> impl HostTools {
    releases.split_whitespace().map(|text| match Release::parse_prefix(text) {
        Some(release) => Ok(Tool { path: "/bin/tool".into(), release }),
        None => Err(Error::new("/bin/tool does not run")),
    })
}

fn pinned(installed: &[Series]) -> impl PinnedTools {
    move |series| {
        let release = if series == Cuda12 { Release(12, 9) } else { Release(13, 2) };
        Ok(PinnedTool { release, is_installed: installed.contains(&series), runs_here: Ok(()) })
    }
}

fn no_cache(_: Series) -> Result<PinnedTool> {
    Err(Error::new("there is no cache"))
}

fn describe(selection: Result<Selection>) -> String {
    match selection.map(|selection| selection.source) {
        Ok(Source::Host(tool)) => format!("host {}", tool.release),
        Ok(Source::Pinned(series)) => format!("pinned {series:?}"),
        Err(_) => "none".into(),
    }
}

#[test]
fn a_release_must_work_with_the_driver_and_every_gpu() {
    let too_old = |gpu, oldest_supported| Err(GpuTooOld { gpu, oldest_supported });
    let too_new = |gpu, needed| Err(GpuTooNew { gpu, needed });
    let old_driver = Err(DriverTooOld { version: "1.2".into(), newest_cuda: 12 });
    for (target, release, expected) in [
        (Target::default(), Release(13, 2), Ok(())),
        (machine(13, &[HOPPER]), Release(13, 2), Ok(())),
        (machine(13, &[VOLTA]), Release(12, 9), Ok(())),
        (machine(12, &[HOPPER]), Release(12, 9), Ok(())),
        (machine(11, &[KEPLER]), Release(11, 4), Ok(())),
        (machine(12, &[HOPPER]), Release(13, 2), old_driver),
        (machine(13, &[HOPPER, VOLTA]), Release(13, 2), too_old(VOLTA, Capability(7, 5))),
        (machine(12, &[KEPLER]), Release(12, 9), too_old(KEPLER, Capability(5, 0))),
        (machine(13, &[BLACKWELL]), Release(12, 4), too_new(BLACKWELL, Release(12, 8))),
        (machine(13, &[HOPPER]), Release(11, 7), too_new(HOPPER, Release(11, 8))),
    ] {
        assert_eq!(target.check(release), expected, "{target:?} {release}");
    }
}

#[test]
fn pinned_packages_need_x86_64_and_a_recent_glibc() {
    let (old, needed) = (Release(2, 17), Release(2, 28));
    for (is_x86_64, glibc, expected) in [
        (true, Some(needed), Ok(())),
        (true, None, Ok(())),
        (true, Some(old), Err(GlibcTooOld { found: old, needed })),
        (false, Some(needed), Err(NotX86_64)),
    ] {
        assert_eq!(Platform { is_x86_64, glibc }.check(needed), expected);
    }
}

#[test]
fn chooses_a_debugger() {
    let (hopper, volta) = (|| machine(13, &[HOPPER]), || machine(13, &[VOLTA]));
    for (choice, target, on_host, installed, expected) in [
        (Auto, hopper(), "12.4 13.0", &[Cuda13][..], "host 12.4"),
        (Auto, volta(), "13.0 broken 12.4", &[], "host 12.4"),
        (Auto, hopper(), "", &[], "pinned Cuda13"),
        (Auto, hopper(), "", &[Cuda12], "pinned Cuda12"),
        (Auto, hopper(), "", &[Cuda12, Cuda13], "pinned Cuda13"),
        (Auto, volta(), "13.0", &[Cuda13], "pinned Cuda12"),
        (Auto, machine(11, &[KEPLER]), "12.4", &[], "none"),
        (Auto, in_image(hopper()), "13.0", &[], "pinned Cuda13"),
        (Auto, in_image(machine(11, &[KEPLER])), "11.4", &[], "host 11.4"),
        (Host, in_image(hopper()), "13.0", &[Cuda13], "host 13.0"),
        (Host, volta(), "13.0", &[Cuda12], "none"),
        (At("/cuda".into()), hopper(), "broken", &[Cuda13], "none"),
        (Pinned(Cuda12), hopper(), "13.0", &[Cuda13], "pinned Cuda12"),
        (Pinned(Cuda13), volta(), "12.4", &[Cuda12], "none"),
    ] {
        let chosen = describe(debugger(&choice, &target, host(on_host), pinned(installed)));
        assert_eq!(chosen, expected, "{choice:?} {target:?} {on_host:?} {installed:?}");
    }
}

#[test]
fn chooses_a_compiler_for_the_debugger() {
    let hopper = || machine(13, &[HOPPER]);
    for (major, is_pinned, target, on_host, installed, expected) in [
        (13, true, hopper(), "12.4 13.1", &[Cuda13][..], "host 13.1"),
        (12, true, hopper(), "13.1", &[], "pinned Cuda12"),
        (13, true, hopper(), "", &[], "pinned Cuda13"),
        (12, true, hopper(), "", &[], "pinned Cuda12"),
        (12, true, hopper(), "", &[Cuda13], "pinned Cuda12"),
        (13, true, in_image(hopper()), "13.0", &[], "pinned Cuda13"),
        (13, false, in_image(hopper()), "13.0", &[], "host 13.0"),
        (11, false, machine(11, &[KEPLER]), "", &[], "none"),
    ] {
        let debugger = ChosenDebugger { release: Release(major, 0), is_pinned };
        let chosen = describe(compiler(debugger, &target, host(on_host), pinned(installed)));
        assert_eq!(chosen, expected, "{debugger:?} {target:?} {on_host:?} {installed:?}");
    }
}

#[test]
fn chooses_the_series_for_an_image_build() {
    for (required, gpu, expected) in [
        (None, HOPPER, Some(Cuda13)),
        (None, VOLTA, Some(Cuda12)),
        (None, KEPLER, None),
        (Some(Cuda12), HOPPER, Some(Cuda12)),
    ] {
        let chosen = pinned_debugger(required, &machine(13, &[gpu]), pinned(&[]));
        assert_eq!(chosen.ok(), expected, "{required:?} {gpu}");
    }
}

#[test]
fn runs_no_more_host_tools_than_it_must() {
    for (choice, target, expected) in [
        (Auto, machine(13, &[HOPPER]), 1),
        (Auto, machine(13, &[VOLTA]), 2),
        (Auto, in_image(machine(13, &[HOPPER])), 0),
        (Pinned(Cuda13), machine(13, &[HOPPER]), 0),
    ] {
        let runs = Cell::new(0);
        let tools = host("13.0 12.4 12.2").inspect(|_| runs.set(runs.get() + 1));
        debugger(&choice, &target, tools, pinned(&[])).unwrap();
        assert_eq!(runs.get(), expected, "{choice:?} {target:?}");
    }
}

#[test]
fn a_host_tool_needs_no_cache() {
    for target in [Target::default(), in_image(Target::default())] {
        assert_eq!(describe(debugger(&Auto, &target, host("13.0"), no_cache)), "host 13.0");
        let error = debugger(&Auto, &target, host(""), no_cache).unwrap_err();
        assert_eq!(error, no_cache(Cuda13).unwrap_err());
    }
}

#[test]
fn a_failure_gives_the_reason_for_each_candidate() {
    let on_arm = |series| Ok(PinnedTool { runs_here: Err(NotX86_64), ..pinned(&[])(series)? });
    let error = debugger(&Auto, &machine(12, &[HOPPER]), host("broken 13.0"), on_arm).unwrap_err();
    let expected = [
        "/bin/tool does not run",
        "/bin/tool (13.0) is too new for driver 1.2, which supports up to CUDA 12",
        "the pinned cuda-gdb 13.2 runs only on x86-64",
        "the pinned cuda-gdb 12.9 runs only on x86-64",
    ];
    assert_eq!(error.causes, expected);
    assert_eq!(error.hints, [INSTALL_A_TOOLKIT]);
}
