//! `--host`, through a real sshd and rsync.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::editors::{PROGRAM, shim};
use crate::gpus::states;
use crate::lab::engines::{Runtime, installed};
use crate::lab::user::{PATH, User, entries};
use crate::lab::{CACHE, LIBRARIES};
use crate::streams::{Held, ODD_WORDS, odd_words_in_brackets};
use crate::support::mi::Mi;
use crate::support::run::{Ended, Run};
use crate::support::sshd::Sshd;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal, resize};
use crate::support::{Ready, eventually};
use crate::{needs_root, snapshot, tests};

tests! {
    ONCE: [
        a_session_behaves_as_it_does_locally,
        streams_arguments_and_secrets_arrive_whole,
        sync_copies_the_project_and_then_only_changes,
        sync_follows_the_project_and_loses_no_output,
        sync_leaves_a_python_environment_in_its_place,
        sync_takes_an_ignored_source_in_any_letter_case,
        a_signal_to_the_whole_group_reaches_the_far_command,
        a_lost_connection_frees_the_gpu,
        the_shim_debugs_on_the_far_machine,
        a_machine_without_cudabox_gets_the_command_that_installs_it,
        a_target_cannot_be_an_option,
    ],
}

/// Lets `near` log in to `server` as `far`. Only there is there a GPU.
fn connect(near: &User, far: &User, path: &str) -> Result<Sshd, String> {
    needs_root("to run sshd")?;
    installed(&["ssh", "rsync"])?;
    let nvml = far.file("far-nvml", fs::read(far.home.join("nvml")).unwrap()).display().to_string();
    let variables = [
        ("PATH", path.into()),
        ("XDG_CACHE_HOME", CACHE.into()),
        ("LD_LIBRARY_PATH", LIBRARIES.into()),
        ("STAND_IN_NVML", nvml),
    ];
    let directory = near.directory(format!("/srv/lab/sshd{}", near.number));
    let sshd = Sshd::start(&directory, &variables)?;
    near.owns(&directory.join("key"));
    near.file(".ssh/config", sshd.client_settings(&far.name));
    // Login scripts print things.
    far.file(".ssh/rc", "echo welcome >&2");
    near.nvml_answers("driver.init=error 18");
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
    let held = Held::of(user.cudabox("run --name far sh -c").arg("printf +; sleep 600"));
    user.cudabox("ps").succeeds().prints("far");
    user.cudabox("stop far").succeeds();
    held.ends().exits(143);
    user.cudabox("gpus --host none").run().exits(125);
    user.has_no_process_left();
    Ok(())
}

fn streams_arguments_and_secrets_arrive_whole(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.executable("show", "#!/bin/sh\nprintf '[%s]' \"$@\"");
    let ended =
        user.cudabox("run --host server ./show").args(ODD_WORDS.map(OsStr::from_bytes)).succeeds();
    assert_eq!(ended.bytes, odd_words_in_brackets());

    let input: Vec<u8> = (0..=255).chain(*b"\n~.\n").cycle().take(3_000_000).collect();
    let ended = user.cudabox("run --host server sh -c 'cat; exit 3'").feed(input.clone());
    assert!(ended.exits(3).bytes == input);

    let script = "trap 'echo $TOKEN; exit 7' INT; printf +; sleep 600 & wait";
    let held = Held::of(
        user.cudabox("run --host server --env TOKEN sh -c").arg(script).env("TOKEN", "hush"),
    );
    assert!(!user.processes().concat().contains("hush"));
    held.signal(Signal::INT);
    held.ends().exits(7).prints("hush");
    Ok(())
}

fn sync_copies_the_project_and_then_only_changes(user: User) -> Ready {
    needs_root("to be two users")?;
    let far = user.colleague(Runtime::Bwrap);
    let sshd = connect(&user, &far, PATH)?;
    let project = user.directory("my \"project\"");
    for (name, text) in [
        (".git/HEAD", ""),
        (".gitignore", "build/\n*.log\n"),
        ("src/app.c", PROGRAM),
        ("big.log", ""),
        ("#result", "old"),
    ] {
        user.file(project.join(name), text);
    }
    user.shell("mkdir build && cc -g \"$PWD/src/app.c\" -o build/app")
        .current_dir(&project)
        .succeeds();
    fs::set_permissions(&user.home, Permissions::from_mode(0o700)).unwrap();
    let launch = |words: &str| user.cudabox(words).current_dir(project.join("src")).run();
    let listing =
        || user.shell("find . -printf '%p %T@\n'").current_dir(&project).succeeds().stdout;
    let before = listing();
    launch("run --host server true").exits(125).says("add --sync");

    let debug =
        "debug --host server --sync --batch --ex 'break app.c:5' --ex run --ex list ../build/app";
    let ended = launch(debug).exits(0).prints("Breakpoint 1, main").prints("usleep(1000)");
    ended.says("copied 4 files; outputs will be in server:").says(&far.home.display().to_string());
    assert_eq!(sshd.logins(), 2);
    launch(debug).exits(0).says("copied 0 files");

    launch("run --host server --sync sh -c 'echo new >../#result; echo made >made'").exits(0);
    assert_eq!(listing(), before);
    user.file(project.join("src/app.c"), "edited");
    let ended =
        launch("run --host server --sync sh -c 'cat app.c made ../#result; ls ..'").exits(0);
    ended.says("copied 1 file;").prints("editedmade\nnew\n").never_shows("big.log");

    let outsider = user.executable("elsewhere/tool", "#!/bin/sh\necho from outside");
    launch(&format!("run --host server --sync {}", outsider.display()))
        .exits(0)
        .prints("from outside");
    user.cudabox("run --host server --sync true").run().exits(125).says("refusing to copy all of");
    Ok(())
}

fn sync_follows_the_project_and_loses_no_output(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("above/.gitignore", "*");
    for name in [".git/HEAD", "restored", "dropped/source", "becomes/file", "both"] {
        user.file(format!("above/project/{name}"), "one ");
    }
    let step = |here: &str, there: &str| {
        let script = format!("{here}; cudabox run --host server --sync sh -c '{there}'");
        user.shell(&script).current_dir(user.home.join("above/project")).succeeds()
    };
    let outputs = "for name in results latest both dropped/log; do printf \"$name \" >$name; done";
    step("cp -p restored ..; printf two >restored", outputs);

    let changes = "mv ../restored .; rm -r dropped becomes; printf file >becomes; printf two >both; \
                   mkdir results; ln -s both latest; touch -hd yesterday results latest";
    let ended = step(changes, "cat restored becomes both *.~1~; ls dropped results");
    let ended = ended.says("is now results.~1~").never_shows("restored.~");
    assert_eq!(ended.stdout, "one filetwoboth latest results dropped:\nlog\n\nresults:\n");
    step(":", "true").says("copied 0 files").never_shows("in the way");
    Ok(())
}

fn sync_leaves_a_python_environment_in_its_place(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.directory("venv/lib/python3.12");
    let python = user.executable("venv/bin/python", "#!/bin/sh\necho $0");
    let mut launch = user.cudabox("run --host server --sync");
    let ended = launch.arg(&python).current_dir(user.directory("project")).succeeds();
    assert_eq!(ended.stdout.trim(), python.display().to_string());
    Ok(())
}

fn sync_takes_an_ignored_source_in_any_letter_case(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/.git/HEAD", "");
    user.file("project/.gitignore", "made*");
    user.file("project/made.CU", "int main() { return 7; }");
    let launch = |words| user.cudabox(words).current_dir(user.home.join("project")).run();
    launch("debug --host server --sync --batch --ex run made.CU").prints("exited with code 07");
    launch("run ./made.CU").exits(126).says("compile such a file first");
    Ok(())
}

fn a_signal_to_the_whole_group_reaches_the_far_command(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let script = "trap 'echo saved; exit 7' HUP TERM USR1; printf +; sleep 600 & wait";
    for signal in [Signal::HUP, Signal::TERM, Signal::USR1] {
        let mut terminal = Terminal::start(user.cudabox("run --host server sh -c").arg(script));
        kill_process_group(Pid::from_child(&terminal.shows("+").child), signal).unwrap();
        terminal.shows("saved").ends_with(Some(7));
    }
    user.has_no_process_left();
    Ok(())
}

fn a_lost_connection_frees_the_gpu(user: User) -> Ready {
    needs_root("to be two users")?;
    let far = user.colleague(Runtime::Bwrap);
    let _sshd = connect(&user, &far, PATH)?;
    for victim in ["ssh", "cudabox"] {
        let deaf = "trap '' HUP TERM; echo work >/tmp/draft; printf +; sleep 600";
        let held = Held::of(user.cudabox("run --host server sh -c").arg(deaf));
        assert_eq!(states(&far)[1], "leased");
        kill_process(user.pids_named(victim)[0], Signal::KILL).unwrap();
        let ended = held.ends();
        assert!(
            victim == "cudabox" || ended.stderr.contains("connection to server was lost"),
            "{ended:?}"
        );
        eventually("the GPU is free", || states(&far)[1] == "free");
        far.has_no_process_left();
        user.has_no_process_left();
    }
    far.boxed("run true").succeeds();
    assert_eq!(entries(far.store().join("kept")).len(), 2);
    Ok(())
}

fn the_shim_debugs_on_the_far_machine(user: User) -> Ready {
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

fn a_target_cannot_be_an_option(user: User) {
    for target in ["-oProxyCommand=false", "me@-oProxyCommand=false", "'a b'", "''"] {
        user.cudabox(&format!("run --host={target} true"))
            .run()
            .exits(2)
            .says("with no - in front");
    }
    user.cudabox("run --sync true").run().exits(125).says("add --host");
}
