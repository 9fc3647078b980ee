//! Tests GPU states and the choice of GPUs, with the built binary and a simulated NVML.

use serde_json::Value;

use crate::lab::machine::{self, pci, uuid};
use crate::lab::user::User;
use crate::support::run::{Ended, Run};
use crate::{snapshot, tests};

tests! {
    ONCE: [
        every_machine_has_the_expected_states_and_choice,
        the_report_gives_the_reason_for_each_state,
        json_is_valid_when_a_name_has_control_characters,
        a_gpu_is_named_by_index_uuid_or_address,
        cuda_visible_devices_asks_for_what_it_lists,
        a_display_gpu_is_the_last_choice_and_needs_the_flag,
        requests_that_cannot_be_met_are_explained,
        a_card_with_a_broken_driver_is_an_error,
    ],
    BWRAP: [
        the_plan_is_printed_and_nothing_is_started,
        a_machine_without_nvidia_hardware_gets_a_box_without_a_gpu,
    ],
}

/// The entries of `cudabox gpus --json`.
pub fn report(user: &User) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&user.cudabox("gpus --json").succeeds().stdout).unwrap();
    report["gpus"].as_array().unwrap().clone()
}

pub fn states(user: &User) -> Vec<String> {
    report(user).iter().map(|gpu| gpu["state"].as_str().unwrap().to_owned()).collect()
}

/// A dry run of `true` with these options.
pub fn plan(user: &User, options: &str) -> std::process::Command {
    user.cudabox(&format!("run --dry-run --toolchain auto {options} true"))
}

/// The labels of the GPUs in a plan.
pub fn picked(plan: &Ended) -> String {
    let gpus = plan.stdout.lines().filter_map(|line| line.strip_prefix("gpu "));
    Vec::from_iter(gpus.filter_map(|line| line.split_whitespace().next())).join(",")
}

/// Gives the machine these PCI devices. Each has an address, a vendor and a kernel driver.
pub fn fit_cards(user: &mut User, cards: &[(&str, &str, &str)]) {
    let devices = user.covers("/sys/bus/pci/devices", &[]);
    for (address, vendor, driver) in cards {
        let card = devices.join(address);
        user.file(card.join("class"), "0x030000\n");
        user.file(card.join("vendor"), format!("{vendor}\n"));
        if !driver.is_empty() {
            std::os::unix::fs::symlink(driver, card.join("driver")).unwrap();
        }
    }
}

fn every_machine_has_the_expected_states_and_choice(user: User) {
    for (name, machine) in machine::all() {
        user.uses_machine(&name);
        assert_eq!(
            states(&user),
            Vec::from_iter(machine.gpus.iter().map(|gpu| &*gpu.state)),
            "{name}"
        );
        let plan = plan(&user, "").run();
        assert_eq!(
            plan.status,
            Some(if machine.pick.is_some() { 0 } else { 125 }),
            "{name}: {plan:?}"
        );
        assert_eq!(picked(&plan), machine.pick.unwrap_or_default(), "{name}");
    }
}

fn the_report_gives_the_reason_for_each_state(user: User) {
    snapshot("gpus", &user, &user.cudabox("gpus").run().never_shows("hunter2"));
    snapshot("gpus_json", &user, &user.cudabox("gpus --json").run().never_shows("hunter2"));
}

fn json_is_valid_when_a_name_has_control_characters(user: User) {
    let name = "a\u{7f}\u{80}\u{9b}\u{9f}b";
    user.nvml_answers(&format!("1.name={name}"));
    assert_eq!(report(&user)[1]["name"], name);
    for verb in ["gpus", "doctor"] {
        let ended = user.cudabox(&format!("{verb} --json")).run().never_shows("\u{9b}");
        serde_json::from_str::<Value>(&ended.prints("a\\u007f\\u0080").stdout).unwrap();
    }
}

fn a_gpu_is_named_by_index_uuid_or_address(user: User) {
    let uuid = uuid(user.number, 2);
    let long_address = format!("0000{}", pci(2).to_uppercase());
    for id in ["2", &uuid, &uuid[..8], &uuid[4..8].to_uppercase(), &pci(2), &long_address] {
        assert_eq!(picked(&plan(&user, &format!("--gpu {id}")).succeeds()), "2", "{id}");
    }
    let repeated = format!("--gpu 2,1 --gpu {uuid}");
    assert_eq!(picked(&plan(&user, &repeated).succeeds()), "1,2");
}

fn cuda_visible_devices_asks_for_what_it_lists(user: User) {
    let uuid = uuid(user.number, 2);
    let plan_with =
        |visible: &str, options| plan(&user, options).env("CUDA_VISIBLE_DEVICES", visible).run();
    for (visible, gpus) in [("0,1,2", "1,2"), (&uuid, "2"), ("2,9,1", "2"), ("", ""), ("-1", "")] {
        assert_eq!(picked(&plan_with(visible, "").exits(0)), gpus, "{visible}");
    }
    assert_eq!(picked(&plan_with("1,2", "--gpu-count 1").exits(0)), "1");
    plan_with("0", "").exits(125).says("no GPU is free of a display");
    plan_with("9", "").exits(125).says("outside CUDA_VISIBLE_DEVICES=9");
    plan_with("1", "--gpu 2").exits(125).says("unset CUDA_VISIBLE_DEVICES");

    user.uses_machine("one-card-dead");
    let dead_first = [0, 2].map(|index| machine::uuid(user.number, index)).join(",");
    assert_eq!(picked(&plan_with(&dead_first, "").exits(0)), "2");
}

fn a_display_gpu_is_the_last_choice_and_needs_the_flag(user: User) {
    assert_eq!(picked(&plan(&user, "--allow-display --gpu-count 2").succeeds()), "1,2");
    assert_eq!(picked(&plan(&user, "--allow-display --gpu-count all").succeeds()), "0,1,2");
    user.uses_machine("one-card-desktop");
    user.boxed("run --allow-display ls /dev/nvidia0").succeeds().says("GPU 0 drives a display");
}

fn requests_that_cannot_be_met_are_explained(mut user: User) {
    fit_cards(&mut user, &[]);
    for (name, machine, options) in [
        ("unknown_gpu", "workstation", "--gpu 7"),
        ("ambiguous_gpu", "workstation", "--gpu GPU-ab0"),
        ("named_display_gpu", "workstation", "--gpu 0"),
        ("too_many_gpus", "workstation", "--gpu-count 3"),
        ("named_dead_gpu", "one-card-dead", "--gpu 0 --allow-display"),
        ("only_a_display_gpu", "one-card-desktop", ""),
    ] {
        user.uses_machine(machine);
        snapshot(name, &user, &user.boxed(&format!("run {options} true")).run());
    }
}

pub const DRIVER_NOT_LOADED: &str = "driver.init=error 9";

fn a_machine_without_nvidia_hardware_gets_a_box_without_a_gpu(mut user: User) {
    fit_cards(&mut user, &[("0000:00:02.0", "0x8086", "i915")]);
    user.nvml_answers(DRIVER_NOT_LOADED);
    assert!(report(&user).is_empty());
    user.script("", "! ls /dev/nvidia*").succeeds().says("this machine has no NVIDIA GPU");
    user.boxed("run --gpu 0 true").run().exits(125).says("has no NVIDIA GPU");
}

fn a_card_with_a_broken_driver_is_an_error(mut user: User) {
    fit_cards(&mut user, &[("0000:01:00.0", "0x10de", "nouveau")]);
    for (name, answer) in
        [("nouveau", DRIVER_NOT_LOADED), ("driver_mismatch", "driver.init=error 18")]
    {
        user.nvml_answers(answer);
        snapshot(name, &user, &user.boxed("run true").run());
        user.cudabox("gpus --json").run().exits(125);
        user.boxed("run --no-gpu true").succeeds();
    }
}

fn the_plan_is_printed_and_nothing_is_started(user: User) {
    user.compile("app", "int main(void) {}", &[]);
    let arguments =
        "debug --dry-run --name demo --ex 'break main' --env LEVEL=3 ./app 'a b' /tmp/plan-output";
    snapshot("plan", &user, &user.cudabox(arguments).env("DISPLAY", ":0").run());
    assert!(!user.store().exists());
}
