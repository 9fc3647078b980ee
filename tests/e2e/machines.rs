//! Tests less common machines: old display cards, laptops, MIG, MPS, WSL2, NixOS and hung drivers.

use std::fs;

use crate::gpus::{DRIVER_NOT_LOADED, fit_cards, picked, plan, report, states};
use crate::lab::LIBRARIES;
use crate::lab::machine::{pci, uuid};
use crate::lab::user::{PATH, User};
use crate::support::Ready;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::toolchain::fake_toolkit;
use crate::{needs_root, snapshot, tests};

tests! {
    ONCE: [
        an_enabled_connector_makes_a_display_gpu,
        a_process_is_named_with_its_user,
        the_remedies_for_a_display_gpu_fit_the_machine,
        a_display_gpu_uses_the_preemption_that_it_supports,
        a_laptop_loads_its_module_and_makes_its_nodes,
        a_card_that_is_switched_off_is_explained,
        a_box_joins_mps_only_when_asked,
        a_gpu_that_hangs_leaves_the_others_usable,
        a_driver_that_hangs_times_out,
        maxwell_gets_the_old_debugger_or_the_reason,
        wslg_is_no_monitor_and_the_advice_is_for_windows,
        a_wrong_driver_library_is_named,
        a_card_that_is_newer_than_the_toolchain_is_refused,
        a_full_dump_of_unified_memory_needs_room_for_the_hosts,
        the_driver_is_found_where_nixos_keeps_it,
    ],
    BWRAP: [
        cuda_visible_devices_means_what_it_does_outside,
        a_mig_instance_is_a_gpu_of_its_own,
        wsl_works_and_warns_that_gpus_are_not_hidden,
        the_nodes_for_nvlink_and_storage_are_passed,
        a_jetson_keeps_its_gpu,
    ],
}

fn path_with_users_programs(user: &User) -> String {
    format!("{}/bin:{PATH}", user.home.display())
}

fn an_enabled_connector_makes_a_display_gpu(mut user: User) {
    user.uses_machine("four-free");
    let connector = |gpu, name| format!("{}/drm/card{gpu}/card{gpu}-{name}/enabled", pci(gpu));
    let (on, off) = (connector(0, "HDMI-A-1"), connector(1, "DP-1"));
    // The same bus in another domain is another card.
    let elsewhere = connector(2, "DP-1").replace("00ab:", "00ac:");
    let files = [(&*on, "enabled\n"), (&off, "disabled\n"), (&elsewhere, "enabled\n")];
    user.covers("/sys/bus/pci/devices", &files);
    assert_eq!(states(&user), ["display", "free", "free", "free"]);
    assert_eq!(report(&user)[0]["reason"], "it drives HDMI-A-1");
}

fn a_process_is_named_with_its_user(user: User) {
    let mut sleeper = user.command("sleep").arg("600").start();
    user.nvml_answers(&format!("1.compute={}:512", sleeper.id()));
    let evidence = format!("sleep (pid {}, user {}) holds 512 MiB", sleeper.id(), user.name);
    assert_eq!(report(&user)[1]["reason"], evidence);
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
}

fn the_remedies_for_a_display_gpu_fit_the_machine(mut user: User) {
    fit_cards(&mut user, &[("0000:c5:00.0", "0x1002", "amdgpu")]);
    user.uses_machine("maxwell-held-by-x");
    snapshot("display_with_integrated_gpu", &user, &user.boxed("run true").run());
}

fn a_display_gpu_uses_the_preemption_that_it_supports(mut user: User) {
    fit_cards(&mut user, &[]);
    let options = format!("--allow-display --toolchain {}", fake_toolkit(&user, "cuda", "10.2"));
    let launch = |options: &str| user.script(options, "echo [$CUDA_DEBUGGER_SOFTWARE_PREEMPTION]");
    user.uses_machine("one-card-desktop");
    launch("--allow-display").succeeds().prints("[]").says("watchdog");
    user.uses_machine("maxwell-desktop");
    launch(&options).succeeds().prints("[1]").says("software preemption is on");
    user.uses_machine("kepler-desktop");
    snapshot("display_too_old", &user, &launch(&options).run());

    // At a text console, X does not hold the card.
    user.nvml_answers("0.graphics=");
    launch(&options).succeeds().prints("[]");
    // Many old cards do not list their processes. Then a running X server counts as holding them.
    user.nvml_answers("0.graphics=error 3");
    fs::create_dir_all("/tmp/.X11-unix").unwrap();
    fs::write(format!("/tmp/.X11-unix/X{}", user.number), "").unwrap();
    launch(&options).run().exits(125).says("would freeze the desktop");
}

fn a_laptop_loads_its_module_and_makes_its_nodes(mut user: User) {
    user.uses_machine("laptop-offloading");
    user.nvml_answers(DRIVER_NOT_LOADED);
    user.has_only_devices(&["nvidiactl", "nvidia0"]);
    let helper = "#!/bin/sh\ncase $1 in\n'') echo driver.init=0 >>$STAND_IN_NVML;;\n\
                  -u) ln -s null /dev/nvidia-uvm;;\nesac";
    user.executable("bin/nvidia-modprobe", helper);
    let mut command = user.script("", "test -c /dev/nvidia-uvm");
    command.env("PATH", path_with_users_programs(&user)).succeeds().says("GPU 0");
}

fn a_card_that_is_switched_off_is_explained(mut user: User) -> Ready {
    fit_cards(&mut user, &[]);
    user.nvml_answers(DRIVER_NOT_LOADED);
    user.executable("bin/prime-select", "#!/bin/sh\ntest $1 = query && echo intel");
    let ended = user.boxed("run true").env("PATH", path_with_users_programs(&user)).run();
    snapshot("prime_select", &user, &ended);

    fs::metadata("/proc/acpi").map_err(|_| "this kernel has no /proc/acpi")?;
    user.covers("/proc/acpi", &[("bbswitch", "0000:01:00.0 OFF\n")]);
    snapshot("bbswitch", &user, &user.boxed("run true").run());
    Ok(())
}

fn a_mig_instance_is_a_gpu_of_its_own(mut user: User) {
    user.uses_machine("laptop-offloading");
    user.nvml_answers("0.minor=1\n0.mig=1 1\n0.slots=7\n0.graphics=error 4\n0.compute=error 4");
    snapshot("mig_without_instances", &user, &user.boxed("run true").run());
    let name = |slot| uuid(user.number, slot).replace("GPU", "MIG");
    for (slot, instance, compute) in [(0, 3, "5000009:800"), (2, 5, "")] {
        let answers = format!(
            "handle=0,name=1g.10gb,uuid={},instance={instance} 0,memory=9000 9728,compute={compute}",
            name(slot)
        );
        answers.split(',').for_each(|line| user.nvml_answers(&format!("0:{slot}.{line}")));
    }
    assert_eq!(states(&user), ["unusable", "busy", "free"]);
    assert_eq!(report(&user)[2]["mig"]["gpu_instance"], 5);

    let expected = format!("nvidia-cap47\nnvidia-cap48\n/dev/nvidia1\n{}\n", name(2));
    let table =
        "gpu1/gi3/access 29\ngpu1/gi3/ci0/access 30\ngpu1/gi5/access 47\ngpu1/gi5/ci0/access 48";
    user.covers("/proc/driver", &[("nvidia-caps/mig-minors", table)]);
    let capabilities = [29, 30, 47, 48].map(|number| format!("nvidia-caps/nvidia-cap{number}"));
    let nodes = ["nvidiactl", "nvidia-uvm", "nvidia1"].into_iter();
    user.has_only_devices(&Vec::from_iter(nodes.chain(capabilities.iter().map(|it| &**it))));
    let script = "ls /dev/nvidia-caps; ls /dev/nvidia[0-9]; echo $CUDA_VISIBLE_DEVICES";
    assert_eq!(user.script("", script).succeeds().says("GPU 0:2").stdout, expected);
    assert_eq!(picked(&plan(&user, "--gpu 0:0").succeeds()), "0:0");
    user.nvml_answers("driver.cuda=12040");
    plan(&user, "--gpu-count 2").run().exits(125).says("install driver 570");
    user.nvml_answers("driver.cuda=13000");
    assert_eq!(picked(&plan(&user, "--gpu-count 2").succeeds()), "0:0,0:2");
    plan(&user, "--gpu 0").run().exits(125).says("MIG is on");

    let table = user.file("covers/proc/driver/nvidia-caps/mig-minors", "");
    plan(&user, "").run().exits(125).says("does not list gpu1/gi5").says("nvidia-smi -L");
    std::fs::remove_file(table).unwrap();
    plan(&user, "").run().exits(125).says("a container may hide it");
}

fn a_box_joins_mps_only_when_asked(user: User) {
    const MPS: &str = "CUDA_MPS_PIPE_DIRECTORY";
    let launch =
        |options| user.script(options, &format!("echo ${MPS}")).env(MPS, "/srv").succeeds();
    launch("").prints("/mps\n").says("does not use your MPS server");
    launch(&format!("--env {MPS}")).prints("/srv").says("waits for its other clients");
    // The variable is needed with no box too, or CUDA would find the server's default pipe in /tmp.
    user.cudabox(&format!("run --runtime none printenv {MPS}")).succeeds().prints("/mps");
}

fn a_gpu_that_hangs_leaves_the_others_usable(user: User) {
    user.nvml_answers("1.memory=hang");
    plan(&user, "--gpu-count 2").run().exits(125).says("unusable: NVML gave no answer in 5 s");
    user.boxed("run true").succeeds().says("GPU 2 (");
}

fn a_driver_that_hangs_times_out(user: User) {
    user.nvml_answers("driver.init=hang");
    snapshot("driver_hangs", &user, &user.boxed("run true").run());
}

fn wsl_works_and_warns_that_gpus_are_not_hidden(mut user: User) {
    user.has_only_devices(&["dxg"]);
    user.nvml_answers("1.minor=error 3");
    let ended = user.script("", "ls /dev/dxg; echo $CUDA_VISIBLE_DEVICES").succeeds();
    ended.prints(&format!("/dev/dxg\n{}\n", uuid(user.number, 1))).says("WSL2 cannot hide a GPU");
    user.script("--no-gpu", "! test -e /dev/dxg").succeeds();
    user.uses_machine("one-card-desktop");
    user.boxed("run true").run().says("--allow-display").never_shows("text console");
}

fn the_driver_is_found_where_nixos_keeps_it(mut user: User) -> Ready {
    needs_root("to cover /run")?;
    let driver = user.directory("covers/run/opengl-driver/lib");
    user.changes.push(Change::Bind(LIBRARIES.into(), driver));
    user.covers("/run", &[]);
    let mut command = user.boxed("debug --dry-run true");
    command.env_remove("LD_LIBRARY_PATH").succeeds().prints("1 (RTX A6000").never_shows("missing");
    Ok(())
}

/// The CUDA of a machine whose GPU 2 is the fastest. It knows only the list `0`.
const FASTEST_FIRST: &str = "#include <stdio.h>
    int cuInit(void) { return 0; }
    int cuDeviceGetCount(int *count) { *count = 1; return 0; }
    int cuDeviceGet(int *device, int number) { *device = number; return 0; }
    int cuDeviceGetUuid(unsigned char *bytes) {
        for (int at = 0; at < 16; at++) sscanf(DIGITS + 2 * at, \"%2hhx\", bytes + at);
        return 0;
    }";

fn cuda_visible_devices_means_what_it_does_outside(user: User) {
    user.uses_machine("four-free");
    let script = "echo /dev/nvidia[0-9] $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER";
    let launch = |list: &str| {
        let mut command = user.script("", script);
        command.env("CUDA_VISIBLE_DEVICES", list);
        command.env("LD_LIBRARY_PATH", format!("{}:{LIBRARIES}", user.home.display()));
        command
    };
    launch("3,0,2").succeeds().says("GPUs 3, 0, 2").prints("/dev/nvidia3 2,0,1\n");

    user.nvml_answers("2.name=Faster GPU");
    let digits = format!("-DDIGITS=\"{}\"", uuid(user.number, 2)[4..].replace('-', ""));
    user.compile("libcuda.so.1", FASTEST_FIRST, &["-shared", "-fPIC", &digits]);
    assert_eq!(launch("0").succeeds().stdout, "/dev/nvidia2 0\n");
    let by_bus = launch("2,0").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").succeeds();
    assert_eq!(by_bus.stdout, "/dev/nvidia0 /dev/nvidia2 1,0 PCI_BUS_ID\n");
    user.script("--gpu 1,2", script).succeeds().prints("0,1 PCI_BUS_ID");
}

fn the_nodes_for_nvlink_and_storage_are_passed(mut user: User) {
    let extra = ["nvidia-caps-imex-channels/channel0", "nvidia-fs0"];
    user.has_only_devices(&[&["nvidiactl", "nvidia-uvm", "nvidia0"][..], &extra].concat());
    let script = format!("cd /dev; ls {}", extra.join(" "));
    user.script("", &script).succeeds();
    user.script("--no-gpu", &script).run().exits(2);
    user.script("--no-gpu --device /dev/nvidia-fs0", "ls /dev/nvidia-fs0").succeeds();
}

fn a_jetson_keeps_its_gpu(mut user: User) {
    user.has_only_devices(&["nvmap", "nvgpu/igpu0/ctrl"]);
    user.nvml_answers(DRIVER_NOT_LOADED);
    let script = "ls /dev/nvmap; echo [${CUDA_VISIBLE_DEVICES-unset}]";
    let ended = user.cudabox("run sh -c").arg(script).succeeds().never_shows("no NVIDIA GPU");
    ended.prints("/dev/nvmap\n[unset]").says("this is a Jetson");
    user.script("", script).run().says("add --runtime none");
    user.cudabox("run --no-gpu sh -c").arg(script).run().prints("[]").says("No such file");
    user.cudabox("gpus").succeeds().says("Jetson");
    user.cudabox("doctor").run().prints("Jetson").never_shows("no NVIDIA GPU");
}

fn maxwell_gets_the_old_debugger_or_the_reason(user: User) {
    user.uses_machine("maxwell-desktop");
    let debug = || user.boxed("debug --dry-run --allow-display --toolchain auto true").run();
    debug().exits(0).prints("CUDBG_USE_LEGACY_DEBUGGER=1");
    user.nvml_answers("driver.cuda=13000");
    debug().exits(125).says("cannot stop in a kernel on a Maxwell card").says("575");
}

fn wslg_is_no_monitor_and_the_advice_is_for_windows(mut user: User) {
    user.uses_machine("laptop-offloading");
    user.nvml_answers("0.graphics=5000001:-1\n0.compute=5000001:-1\npid5000001.name=/Xwayland");
    assert_eq!(states(&user), ["display"]);
    user.has_only_devices(&["dxg"]);
    assert_eq!(states(&user), ["free"]);
    user.cudabox("doctor").run().prints("is a Linux driver's library");
    user.nvml_answers("0.display=1");
    assert_eq!(states(&user), ["display"]);
    user.nvml_answers("driver.init=error 18");
    user.boxed("run true").run().exits(125).says("driver in Windows").never_shows("reboot");
}

fn a_wrong_driver_library_is_named(user: User) {
    for (file, gpu, problem) in [
        ("stubs/libcuda.so", "A100", Some("is the toolkit's stub")),
        ("copied/libcuda.so", "A100", Some("is the toolkit's stub")),
        ("old/libcuda.so.535.104.05", "A100", Some("belongs to driver 535.104.05")),
        ("compat/libcuda.so.590.44.01", "GeForce RTX 4090", Some("a GeForce card cannot use")),
        ("compat/libcuda.so.590.44.01", "A100", None),
    ] {
        let library = user.compile(file, "", &["-shared"]);
        let _ = std::os::unix::fs::symlink(&library, library.with_file_name("libcuda.so.1"));
        user.nvml_answers(&format!("1.name={gpu}"));
        let path = format!("{}:{LIBRARIES}", library.parent().unwrap().display());
        let [launch, doctor] = [user.boxed("run true"), user.cudabox("doctor")]
            .map(|mut it| it.env("LD_LIBRARY_PATH", &path).run());
        match problem {
            Some(text) => drop((launch.says(text).says("LD_LIBRARY_PATH"), doctor.prints(text))),
            None => drop(launch.never_shows("libcuda")),
        }
    }
    // A real NVML fails to start with that stub.
    user.nvml_answers("driver.init=error 999");
    let path = format!("{}:{LIBRARIES}", user.home.join("stubs").display());
    let ended = user.boxed("run true").env("LD_LIBRARY_PATH", path).run();
    ended.exits(125).says("libcuda.so.1 is the toolkit's stub");
    let nvml = user.compile(
        "stubs/libnvidia-ml.so.1",
        "int nvmlInit_v2(void) { return 9; }",
        &["-shared"],
    );
    let ended = user.boxed("run true").env("LD_LIBRARY_PATH", nvml.parent().unwrap()).run();
    ended.exits(125).says("libnvidia-ml.so.1 is the toolkit's stub");
}

fn a_card_that_is_newer_than_the_toolchain_is_refused(user: User) {
    user.nvml_answers("1.capability=13.0");
    plan(&user, "").run().exits(125).says("too old for compute capability 13.0");
    let newer = fake_toolkit(&user, "cuda", "13.6");
    user.boxed(&format!("run --toolchain {newer} true")).succeeds();
}

fn a_full_dump_of_unified_memory_needs_room_for_the_hosts(mut user: User) {
    user.nvml_answers("1.memory=error 3");
    user.changes.push(Change::Empty(user.directory("small"), 1024));
    let dump = "run --gpu 1 --dump=full --env CUDA_COREDUMP_FILE=small/core true";
    user.boxed(dump).run().exits(125).says("no room for a full dump");
}
