//! The shim, driven by real clients, and the files that `init` writes for editors.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, ChildStdout};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::gpus::states;
use crate::lab::engines::installed;
use crate::lab::user::{PATH, User};
use crate::support::mi::Mi;
use crate::support::run::{Ended, Run};
use crate::support::terminal::{self, Terminal};
use crate::support::{Ready, eventually};
use crate::tests;

tests! {
    EVERYWHERE: [
        a_debug_adapter_launches_pauses_and_exits,
        new_ui_and_tty_work_on_the_hosts_ptys,
        a_reported_pid_is_the_programs_own,
        nsights_adapter_attaches_with_no_second_lease,
    ],
    ONCE: [
        nsights_adapter_gets_the_projects_settings_and_the_warnings,
        vims_termdebug_stops_at_a_breakpoint,
        the_version_takes_no_gpu_and_the_shim_never_calls_itself,
        a_refusal_is_text_on_standard_error,
        another_file_is_not_replaced_by_the_shim,
        a_shim_follows_cudabox_unless_it_was_edited,
        a_launch_file_is_kept_whole,
    ],
}

pub const PROGRAM: &str = "#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n\
                           int answer = 42;\nputs(\"spinning\"); fflush(stdout);\nfor (;;) usleep(1000);\n}";

/// Also has the user's configuration choose this test's runtime.
pub fn shim(user: &User, settings: &str) -> PathBuf {
    user.configure(&format!("runtime: {}\n{settings}", user.runtime.name()));
    user.cudabox("init shim --dir bin").succeeds();
    user.home.join("bin/cuda-gdb")
}

/// A client of the Debug Adapter Protocol.
struct Adapter(Child, BufReader<ChildStdout>, Vec<Value>);

/// The release of the adapter on which Nsight 2024.1 is built.
const NSIGHTS_ADAPTER: &str = "cdtDebugAdapter-0.0.19";

impl Adapter {
    /// An editor starts the adapter outside the project.
    fn start(user: &User, program: &str) -> Result<Self, String> {
        installed(&[program])?;
        let mut child = user
            .command("timeout")
            .args(["--kill-after=1", "100", program])
            .current_dir("/")
            .start();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut adapter = Self(child, output, Vec::new());
        adapter
            .ask("initialize", json!({"adapterID": "gdb", "pathFormat": "path"}))
            .hear("initialize");
        Ok(adapter)
    }

    fn shows(&mut self, text: &str) {
        while !self.hear("output")["output"].as_str().unwrap().contains(text) {}
    }

    fn disconnect(mut self) {
        self.ask("disconnect", json!({})).hear("disconnect");
        self.0.stdin.take();
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        self.0.wait().unwrap();
    }

    fn ask(&mut self, command: &str, arguments: Value) -> &mut Self {
        let body = json!({"seq": 1, "type": "request", "command": command, "arguments": arguments})
            .to_string();
        write!(self.0.stdin.as_mut().unwrap(), "Content-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        self
    }

    /// The body of the next response or event of this name.
    fn hear(&mut self, name: &str) -> Value {
        loop {
            if let Some(at) =
                self.2.iter().position(|it| it["command"] == name || it["event"] == name)
            {
                return self.2.remove(at)["body"].take();
            }
            let mut header = String::new();
            (0..2).for_each(|_| drop(self.1.read_line(&mut header)));
            let length = header
                .trim()
                .strip_prefix("Content-Length: ")
                .unwrap_or_else(|| panic!("{:?}", self.2));
            let mut body = vec![0; length.parse().unwrap()];
            self.1.read_exact(&mut body).unwrap();
            let message: Value = serde_json::from_slice(&body).unwrap();
            assert_ne!(message["success"], false, "{message} after {:?}", self.2);
            self.2.push(message);
        }
    }
}

fn a_debug_adapter_launches_pauses_and_exits(user: User) -> Ready {
    // An editor names its program only later, and may have built it under /tmp.
    let (shim, program) = (shim(&user, ""), user.compile(user.in_tmp("build/app"), PROGRAM, &[]));
    let mut adapter = Adapter::start(&user, "cdtDebugAdapter")?;
    adapter.ask("launch", json!({"gdb": shim, "program": program})).hear("initialized");
    let source = json!({"path": user.home.join("program.c")});
    adapter
        .ask("setBreakpoints", json!({"source": source, "breakpoints": [{"line": 5}]}))
        .hear("setBreakpoints");
    let stop = adapter.ask("configurationDone", json!({})).hear("stopped");
    assert_eq!((&stop["reason"], &*states(&user)[1]), (&json!("breakpoint"), "leased"));

    let thread = json!({"threadId": stop["threadId"]});
    let frame =
        adapter.ask("stackTrace", thread.clone()).hear("stackTrace")["stackFrames"][0]["id"].take();
    let scope = adapter.ask("scopes", json!({"frameId": frame})).hear("scopes")["scopes"][0].take();
    let variables = adapter.ask("variables", scope).hear("variables");
    assert_eq!(variables["variables"][0]["value"], "42", "{variables}");

    adapter.ask("continue", thread.clone()).hear("continue");
    adapter.ask("pause", thread).hear("stopped");
    adapter.ask("disconnect", json!({})).hear("disconnect");
    adapter.0.stdin.take();
    eventually("the GPU is free", || states(&user)[1] == "free");
    let _ = kill_process(Pid::from_child(&adapter.0), Signal::TERM);
    user.has_nothing_running();
    Ok(())
}

fn nsights_adapter_gets_the_projects_settings_and_the_warnings(user: User) -> Ready {
    let shim = shim(&user, "");
    user.file("project/cudabox.yaml", "env: {GREETING: from the project}");
    let source =
        "#include <stdio.h>\n#include <stdlib.h>\nint main(void) { puts(getenv(\"GREETING\")); }";
    let (inside, outside) =
        (user.compile("project/build/app", source, &[]), user.compile("app", source, &[]));
    let set_directory = format!("set cwd {}/project", user.home.display());
    for (program, commands) in [(inside, vec![]), (outside, vec![set_directory])] {
        let mut adapter = Adapter::start(&user, NSIGHTS_ADAPTER)?;
        adapter
            .ask("launch", json!({"gdb": shim, "program": program, "initCommands": commands}))
            .hear("initialized");
        adapter.ask("configurationDone", json!({})).shows("from the project");
        adapter.disconnect();
        user.has_nothing_running();
    }

    let mut adapter = Adapter::start(&user, NSIGHTS_ADAPTER)?;
    crate::diagnosis::nvcc(&user, "-arch=sm_86 kernel.cu");
    let program = user.home.join("app");
    adapter.ask("launch", json!({"gdb": shim, "program": program})).hear("initialized");
    adapter.ask("configurationDone", json!({})).shows("-g -G");
    adapter.disconnect();
    user.has_nothing_running();
    Ok(())
}

fn nsights_adapter_attaches_with_no_second_lease(user: User) -> Ready {
    let (shim, program) =
        (shim(&user, ""), user.compile("app", &PROGRAM.replace("spinning", "+"), &[]));
    let job = crate::streams::RunningBox::of(&mut user.boxed("run --toolchain 12 ./app"));
    let pid = user.pids_named("app")[0];
    let mut adapter = Adapter::start(&user, NSIGHTS_ADAPTER)?;
    adapter
        .ask("attach", json!({"gdb": shim, "program": program, "processId": pid.to_string()}))
        .hear("initialized");
    assert_eq!(states(&user), ["display", "leased", "busy"]);
    let source = json!({"path": user.home.join("program.c")});
    adapter
        .ask("setBreakpoints", json!({"source": source, "breakpoints": [{"line": 6}]}))
        .hear("setBreakpoints");
    adapter.ask("configurationDone", json!({}));
    while adapter.hear("stopped")["reason"] != "breakpoint" {}
    adapter.disconnect();

    let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually("the job goes on", || {
        status().contains("TracerPid:\t0") && status().contains("sleeping")
    });
    job.signal(Signal::TERM);
    job.ends().exits(143);
    user.has_nothing_running();
    Ok(())
}

/// A pty of the editor's own, and its path.
fn pty(user: &User) -> (BufReader<File>, File, String) {
    let (master, slave) = terminal::open();
    let path = fs::read_link(format!("/proc/self/fd/{}", slave.as_raw_fd())).unwrap();
    user.owns(&path);
    (BufReader::new(master), slave, path.display().to_string())
}

fn until(pty: &mut BufReader<File>, text: &str) {
    assert!(pty.lines().any(|line| line.unwrap().contains(text)));
}

/// This is what Eclipse does: a console on one pty, MI on a second, and the program on a third.
fn new_ui_and_tty_work_on_the_hosts_ptys(user: User) {
    let [
        (mut mi, _mi, mi_path),
        (mut first, _first, first_path),
        (mut second, _second, second_path),
    ] = [(); 3].map(|()| pty(&user));
    let mut command = user.command(shim(&user, ""));
    command.args(["-q", "-ex", &format!("new-ui mi {mi_path}"), &format!("--tty={first_path}")]);
    let mut console = Terminal::start(command.arg(user.compile("app", PROGRAM, &[])));
    console.shows("New UI allocated");
    let mut ask = |command: &str, answer: &str| {
        writeln!(mi.get_mut(), "{command}").unwrap();
        until(&mut mi, answer);
    };
    ask("-gdb-set mi-async on", "^done");
    ask("-break-insert program.c:5", "^done");
    ask("-exec-run", "breakpoint-hit");
    ask("-data-evaluate-expression answer", "value=\"42\"");
    ask("-exec-continue", "^running");
    until(&mut first, "spinning");
    ask("-exec-interrupt", "*stopped");

    ask("-break-delete", "^done");
    ask(&format!("-inferior-tty-set {second_path}"), "^done");
    ask("-exec-run", "^running");
    until(&mut second, "spinning");
    ask("-exec-interrupt", "*stopped");
    for start in ["start", "starti"] {
        let (mut screen, _screen, path) = pty(&user);
        ask(&format!("-inferior-tty-set {path}"), "^done");
        ask(start, "*stopped");
        ask("-exec-continue", "^running");
        until(&mut screen, "spinning");
        ask("-exec-interrupt", "*stopped");
    }
    ask("-gdb-exit", "^exit");
    console.ends_with(Some(0));
    user.has_nothing_running();
}

/// cppdbg pauses the program by signalling that PID on the host.
fn a_reported_pid_is_the_programs_own(user: User) {
    let program = user.compile("app", PROGRAM, &[]);
    let mut mi = Mi::start(&mut user.command(shim(&user, "")));
    let pid = mi.runs_to(&program, "main");
    assert_eq!(user.pids_named("app"), [Pid::from_raw(pid).unwrap()]);
    assert!(!mi.seen.concat().contains("cudabox:"));

    mi.send("-exec-continue").shows("spinning");
    kill_process(Pid::from_raw(pid).unwrap(), Signal::INT).unwrap();
    mi.shows("SIGINT").send("-exec-continue").shows("^running").shows("(gdb)");
    // Other editors signal the debugger that they started.
    kill_process(Pid::from_child(&mi.child), Signal::INT).unwrap();
    mi.shows("*stopped").send("-exec-continue").shows("^running");

    // The debugger is not reading now, and would never see this or its pipe close.
    mi.send("-gdb-exit");
    Ended::of(mi.child);
    user.has_nothing_running();
}

fn vims_termdebug_stops_at_a_breakpoint(user: User) -> Ready {
    installed(&["vim"])?;
    user.compile("app", PROGRAM, &[]);
    let settings =
        format!("let g:termdebugger = '{}'\npackadd termdebug\n", shim(&user, "").display());
    user.file(".vimrc", settings);
    let mut vim = Terminal::start(user.command("vim").args(["program.c", "-c", "Termdebug ./app"]));
    vim.shows("allocated").enter("break program.c:5").shows("line 5").enter("run").shows("main");
    vim.enter("print answer * 1001").shows("42042");
    vim.enter("kill").shows("(y or n)").enter("y").shows("killed").enter("quit");
    eventually("the GPU is free", || states(&user)[1] == "free");
    vim.child.kill().unwrap();
    vim.child.wait().unwrap();
    Ok(())
}

fn the_version_takes_no_gpu_and_the_shim_never_calls_itself(user: User) {
    shim(&user, "");
    user.file(".config/cudabox/config.yaml", "");
    user.executable("wrapper/cuda-gdb", "#!/bin/sh\nexec ~/bin/cuda-gdb \"$@\"");
    let path = format!("{0}/wrapper:{0}/bin:{PATH}", user.home.display());
    user.shell("cuda-gdb --batch -ex 'print 6 * 7'").env("PATH", &path).succeeds().prints("42");
    user.script("", "~/bin/cuda-gdb --batch -ex 'print 6 * 7'").succeeds().prints("42");

    user.nvml_answers("driver.init=hang");
    let ended = user.shell("cuda-gdb --version").env("PATH", path).succeeds();
    assert!(ended.stdout.contains("GNU gdb") && ended.stderr.is_empty(), "{ended:?}");
}

fn a_refusal_is_text_on_standard_error(user: User) {
    user.uses_machine("one-card-desktop");
    let mut command = user.command(shim(&user, ""));
    let refusal = command.arg("--interpreter=mi2").feed(b"7-exec-run\n".into()).exits(125);
    assert_eq!(
        refusal
            .says("error: no GPU is free of a display")
            .says("allow_display: true")
            .says("an editor cannot pass such flags")
            .never_shows("\x1b")
            .stdout,
        "(gdb) \n7^error,msg=\"cudabox could not start cuda-gdb: the debug console says why\"\n"
    );
    let mut allowed = Mi::start(&mut user.command(shim(&user, "allow_display: true")));
    allowed.send("-gdb-exit").shows("^exit");
    Ended::of(allowed.child).exits(0);
}

fn another_file_is_not_replaced_by_the_shim(user: User) {
    let real = user.file("bin/cuda-gdb", "the real one");
    user.cudabox("init shim --dir bin").run().exits(125).says("is not cudabox's shim");
    assert_eq!(fs::read_to_string(real).unwrap(), "the real one");

    user.cudabox("init shim --dir own").succeeds();
    user.shell("sed -i '2a echo mine' own/cuda-gdb; chmod 644 own/cuda-gdb").succeeds();
    user.cudabox("init shim --dir own").succeeds();
    user.shell("own/cuda-gdb --version").succeeds().prints("mine").prints("cuda-gdb");
}

fn a_shim_follows_cudabox_unless_it_was_edited(user: User) {
    let path = shim(&user, "");
    let read = || fs::read_to_string(&path).unwrap();
    let fresh = read();
    user.shell(r#"mkdir "it's old" && cp "$(command -v cudabox)" "it's old""#).succeeds();
    let from_elsewhere = || user.shell(r#""it's old"/cudabox init shim --dir bin"#).run();
    from_elsewhere().exits(0);
    assert!(read().contains("old/cudabox"));
    shim(&user, "");
    assert_eq!(read(), fresh);

    for (old, new) in [
        ("exec ", "exec env MINE=1 "),
        ("-- ", "-- -nx "),
        ("exec ", "exec 2>>log\nexec "),
        ("\"$@\"", "\"$@\" # mine"),
    ] {
        let edited = fresh.replace(old, new);
        user.file(&path, &edited);
        shim(&user, "");
        from_elsewhere().exits(125).says("has been edited").says("old/cudabox");
        assert_eq!(read(), edited);
    }
}

fn a_launch_file_is_kept_whole(user: User) {
    let add = |old: &str| {
        let path = user.file(".vscode/launch.json", old);
        let ended = user.cudabox("init vscode").run();
        (ended, fs::read_to_string(path).unwrap())
    };
    let theirs = "\u{feff}{\r\n  // mine, with a ] in it\r\n  \"configurations\": [\r\n    {\"name\": \"Python\"}, /* last */\r\n  ],\r\n}\r\n";
    for old in [theirs, "", "{}", "// nothing yet\n"] {
        let (ended, new) = add(old);
        ended.exits(0);
        assert!(
            new.contains("\"debuggerPath\": \"${userHome}/.local/share/cudabox/bin/cuda-gdb\""),
            "{new}"
        );
        let mut rest = new.chars();
        assert!(old.chars().all(|kept| rest.any(|it| it == kept)), "{new}");
        assert_eq!(new.contains('\r'), old.contains('\r'));
        assert_eq!(add(&new).1, new);
    }
    user.command(user.home.join(".local/share/cudabox/bin/cuda-gdb")).arg("--version").succeeds();
    let (refusal, same) = add("{\n\"configurations\": [}");
    refusal.exits(125).says("line 2");
    assert_eq!(same, "{\n\"configurations\": [}");

    let locked = user.file(".vscode/launch.json", "{}");
    user.shell("chmod a-w .vscode/launch.json; cudabox init vscode")
        .run()
        .exits(125)
        .says("check that you may write it");
    assert_eq!(fs::read_to_string(locked).unwrap(), "{}");

    let dangling = "ln -sf ../absent.json .vscode/launch.json";
    user.shell(&format!("{dangling}; ! cudabox init vscode && test -L .vscode/launch.json"))
        .succeeds();
}
