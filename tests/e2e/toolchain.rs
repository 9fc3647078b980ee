//! Tests the choice of a toolchain, and the installation of the real pinned packages from local mirrors.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::process::Signal;

use crate::lab::user::{PATH, User, entries};
use crate::lab::{BIN, CACHE, SAMPLES, path_with_too_new_gcc};
use crate::streams::RunningBox;
use crate::support::namespace::Change;
use crate::support::run::{Ended, Run};
use crate::support::{TIMEOUT, eventually};
use crate::{snapshot, tests};

tests! {
    ONCE: [
        the_pinned_series_is_compatible_with_driver_and_gpu,
        the_hosts_toolkit_is_used_if_it_is_compatible,
        a_host_debugger_that_lacks_a_feature_is_passed_over,
        the_release_of_a_host_toolkit_is_cached,
        both_pinned_debuggers_have_python_and_their_tools,
        a_compiler_is_fetched_if_nvcc_refuses_the_hosts,
        concurrent_launches_share_one_install_from_a_folder,
        clean_keeps_files_that_cudabox_did_not_make,
        clean_removes_read_only_and_very_deep_trees,
        an_interrupted_install_leaves_no_incomplete_toolchain,
        a_package_with_the_wrong_checksum_is_refused,
        a_mirror_that_fails_is_named_without_its_password,
        an_unwritable_or_full_cache_is_reported,
    ],
    BWRAP: [
        a_source_is_compiled_for_the_chosen_gpu,
        a_proxy_is_used_and_bubblewrap_is_fetched_if_the_host_has_none,
    ],
}

/// A toolkit whose cuda-gdb, like NVIDIA's, is a script that needs its own directory.
pub fn fake_toolkit(user: &User, name: &str, release: &str) -> String {
    user.file(format!("{name}/bin/banner"), format!("NVIDIA (R) cuda-gdb {release}\n"));
    let script =
        "#!/bin/sh\necho asked >>$HOME/asked; read banner <\"${0%/*}/banner\"; echo $banner";
    user.executable(format!("{name}/bin/cuda-gdb"), script);
    user.home.join(name).display().to_string()
}

/// A cudabox command that uses the user's own cache, which starts empty.
fn with_own_cache(user: &User, arguments: &str) -> Command {
    let mut command = user.cudabox(arguments);
    command.env_remove("XDG_CACHE_HOME");
    command
}

fn installed_debuggers(user: &User) -> usize {
    let toolchains = entries(user.home.join(".cache/cudabox/toolchains"));
    toolchains.iter().filter(|prefix| prefix.join("bin/cuda-gdb").exists()).count()
}

/// A dry run, with no toolkit on `PATH`.
fn debugger_plan(user: &User, options: &str) -> Command {
    let mut command =
        with_own_cache(user, &format!("run --dry-run --allow-display {options} /bin/true"));
    command.env("PATH", BIN);
    command
}

fn packages() -> String {
    format!("{CACHE}/cudabox/packages")
}

/// Serves the lab's packages over HTTP, as a mirror or a proxy, and reports each request. It
/// never answers a request whose URL contains `stall_on`.
fn serve(stall_on: &'static str) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let url = head[0].split(' ').nth(1).unwrap().to_owned();
            let file = url.split_once("/channel").map(|(_, file)| fs::read(packages() + file));
            let _ = sender.send(url.clone());
            let (status, body) = match file {
                _ if url.contains(stall_on) => {
                    stalled.push(stream);
                    continue;
                }
                Some(Ok(body)) => ("200 OK", body),
                _ => ("404 Not Found", Vec::new()),
            };
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (address.to_string(), requests)
}

fn the_pinned_series_is_compatible_with_driver_and_gpu(user: User) {
    for (machine, release) in
        [("workstation", "13.2"), ("volta-server", "12.9"), ("maxwell-desktop", "12.9")]
    {
        user.uses_machine(machine);
        let plan = debugger_plan(&user, "--toolchain auto").succeeds();
        plan.prints(&format!("({release}, pinned, to be fetched)"));
    }
    user.uses_machine("volta-server");
    snapshot("toolchain_too_new", &user, &debugger_plan(&user, "--toolchain 13").run());
    user.nvml_answers("driver.version=470.256.02\ndriver.cuda=11040");
    snapshot("driver_too_old", &user, &debugger_plan(&user, "--toolchain auto").run());
    assert!(!user.home.join(".cache").exists());
}

fn the_hosts_toolkit_is_used_if_it_is_compatible(user: User) {
    let (new, old) = (fake_toolkit(&user, "new", "13.0"), fake_toolkit(&user, "old", "12.4"));
    let plan = |options: &str| {
        let mut plan = debugger_plan(&user, options);
        plan.env("PATH", format!("{new}/bin")).env("CUDA_HOME", &old).run()
    };
    plan("--toolchain auto").prints("new/bin/cuda-gdb (13.0, the host's)");
    plan(&format!("--toolchain {old}")).prints("old/bin/cuda-gdb (12.4, the host's)");
    user.uses_machine("volta-server");
    plan("--toolchain auto").prints("old/bin/cuda-gdb (12.4, the host's)");

    user.uses_machine("laptop-offloading");
    user.executable("new/bin/cuda-gdb", "#!/bin/sh\necho 'libncurses.so.5: not found'; exit 127");
    plan("--toolchain auto").prints("(13.2, pinned");
    plan("--toolchain host").exits(125).says("libncurses.so.5").says("which needs CUDA 12.8");
}

fn a_host_debugger_that_lacks_a_feature_is_passed_over(user: User) {
    let minimal = format!("{}/bin:{PATH}", fake_toolkit(&user, "minimal", "13.0"));
    let full = format!("{}:{PATH}", user.debugger().parent().unwrap().display());
    user.file("job.py", "");
    for (path, request, expected) in [
        (&minimal, "true", "the host's"),
        (&minimal, "--tui true", "pinned"),
        (&minimal, "--ex 'python print(1)' true", "pinned"),
        (&minimal, "--gdb-arg=--interpreter=dap true", "pinned"),
        (&minimal, "job.py", "pinned"),
        (&full, "--tui job.py", "the host's"),
    ] {
        let mut plan = user.boxed(&format!("debug --dry-run --toolchain auto {request}"));
        plan.env("PATH", path).succeeds().prints(&format!(", {expected})"));
    }
    user.configure(&format!("mirror: {}", user.directory("empty").display()));
    for choice in ["auto", "host"] {
        let mut debug = with_own_cache(&user, &format!("debug --toolchain {choice} job.py"));
        debug.env("PATH", &minimal).succeeds().prints("cuda-gdb 13.0").says("has no Python");
    }
}

fn the_release_of_a_host_toolkit_is_cached(user: User) {
    let toolkit = fake_toolkit(&user, "it's cuda", "13.0");
    user.configure(&format!("mirror: {}", packages()));
    let launch =
        |command| with_own_cache(&user, "run --toolchain").args([&*toolkit, command]).succeeds();
    launch("true");
    launch("true");
    assert_eq!(fs::read_to_string(user.home.join("asked")).unwrap(), "asked\n");
    launch("cuda-gdb").prints("cuda-gdb 13.0");
}

fn both_pinned_debuggers_have_python_and_their_tools(user: User) {
    for (series, release) in [(12, "12.9"), (13, "13.2")] {
        let python = "python import ctypes, json, ssl, gdb.printing; print(json.dumps([6 * 7]))";
        let mut debug =
            user.boxed(&format!("debug --toolchain {series} --batch --ex '{python}' true"));
        debug.env("PYTHONHOME", "/srv/elsewhere").succeeds().prints("[42]").never_shows("Python");
        let tools = "for tool in cuda-gdbserver compute-sanitizer cuobjdump nvdisasm; do $tool --version || exit; done";
        user.script(&format!("--toolchain {series}"), tools).succeeds().prints(release);
    }
}

fn a_source_is_compiled_for_the_chosen_gpu(user: User) {
    let inspect =
        "shell cuobjdump --dump-elf /dev/cudabox/build/endless | grep -E 'sm_|debug_info'";
    let ended =
        user.boxed(&format!("debug --batch --ex \"{inspect}\" {SAMPLES}/endless.cu")).succeeds();
    ended.prints("sm_86").prints(".debug_info").never_shows("sm_75").never_shows("kept");
}

fn concurrent_launches_share_one_install_from_a_folder(user: User) {
    user.configure(&format!("mirror: {}", packages()));
    let launches =
        [(); 3].map(|()| with_own_cache(&user, "run --no-gpu cuda-gdb --version").start());
    let stderr = launches.map(|launch| Ended::of(launch).exits(0).prints("13.2").stderr).concat();
    assert_eq!(stderr.matches("fetching cuda-gdb").count(), 1, "{stderr}");
    assert_eq!(stderr.matches("NVIDIA's licence applies").count(), 1, "{stderr}");

    let running = RunningBox::of(
        with_own_cache(&user, "run sh -c").arg("printf +; read line; cuda-gdb --version"),
    );
    with_own_cache(&user, "clean").succeeds().says("which a session is using");
    running.release().exits(0).never_shows("licence");
    with_own_cache(&user, "clean").succeeds();
    assert_eq!(installed_debuggers(&user), 0);
    assert!(!user.home.join(".cache/cudabox/packages").exists());
}

fn clean_keeps_files_that_cudabox_did_not_make(user: User) {
    let names = [
        "toolchains/project/notes",
        "toolchains/.DS_Store",
        "packages/a/b",
        "releases/c",
        "partial/d",
    ];
    let files = names.map(|name| user.file(format!(".cache/cudabox/{name}"), ""));
    with_own_cache(&user, "clean").succeeds();
    assert!(files.iter().all(|file| file.exists()));
}

fn clean_removes_read_only_and_very_deep_trees(user: User) {
    let trees = ["toolchains/nvcc-0123456789ab", ".partial/prefix"];
    let deep = ["d"; 300].join("/");
    for tree in trees {
        user.file(format!(".cache/cudabox/{tree}/{deep}/file"), "");
        user.file(format!(".cache/cudabox/{tree}/.in-use"), "");
    }
    for file in ["lock", "packages/noarch/a.conda", "releases/0123456789abcdef"] {
        user.file(format!(".cache/cudabox/{file}"), "");
    }
    // The trees are deeper than the limit on open files.
    let script = "chmod -R a-w .cache/cudabox && chmod 0 .cache/cudabox/toolchains/*/d && \
                  ulimit -n 100 && cudabox clean && cd .cache/cudabox && find . -mindepth 1 | sort";
    let ended = user.shell(script).env_remove("XDG_CACHE_HOME").succeeds();
    assert_eq!(ended.stdout, "./lock\n./toolchains\n");
}

fn an_interrupted_install_leaves_no_incomplete_toolchain(user: User) {
    let (address, requests) = serve("libstdcxx");
    user.configure(&format!("mirror: http://{address}/channel"));
    let downloading = RunningBox(with_own_cache(&user, "run true").start());
    while !requests.recv_timeout(TIMEOUT).unwrap().contains("libstdcxx") {}
    assert_eq!(crate::gpus::states(&user)[1], "free", "the GPU is leased during the download");
    downloading.signal(Signal::INT);
    downloading.ends();

    let (address, requests) = serve("nothing");
    user.configure(&format!("mirror: http://{address}/channel/"));
    let unpacking = RunningBox(with_own_cache(&user, "run true").start());
    let partial = user.home.join(".cache/cudabox/.partial");
    eventually("it is unpacking", || partial.join("prefix/bin").exists());
    unpacking.signal(Signal::KILL);
    unpacking.ends();
    assert!(requests.recv().unwrap().contains("libstdcxx"), "it did not resume");
    assert_eq!(installed_debuggers(&user), 0);

    with_own_cache(&user, "run cuda-gdb --version").succeeds().prints("13.2");
    assert!(!partial.exists());
}

fn a_proxy_is_used_and_bubblewrap_is_fetched_if_the_host_has_none(mut user: User) {
    user.changes.extend(crate::lab::hiding_bubblewrap());
    let (proxy, requests) = serve("nothing");
    let toolkit = fake_toolkit(&user, "cuda", "13.0");
    user.configure("mirror: http://bücher.invalid/channel");
    let mut command = with_own_cache(
        &user,
        &format!("run --runtime bwrap --toolchain {toolkit} /bin/ls /dev/cudabox"),
    );
    command.env("PATH", BIN).env("http_proxy", format!("http://{proxy}"));
    command.succeeds().prints("init").says("fetching bubblewrap").never_shows("licence");
    assert!(requests.recv().unwrap().starts_with("http://xn--bcher-kva.invalid/channel/linux-64/"));
}

fn a_package_with_the_wrong_checksum_is_refused(user: User) {
    let copy = format!(
        "cp -rs {} mirror && for file in mirror/*/cuda-gdb-*; do rm $file; echo wrong >$file; done",
        packages()
    );
    user.shell(&copy).succeeds();
    user.configure("mirror: ~/mirror");
    with_own_cache(&user, "run true")
        .run()
        .exits(125)
        .says(".conda does not have its pinned checksum");
    assert_eq!(installed_debuggers(&user), 0);
    assert!(!user.home.join(".cache/cudabox/.partial").exists());
}

fn a_mirror_that_fails_is_named_without_its_password(user: User) {
    let (address, _) = serve("nothing");
    user.configure(&format!("mirror: http://me:hush@{address}/t/hush"));
    let ended = with_own_cache(&user, "run true").run().exits(125);
    ended.says(&format!("from http://{address}")).says("404").never_shows("hush");
}

fn an_unwritable_or_full_cache_is_reported(mut user: User) {
    user.configure(&format!("mirror: {}", packages()));
    let cache = user.directory(".cache");
    user.shell("chmod 500 .cache").succeeds();
    snapshot("unwritable_cache", &user, &with_own_cache(&user, "debug true").run());

    // The smaller disk fills during the download, and the larger one during the unpacking.
    for kibibytes in [1_000, 100_000] {
        user.changes = vec![Change::Empty(cache.clone(), kibibytes)];
        let ended = user
            .shell("cudabox debug true; echo $?; ls .cache/cudabox")
            .env_remove("XDG_CACHE_HOME")
            .run();
        let ended = ended.prints("125").says("No space left on device").says("free some space");
        assert!(!ended.stdout.contains("partial") && !ended.stdout.contains("toolchains"));
    }
    assert!(!user.store().exists());
}

/// The lab has made the download already, with this `PATH`.
fn a_compiler_is_fetched_if_nvcc_refuses_the_hosts(user: User) {
    let mut debug = user.boxed(&format!("debug --no-gpu --batch --break main {SAMPLES}/matmul.cu"));
    debug.env("PATH", path_with_too_new_gcc()).succeeds().prints("Breakpoint 1, main");
}
