//! Tests configuration files: how they combine, their errors, and the limits on a project's file.

use std::os::unix::fs::{chown, symlink};

use crate::gpus::{picked, plan};
use crate::lab::SAMPLES;
use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::{needs_root, snapshot, tests};

tests! {
    ONCE: [
        the_system_file_is_the_first_layer,
        common_encodings_and_styles_are_accepted,
        the_samples_are_valid,
        errors_name_the_file_the_line_and_what_was_expected,
        a_setting_that_fails_is_traced_to_its_file,
        a_bad_project_file_does_not_block_ps_exec_or_stop,
        a_project_file_runs_no_code_and_shows_no_secret,
        files_that_would_exhaust_memory_are_refused,
        a_project_file_cannot_make_unsafe_settings,
        a_project_file_is_read_only_if_the_user_owns_it,
    ],
    BWRAP: [later_layers_override_values_and_extend_lists],
}

fn later_layers_override_values_and_extend_lists(user: User) {
    user.uses_machine("four-free");
    user.configure("gpu: 3\nnetwork: none\nenv: {A: user, B: user, C: 010}\n");
    user.file("cudabox.yaml", "gpu: 1\n");
    user.file("project/cudabox.yaml", "gpu_count: 2\nenv:\n  B: project\nmounts: data:ro\n");
    user.directory("project/data");
    let deep = user.directory("project/src/deep");

    let planned = plan(&user, "").current_dir(&deep).succeeds();
    assert_eq!(picked(&planned.prints("network    none").prints("project/data, read-only")), "0,1");
    assert_eq!(picked(&plan(&user, "--gpu 2").current_dir(&deep).succeeds()), "2");
    let mut command = user.script("--env A=flag", "echo $A $B $C");
    assert_eq!(command.current_dir(&deep).succeeds().stdout, "flag project 010\n");
}

fn the_system_file_is_the_first_layer(mut user: User) -> Ready {
    needs_root("to make /etc/cudabox")?;
    user.file("etc/config.yaml", "gpu: 2\nnetwork: none\n");
    user.changes.push(Change::Bind(user.home.join("etc"), "/etc/cudabox".into()));
    user.configure("network: host\n");
    assert_eq!(picked(&plan(&user, "").succeeds().prints("network    host")), "2");
    Ok(())
}

fn common_encodings_and_styles_are_accepted(user: User) {
    for (text, gpu) in [
        ("\u{feff}gpu: 2\r\nruntime: BWRAP\r\n", "2"),
        ("---\n# mine\ngpu: ['2']   \nallow_display: False", "2"),
        ("{\"gpu\": [2]}", "2"),
        ("%YAML 1.1\n---\nenv: {A: &two 2, B: '100%TAG'}\ngpu: *two\n", "2"),
        ("gpu:\nmounts:\nenv:\n", "1"),
        ("# nothing yet\n", "1"),
        ("\u{feff}", "1"),
        ("", "1"),
    ] {
        user.file("cudabox.yaml", text);
        assert_eq!(picked(&plan(&user, "").succeeds()), gpu, "{text:?}");
    }
    user.file("cudabox.yaml", b"\xff\xfeg\0p\0u\0");
    plan(&user, "").run().exits(125).says("save it as UTF-8");
    user.file("cudabox.yaml", "");
    user.file("near/cudabox.yml", "");
    plan(&user, "").current_dir(user.home.join("near")).run().says("must end in .yaml");
}

fn the_samples_are_valid(user: User) {
    let sample = |name| std::fs::read(format!("{SAMPLES}/{name}")).unwrap();
    user.file(".config/cudabox/config.yaml", sample("config.yaml"));
    user.file("cudabox.yaml", sample("cudabox.yaml"));
    plan(&user, "").succeeds().prints("CUDA_LAUNCH_BLOCKING is passed");
}

fn errors_name_the_file_the_line_and_what_was_expected(user: User) {
    for (line, expected) in [
        ("runtme: bwrap", "unknown field `runtme`, expected one of `gpu`,"),
        ("Runtime: bwrap", "unknown field `Runtime`"),
        ("runtime: lxc", "runtime: expected one of auto, bwrap, docker, podman, landlock, none"),
        ("runtime: [bwrap]", "expected a single value"),
        ("gpu_count: 0", "expected a number from 1 up, or all"),
        ("gpu: [0, first]", "gpu[1]: expected a GPU's index, UUID or PCI address"),
        ("toolchain: 11", "expected auto, host, 12, 13 or a path"),
        ("mirror: ftp://me:hush@host", "expected a folder, or an http, https or file URL"),
        ("env: TOKEN=hush", "expected lines of the form `key: value`"),
        ("policy: hush", "expected lines of the form `key: value`"),
        ("allow_display: hush", "allow_display: expected true or false"),
        ("gpu: 1\nno_gpu: true", "expected only one of gpu, gpu_count and no_gpu"),
        ("\tgpu: 1", "tab character"),
        ("env:\n\tA: 1", "tab character"),
    ] {
        user.file("cudabox.yaml", format!("# settings\nnetwork: host\n{line}\n"));
        let location = format!("/cudabox.yaml:{}\n", 2 + line.lines().count());
        plan(&user, "").run().exits(125).says(&location).says(expected).never_shows("hush");
    }
}

fn a_setting_that_fails_is_traced_to_its_file(user: User) {
    for setting in [
        "mounts: [/absent]",
        "devices: /dev/absent",
        "devices: [/dev/dri/card0]",
        "env: {TMPDIR: /x}",
    ] {
        let location = format!("{}:2 asks for it", user.configure(setting).display());
        user.boxed("run true").run().exits(125).says(&location);
    }
    user.configure("mounts: [/usr]");
    user.cudabox("run --runtime none true").run().exits(125).says("config.yaml:2 asks for it");
    user.boxed("run --mount /absent true").run().exits(125).never_shows("asks for it");
}

fn a_bad_project_file_does_not_block_ps_exec_or_stop(user: User) {
    let running = RunningBox::start(&user, "--name stuck", "");
    user.file("cudabox.yaml", "allow_display: true");
    user.cudabox("ps").succeeds().prints("stuck");
    user.file("cudabox.yaml", "%TAG !a! a\n".repeat(80_000));
    user.cudabox("ps").succeeds().prints("stuck");
    user.shell("mkdir gone; cd gone; rmdir ../gone; cudabox exec stuck true").succeeds();
    user.cudabox("stop stuck").succeeds();
    running.release().exits(143);
}

fn a_project_file_runs_no_code_and_shows_no_secret(user: User) {
    let audit =
        "#include <fcntl.h>\nunsigned la_version(unsigned v) { creat(\"ran\", 0600); return v; }";
    user.compile("audit.so", audit, &["-shared", "-fPIC"]);
    user.file("cudabox.yaml", "env: {LD_AUDIT: ./audit.so}");
    plan(&user, "").succeeds();
    assert!(!user.home.join("ran").exists());

    user.file("cudabox.yaml", "machine a.example\nlogin me password hush\n");
    plan(&user, "").run().exits(125).says("`key: value`").never_shows("hush");
    user.file("cudabox.yaml", "env: {TOKEN=hush}");
    plan(&user, "").run().exits(125).says("cudabox.yaml:1").never_shows("hush");
}

fn files_that_would_exhaust_memory_are_refused(user: User) {
    let nested =
        (1..20).map(|n| format!("  K{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9)));
    let repeated = |value: &str| format!("mounts: [&a {value}, {}]", "*a,".repeat(15_000));
    let directives = (0..60_000).map(|n| format!("%TAG !t{n}! a\n"));
    let long_tag = |line_break: &str| {
        let (prefix, uses) = ("a".repeat(800_000), "!e!x a,".repeat(15_000));
        format!("#{line_break}%TAG !e! {prefix}\n---\nmounts: [{uses}]")
    };
    for (text, cause) in [
        ("#".repeat((1 << 20) + 1), "it is larger than 1 MiB"),
        (String::from_iter(directives), "%TAG"),
        (long_tag("\n"), "%TAG"),
        (long_tag("\r"), "%TAG"),
        (long_tag("\u{2028}"), "%TAG"),
        (format!("env:\n  K0: &k0 a\n{}", String::from_iter(nested)), "env.K1: invalid type"),
        (repeated(&"x".repeat(400_000)), "too many aliases"),
        (repeated(&format!("0.{}", "0".repeat(400_000))), "too many aliases"),
        (format!("gpu: {}", "[".repeat(500_000)), "brackets"),
        ("? ".repeat(500_000), "entries"),
        (format!("gpu: [{}]", "0,".repeat(500_000)), "entries"),
    ] {
        user.file("cudabox.yaml", text);
        // With this limit, a regression fails the test and leaves the machine's memory alone.
        let mut plan = user.shell("ulimit -d 100000; cudabox run --dry-run true");
        plan.run().exits(125).says("cudabox.yaml").says(cause);
    }
    user.shell("rm cudabox.yaml; mkfifo cudabox.yaml").succeeds();
    plan(&user, "").run().exits(125).says("not a regular file");
}

fn a_project_file_cannot_make_unsafe_settings(user: User) {
    let project = user.directory("project");
    symlink("/usr", project.join("vendored")).unwrap();
    for setting in [
        "runtime: none",
        "share: own",
        "build: vendored/bin/env",
        "host: server",
        "mirror: /srv",
        "toolchain: ./cuda",
        "devices: /dev/camera",
        "env: {TOKEN: null}",
        "mounts: [../run]",
        "mounts: ['vendored:ro']",
        "mounts: ['.:/usr/bin']",
        "allow_display: true",
    ] {
        user.file("project/cudabox.yaml", format!("network: host\n{setting}\n"));
        let refusal = plan(&user, "").current_dir(&project).run().exits(125);
        let refusal = refusal.says("a project's file cannot").says("project/cudabox.yaml:2 sets");
        if setting.starts_with("allow_display") {
            snapshot("unsafe_project_setting", &user, &refusal);
        }
        // The user's own file accepts the line that the refusal suggests.
        let line = refusal.stderr.split('`').nth(1).unwrap();
        user.file(".config/cudabox/config.yaml", line);
        plan(&user, "--host none --image none").succeeds();
        user.configure("");
    }
}

fn a_project_file_is_read_only_if_the_user_owns_it(user: User) -> Ready {
    needs_root("to be two users")?;
    chown(user.file("cudabox.yaml", "gpu: 2\n"), Some(0), None).unwrap();
    assert_eq!(picked(&plan(&user, "").succeeds().says("it belongs to root, not to you")), "1");
    Ok(())
}
