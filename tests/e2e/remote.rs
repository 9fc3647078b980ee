//! `--host`, through a real sshd.

pub mod sync;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::editors::{PROGRAM, shim};
use crate::gpus::states;
use crate::lab::engines::installed;
use crate::lab::user::{PATH, User, entries};
use crate::lab::{CACHE, LIBRARIES};
use crate::leases::sessions;
use crate::streams::{ODD_ARGUMENTS, RunningBox, odd_arguments_in_brackets};
use crate::support::mi::Mi;
use crate::support::namespace::Change;
use crate::support::run::{Ended, Run};
use crate::support::sshd::Sshd;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal, resize};
use crate::support::{Ready, eventually};
use crate::{needs_root, snapshot, tests};

tests! {
    ONCE: [
        a_job_continues_while_the_local_processes_are_suspended,
        a_session_behaves_as_it_does_locally,
        why_and_stacks_report_from_the_remote_machine,
        streams_arguments_and_secrets_arrive_unchanged,
        a_signal_to_the_whole_group_reaches_the_remote_command,
        a_signal_in_the_queue_gives_the_status_that_a_shell_reports,
        a_signal_reaches_the_same_processes_as_it_does_locally,
        ignored_signals_stay_ignored,
        nohup_protects_a_job_from_a_closed_terminal,
        a_lost_connection_frees_the_gpu,
        the_shim_debugs_on_the_remote_machine,
        a_machine_without_cudabox_gets_the_command_that_installs_it,
        a_bad_configuration_does_not_block_ps_or_stop,
        a_target_cannot_be_an_option,
    ],
}

/// Lets `local` log in to `server` as `remote`. Only the remote side has a GPU.
pub fn connect(local: &User, remote: &User, path: &str) -> Result<Sshd, String> {
    needs_root("to run sshd")?;
    installed(&["ssh", "rsync"])?;
    let nvml = remote
        .file("remote-nvml", fs::read(remote.home.join("nvml")).unwrap())
        .display()
        .to_string();
    let variables = [
        ("PATH", path.into()),
        ("XDG_CACHE_HOME", CACHE.into()),
        ("LD_LIBRARY_PATH", LIBRARIES.into()),
        ("STAND_IN_NVML", nvml),
    ];
    let directory = local.directory(format!("/srv/sshd{}", local.number));
    let sshd = Sshd::start(&directory, &variables)?;
    local.owns(&directory.join("key"));
    local.file(".ssh/config", sshd.client_settings(&remote.name));
    // cudabox must tolerate output from login scripts.
    remote.file(".ssh/rc", "echo welcome >&2");
    local.nvml_answers("driver.init=error 18");
    Ok(sshd)
}

fn a_session_behaves_as_it_does_locally(user: User) -> Ready {
    let sshd = connect(&user, &user, PATH)?;
    user.compile("app", PROGRAM, &[]);
    let mut terminal = Terminal::start(&mut user.cudabox("debug --host server ./app"));
    terminal
        .shows("GPU 1 (RTX")
        .shows(PROMPT)
        .enter("break 5")
        .enter("run")
        .shows("Breakpoint 1, ");
    terminal
        .shows(PROMPT)
        .enter("list")
        .shows("usleep")
        .shows(PROMPT)
        .enter("continue")
        .shows("spinning\r");
    terminal.press(CTRL_C).shows("SIGINT").shows(PROMPT);
    resize(&terminal.master, 132, 50);
    terminal
        .enter("shell until stty size | grep 132; do :; done >/dev/null; stty size")
        .shows("50 132");
    terminal.shows(PROMPT).enter("quit 255").shows("(y or n)").enter("y").ends_with(Some(255));
    assert_eq!(sshd.logins(), 1);

    user.cudabox("gpus --host server").succeeds().prints("RTX A6000");
    user.cudabox("doctor --host server").run().prints("bwrap").prints("580.95.05");
    user.cudabox("check --host server --dry-run ./app").succeeds().prints("compute-sanitizer");
    user.configure("host: server");
    let running = RunningBox::of(user.cudabox("run --name job sh -c").arg("printf +; sleep 600"));
    user.cudabox("ps").succeeds().prints("job");
    user.cudabox("stop job").succeeds();
    running.ends().exits(143);
    user.cudabox("gpus --host none").run().exits(125);
    user.has_no_process_left();
    Ok(())
}

fn why_and_stacks_report_from_the_remote_machine(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.compile("app", crate::why::NULL_READ, &[]);
    user.cudabox("why --host server ./app").run().exits(139).says("program.c:2, in get");

    user.file("lock.py", crate::why::DEADLOCK);
    let mut terminal = Terminal::start(&mut user.cudabox("why --host server lock.py"));
    terminal.shows("+\r").press(CTRL_C).shows("lock.py:6, in work").ends_with(Some(130));
    let running = RunningBox::of(&mut user.cudabox("run --host server --name job python3 lock.py"));
    user.cudabox("stacks --host server job").succeeds().prints("lock.py:6, in work");
    user.cudabox("stop --host server job").succeeds();
    running.ends();
    Ok(())
}

fn streams_arguments_and_secrets_arrive_unchanged(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.executable("show", "#!/bin/sh\nprintf '[%s]' \"$@\"");
    let ended = user
        .cudabox("run --host server ./show")
        .args(ODD_ARGUMENTS.map(OsStr::from_bytes))
        .succeeds();
    assert_eq!(ended.bytes, odd_arguments_in_brackets());

    let input: Vec<u8> = (0..=255).chain(*b"\n~.\n").cycle().take(3_000_000).collect();
    let ended = user.cudabox("run --host server sh -c 'cat; exit 3'").feed(input.clone());
    assert!(ended.exits(3).bytes == input);

    let script = "trap 'echo $TOKEN; exit 7' INT; printf +; sleep 600 & wait";
    let running = RunningBox::of(
        user.cudabox("run --host server --env TOKEN sh -c").arg(script).env("TOKEN", "s3cret"),
    );
    assert!(!user.processes().concat().contains("s3cret"));
    running.signal(Signal::INT);
    running.ends().exits(7).prints("s3cret");
    Ok(())
}

fn a_signal_to_the_whole_group_reaches_the_remote_command(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let script = "trap 'echo saved; exit 7' HUP INT TERM USR1; printf +; sleep 600 & wait";
    for signal in [Signal::HUP, Signal::INT, Signal::TERM, Signal::USR1] {
        let mut terminal = Terminal::start(user.cudabox("run --host server sh -c").arg(script));
        kill_process_group(Pid::from_child(&terminal.shows("+").child), signal).unwrap();
        terminal.shows("saved").ends_with(Some(7));
    }
    user.has_no_process_left();
    Ok(())
}

fn a_signal_in_the_queue_gives_the_status_that_a_shell_reports(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let holder = RunningBox::start(&user, "--host server --gpu 1", ":");
    let queue = "run --host server --gpu 1 --wait --name waiter true";
    let is_waiting = || {
        let sessions = sessions(&user);
        sessions.iter().any(|session| session["name"] == "waiter" && session["state"] == "waiting")
    };
    for signal in [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::USR1,
        Signal::USR2,
        Signal::ALARM,
    ] {
        let waiter = RunningBox(user.cudabox(queue).start());
        eventually("the job is in the queue", is_waiting);
        waiter.signal(signal);
        waiter.ends().exits(128 + signal.as_raw()).never_shows("error");
    }
    let mut terminal = Terminal::start(&mut user.cudabox(queue));
    terminal.shows("waiting for a GPU").press(CTRL_C).ends_with(Some(130));
    holder.release().exits(0);
    user.has_no_process_left();
    Ok(())
}

fn a_signal_reaches_the_same_processes_as_it_does_locally(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    // The worker reports SIGUSR1 if it got one, before SIGUSR2 from the command ends it.
    let script = "trap 'kill -USR2 $!; wait; echo command; exit 0' USR1; \
                  (trap 'echo worker' USR1; trap exit USR2; printf +; while sleep 0.1 || :; do :; done) & \
                  wait";
    for kill in [kill_process, kill_process_group] {
        let [local, remote] = ["--no-gpu", "--host server"].map(|options| {
            let job = RunningBox::of(user.script(options, script).process_group(0));
            kill(Pid::from_child(&job.0), Signal::USR1).unwrap();
            job.ends().exits(0).stdout
        });
        assert!(remote.ends_with("command\n"), "{remote}");
        assert_eq!(remote, local);
    }
    Ok(())
}

fn ignored_signals_stay_ignored(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let job = "printf +; read line; kill -HUP \\$$; kill -USR2 \\$$; echo alive";
    let script = format!("trap '' USR2; exec nohup cudabox run --host server sh -c \"{job}\"");
    let job = RunningBox::of(user.shell(&script).process_group(0));
    for signal in [Signal::HUP, Signal::USR2] {
        kill_process_group(Pid::from_child(&job.0), signal).unwrap();
    }
    job.release().exits(0).prints("alive");
    Ok(())
}

fn nohup_protects_a_job_from_a_closed_terminal(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.executable("job", "#!/bin/sh\ntouch started; until rm go; do sleep 0.1; done; touch done");
    for launch in ["nohup cudabox run --host server ./job", "cudabox run --host server nohup ./job"]
    {
        let appears = |name| eventually(name, || fs::remove_file(user.home.join(name)).is_ok());
        let Terminal { master, mut child, .. } =
            Terminal::start(&mut user.shell(&format!("{launch}; echo not reached")));
        appears("started");
        drop(master);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::HUP.as_raw()));
        // Longer than the time for which a job outlives a lost connection.
        sleep(Duration::from_secs(3));
        user.file("go", "");
        appears("done");
        user.has_no_process_left();
    }
    Ok(())
}

fn a_job_continues_while_the_local_processes_are_suspended(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let script = "printf +; sleep 65; echo result; touch $0; read line; exit 7";
    let jobs = [
        ("stop-process", Signal::STOP, kill_process as fn(_, _) -> _),
        ("stop-group", Signal::STOP, kill_process_group),
        ("ctrl-z", Signal::TSTP, kill_process_group),
    ]
    .map(|(name, signal, kill)| {
        let job = RunningBox::of(
            user.script("--host server --no-gpu", script).arg(name).process_group(0),
        );
        let pid = Pid::from_child(&job.0);
        kill(pid, signal).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        (name, job)
    });
    sleep(Duration::from_secs(65));
    for (name, job) in jobs {
        eventually("the job has done its work", || user.home.join(name).exists());
        kill_process_group(Pid::from_child(&job.0), Signal::CONT).unwrap();
        job.release().exits(7).prints("result");
    }
    Ok(())
}

fn a_lost_connection_frees_the_gpu(user: User) -> Ready {
    needs_root("to be two users")?;
    let remote = user.colleague();
    let _sshd = connect(&user, &remote, PATH)?;
    for victim in ["ssh", "cudabox"] {
        let ignores_signals = "trap '' HUP TERM; echo work >$TMPDIR/draft; printf +; sleep 600";
        let running = RunningBox::of(user.cudabox("run --host server sh -c").arg(ignores_signals));
        assert_eq!(states(&remote)[1], "leased");
        kill_process(user.pids_named(victim)[0], Signal::KILL).unwrap();
        let ended = running.ends();
        assert!(
            victim == "cudabox" || ended.stderr.contains("connection to server was lost"),
            "{ended:?}"
        );
        eventually("the GPU is free", || states(&remote)[1] == "free");
        remote.has_no_process_left();
        user.has_no_process_left();
    }
    remote.boxed("run true").succeeds();
    assert_eq!(entries(remote.store().join("kept")).len(), 2);
    Ok(())
}

fn the_shim_debugs_on_the_remote_machine(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let (shim, program) = (shim(&user, "host: server"), user.compile("app", PROGRAM, &[]));
    user.command(&shim).arg("--version").succeeds().prints("GNU gdb");
    user.command(&shim)
        .arg("--tty=/dev/pts/1")
        .run()
        .exits(125)
        .says("another machine cannot open");
    let mut mi = Mi::start(&mut user.command(&shim));
    assert!(mi.runs_to(&program, "5") > 1 << 22);
    mi.send("-data-evaluate-expression answer")
        .shows("value=\"42\"")
        .send("-exec-continue")
        .shows("spinning");
    kill_process(Pid::from_child(&mi.child), Signal::INT).unwrap();
    mi.shows("*stopped").send("-exec-continue").shows("^running");
    Ended::of(mi.child);
    user.has_no_process_left();
    Ok(())
}

fn a_machine_without_cudabox_gets_the_command_that_installs_it(user: User) -> Ready {
    let _sshd = connect(&user, &user, "/usr/bin:/bin")?;
    fs::remove_file(user.home.join(".ssh/rc")).unwrap();
    let refusal = user.cudabox("gpus --host server").run();
    snapshot("no_cudabox_there", &user, &refusal);

    // A virtual environment at the same path, and a copy that only uvx knows.
    user.shell(
        "install -D $(command -v cudabox) env/bin/cudabox; env/bin/cudabox gpus --host server",
    )
    .succeeds();
    user.executable(".local/bin/uvx", "#!/bin/sh\nshift 2; exec ~/env/bin/cudabox \"$@\"");
    user.cudabox("gpus --host server").succeeds();

    user.executable(".local/bin/cudabox", "#!/bin/sh\necho 'cudabox> {\"release\": \"99.0\"}'");
    user.cudabox("gpus --host server")
        .run()
        .exits(125)
        .says("has cudabox 99.0")
        .says("cat >cudabox");
    user.shell(refusal.stderr.lines().last().unwrap()).succeeds();
    user.cudabox("gpus --host server").succeeds().prints("RTX A6000");

    user.cudabox("gpus --host absent@server")
        .run()
        .exits(125)
        .says("cannot log in to absent@server");
    Ok(())
}

fn a_bad_configuration_does_not_block_ps_or_stop(mut user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.changes.push(Change::Bind(user.directory("etc"), "/etc/cudabox".into()));
    for file in ["etc/config.yaml", ".config/cudabox/config.yaml", "cudabox.yaml"] {
        let jobs = [("local-job", ""), ("remote-job", "--host server")].map(|(name, host)| {
            (name, host, RunningBox::start(&user, &format!("--no-gpu --name {name} {host}"), ""))
        });
        let path = user.file(file, "gpu: [unclosed");
        user.cudabox("run true").run().exits(125);
        if file != "cudabox.yaml" {
            user.cudabox("ps").succeeds().says("config.yaml").says("add --host NAME");
        }
        for (name, host, job) in jobs {
            user.cudabox(&format!("ps {host}")).succeeds().prints(name);
            user.cudabox(&format!("stop {host} {name}")).succeeds();
            job.ends().exits(143);
        }
        fs::remove_file(path).unwrap();
        user.configure("");
    }
    Ok(())
}

fn a_target_cannot_be_an_option(user: User) {
    for target in ["-oProxyCommand=false", "me@-oProxyCommand=false", "'a b'", "''"] {
        user.cudabox(&format!("run --host={target} true"))
            .run()
            .exits(2)
            .says("with no - in front");
    }
    user.cudabox("run --sync true").run().exits(125).says("add --host");
}
