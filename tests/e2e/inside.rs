//! The box, seen from inside it, on every runtime.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;

use crate::lab::confined;
use crate::lab::engines::Runtime;
use crate::lab::user::{PATH, TEAM, User, entries};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::{needs_root, tests};

tests! {
    WITH_NAMESPACES: [
        has_only_the_chosen_gpu,
        has_no_gpu_when_asked,
        has_no_display,
        has_the_hosts_process_ids_only_on_bubblewrap,
        can_be_cut_off_from_the_network,
        shows_mounts_and_devices_that_were_asked_for,
        runs_a_program_that_exists_only_through_a_mount,
    ],
    EVERYWHERE: [
        is_the_user_with_no_privileges,
        reads_a_file_that_only_a_group_may,
        keeps_the_users_python_and_adds_five_tools,
        looks_up_names_as_the_host_does,
        writes_files_that_the_user_owns,
        inherits_limits_umask_and_processors,
        sees_what_is_mounted_after_it_starts,
        carries_odd_paths_or_refuses_them_by_name,
        gets_secrets_that_show_nowhere_else,
    ],
    ENGINES: [has_process_ids_that_no_other_box_has],
}

const GPU_NODES: &str = "find /dev -name 'nvidia*' -o -name dri -o -name 'uverbs*' | sort; echo \"[$CUDA_VISIBLE_DEVICES]\"";

fn has_only_the_chosen_gpu(user: User) {
    let nodes = |gpus: &str| {
        let shared = "/dev/infiniband/uverbs0\n/dev/nvidia-uvm\n/dev/nvidia-uvm-tools";
        format!("{shared}\n{gpus}\n/dev/nvidiactl\n")
    };
    let one = user.script("", GPU_NODES).succeeds().says("GPU 1 (RTX A6000, device 0 inside)");
    assert_eq!(one.stdout, nodes("/dev/nvidia0") + "[0]\n");

    let two = user.script("--gpu-count all", GPU_NODES).succeeds().says("GPU 2 is busy: python");
    assert_eq!(two.stdout, nodes("/dev/nvidia0\n/dev/nvidia1") + "[0,1]\n");

    let script = "echo >/dev/nvidia0 && echo $NVIDIA_VISIBLE_DEVICES";
    user.script("", script).env("NVIDIA_VISIBLE_DEVICES", "all").succeeds().prints("void");
}

fn has_no_gpu_when_asked(user: User) {
    let ended = user.script("--no-gpu", GPU_NODES).succeeds();
    assert_eq!(ended.stdout, "/dev/infiniband/uverbs0\n[]\n");
}

fn has_no_display(user: User) {
    fs::create_dir_all("/tmp/.X11-unix").unwrap();
    let x = format!("/tmp/.X11-unix/X{}", user.number);
    let _sockets =
        [x.clone().into(), user.home.join("run/wayland-0"), user.home.join("compositor")]
            .map(|path| UnixListener::bind(path).unwrap());
    let script = "env | grep -E 'DISPLAY|XAUTHORITY'; \
                  for socket in $0 run/wayland-0 compositor; do test -S $socket && echo $socket; done; :";
    for form in ["private", "host"] {
        let mut command = user.script(&format!("--tmp {form}"), script);
        command.arg(&x).envs([("DISPLAY", ":0"), ("XAUTHORITY", "/x")]);
        let ended = command.env("WAYLAND_DISPLAY", user.home.join("compositor")).succeeds();
        assert_eq!(ended.stdout, "");
    }
}

fn has_the_hosts_process_ids_only_on_bubblewrap(user: User) {
    let namespace = "readlink /proc/self/ns/pid";
    let outside = user.shell(namespace).succeeds().stdout;
    let inside = user.script("", namespace).succeeds().stdout;
    assert_eq!(inside == outside, user.runtime == Runtime::Bwrap, "{inside}");
}

fn runs_a_program_that_exists_only_through_a_mount(user: User) {
    user.compile("build/app", "int main(void) { return 6; }", &[]);
    let view = user.directory("view");
    let launch = |verb: &str, program: &str| {
        let mut command = user.boxed(&format!("{verb} --mount build:{} {program}", view.display()));
        command.env("PATH", format!("{}:{PATH}", view.display())).run()
    };
    launch("run", "view/app").exits(6);
    launch("run", "app").exits(6);
    launch("debug", "--batch --ex run view/app").exits(0).prints("exited with code 06");

    // The program is under /tmp, and only its library comes from the mount.
    user.compile("build/libsix.so", "int six(void) { return 6; }", &["-shared", "-fPIC"]);
    let flags = ["-Lbuild", "-lsix", &format!("-Wl,-rpath,{}", view.display())];
    let program =
        user.compile(user.in_tmp("bin/app"), "int six(); int main() { return six(); }", &flags);
    launch("run", program.to_str().unwrap()).exits(6);
    launch("run", "view/missing").exits(127).says("view/missing does not exist");
}

/// The driver names its sockets after the PIDs of cuda-gdb and of the program.
fn has_process_ids_that_no_other_box_has(user: User) {
    let boxes = [(); 2].map(|()| RunningBox::start(&user, "", "echo $$"));
    let [first, second] =
        boxes.map(|running| running.release().stdout.trim().parse::<u32>().unwrap());
    assert!(first.abs_diff(second) > 400, "{first} and {second}");
}

fn is_the_user_with_no_privileges(user: User) {
    let who = "id -un; id -u; id -g; uname -n";
    assert_eq!(user.script("", who).succeeds().stdout, user.shell(who).succeeds().stdout);
    let status = user.boxed("run cat /proc/self/status").succeeds();
    status
        .prints("CapEff:\t0000000000000000")
        .prints("CapPrm:\t0000000000000000")
        .prints("NoNewPrivs:\t1");
}

fn reads_a_file_that_only_a_group_may(user: User) -> Ready {
    needs_root("to give a file to a group")?;
    let file = user.file("dataset", "for the team");
    chown(&file, Some(0), Some(TEAM)).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o040)).unwrap();
    user.boxed("run cat dataset").succeeds().prints("for the team").never_shows("lost your groups");

    chown(&file, Some(0), Some(0)).unwrap();
    user.boxed("run cat dataset").run().exits(1).says("Permission denied");
    Ok(())
}

fn keeps_the_users_python_and_adds_five_tools(user: User) {
    user.executable("venv/bin/python", "#!/bin/sh\necho my python");
    let path = format!("{}/venv/bin:/usr/bin:/bin", user.home.display());
    let script = "python; ls ${PATH%%:*}; echo ${PATH#*:} $LD_LIBRARY_PATH";
    let tools = "compute-sanitizer\ncuda-gdb\ncuda-gdbserver\ncuobjdump\nnvdisasm";
    let ended = user.script("", script).env("PATH", &path).succeeds();
    assert_eq!(ended.stdout, format!("my python\n{tools}\n{path} /srv/lab/lib\n"));
}

fn looks_up_names_as_the_host_does(user: User) {
    let script = "getent hosts localhost && getent passwd | cut -d: -f1 | grep -x root && \
                  cat /etc/resolv.conf /etc/hosts && readlink /proc/self/ns/net";
    assert_eq!(user.script("", script).succeeds().stdout, user.shell(script).succeeds().stdout);
}

fn can_be_cut_off_from_the_network(user: User) {
    let script = "readlink /proc/self/ns/net; cat /proc/net/route";
    let inside = user.script("--network none", script).succeeds().stdout;
    let outside = user.shell(script).succeeds().stdout;
    assert_ne!(inside.lines().next(), outside.lines().next());
    assert!(inside.lines().count() <= 2, "it has routes:\n{inside}");
}

fn writes_files_that_the_user_owns(user: User) {
    user.script("", "mkdir out && echo 42 >out/result").succeeds();
    let result = user.home.join("out/result");
    assert_eq!(fs::read_to_string(&result).unwrap(), "42\n");
    let (file, home) = (result.metadata().unwrap(), user.home.metadata().unwrap());
    assert_eq!((file.uid(), file.gid()), (user.uid, home.gid()));
}

fn inherits_limits_umask_and_processors(user: User) {
    let launch = format!(
        "umask 027; ulimit -Sn 777; ulimit -Ss 16384; exec taskset -c 0 cudabox run --runtime {} \
         sh -c 'umask; ulimit -Sn; ulimit -Ss; nproc'",
        user.runtime.name()
    );
    let expected = "0027\n777\n16384\n1\n";
    assert_eq!(user.shell(&launch).succeeds().stdout, expected);
}

fn shows_mounts_and_devices_that_were_asked_for(user: User) {
    user.file("data/set", "rows\n");
    let view = user.directory("view");
    let options = format!("--mount data:{}:ro --device /dev/camera", view.display());
    let script = "cat view/set; test -c /dev/camera && echo camera; touch view/new";
    let ended = user.script(&options, script).run().exits(1).says("Read-only file system");
    assert_eq!(ended.stdout, "rows\ncamera\n");
    assert_eq!(entries(view), [""; 0].map(std::path::PathBuf::from));
}

/// Away from the home directory: Podman makes the mount that holds its own storage private.
fn sees_what_is_mounted_after_it_starts(user: User) {
    confined::needs_mounts();
    let share = user.directory(format!("/var/tmp/share{}", user.number));
    let running = RunningBox::start(&user, "", &format!("cat {}/late", share.display()));
    Change::Empty(share.clone(), 64).apply().unwrap();
    user.file(share.join("late"), "automounted");
    running.release().exits(0).prints("automounted");
}

fn carries_odd_paths_or_refuses_them_by_name(user: User) {
    let names: [&[u8]; 7] = [b"a b", b"a:b", b"a,b", b"a'\"$(b)", b"a\nb", b"a:b,c", b"a\xffb"];
    for name in names {
        let mut directory = user.in_tmp("").into_os_string();
        directory.push(OsStr::from_bytes(name));
        let directory = user.directory(directory);
        let program =
            user.executable(directory.join(OsStr::from_bytes(name)), "#!/bin/sh\nprintf %s \"$1\"");
        let mut command = user.boxed("run");
        let ended = command.arg(program).arg(OsStr::from_bytes(name)).current_dir(directory).run();
        let refused = match user.runtime {
            Runtime::Bwrap | Runtime::Landlock => false,
            Runtime::Docker => name == b"a\xffb",
            Runtime::Podman => name == b"a\xffb" || name == b"a:b,c",
        };
        if refused {
            ended.exits(125).says("does not accept the path \"/tmp/t").says("--runtime bwrap");
        } else {
            assert_eq!(ended.exits(0).bytes, name);
        }
    }
}

fn gets_secrets_that_show_nowhere_else(user: User) {
    user.configure("env:\n  FROM_FILE: hush-file\n");
    let secrets = [("TOKEN", "hush-token"), ("https_proxy", "http://me:hush@127.0.0.1:9")];
    user.boxed("run --dry-run --verbose --env TOKEN --env FLAG=hush-flag true")
        .envs(secrets)
        .succeeds()
        .prints("FLAG is passed")
        .never_shows("hush");

    let running = RunningBox::of(
        RunningBox::command(&user, "-v", "echo $TOKEN $FROM_FILE $https_proxy").envs(secrets),
    );
    let mut visible = user.processes().concat();
    for container in user.containers() {
        visible +=
            &user.command(user.runtime.name()).args(["inspect", &container]).succeeds().stdout;
    }
    assert!(visible.contains("box-init") && !visible.contains("hush"), "{visible}");
    user.command("grep").args(["-rsD", "skip", "hush"]).arg(user.store()).run().never_shows("hush");
    let ended = running.release().prints("hush-token hush-file http://me:hush@");
    assert!(!ended.stderr.contains("hush"));
}
