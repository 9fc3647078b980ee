//! `--sync`, through a real sshd and rsync.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use sha2::{Digest, Sha256};

use super::connect;
use crate::editors::PROGRAM;
use crate::lab::user::{PATH, User};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::{needs_root, tests};

tests! {
    ONCE: [
        the_project_is_copied_and_then_only_its_changes,
        deletions_and_new_file_types_lose_no_output,
        a_python_environment_is_not_copied,
        an_ignored_source_is_copied_in_any_letter_case,
        a_program_that_was_changed_remotely_is_never_lost,
        a_library_that_was_built_remotely_is_used,
        a_running_job_loses_no_write,
        a_write_during_the_transfer_is_not_lost,
        read_only_directories_are_synced,
        an_unreadable_file_or_directory_is_named,
        a_failed_copy_names_its_cause,
        a_remote_directory_can_be_a_link_to_another_disk,
        a_copy_from_release_0_1_opens_whole,
    ],
}

/// `cudabox run --sync` with these arguments, started in `~/project`.
fn sync(user: &User, arguments: &str) -> Command {
    let mut command = user.cudabox(&format!("run --host server --sync --no-gpu {arguments}"));
    command.current_dir(user.home.join("project"));
    command
}

/// Runs a shell script in `~/project`.
#[track_caller]
fn locally(user: &User, script: &str) -> Ended {
    user.shell(&format!("set -e; {script}")).current_dir(user.home.join("project")).succeeds()
}

/// Where release 0.1 put the copy of `~/project`. Every later release must use the same path.
fn released_copy_path(user: &User) -> PathBuf {
    let hash = Sha256::new()
        .chain_update(rustix::system::uname().nodename().to_bytes())
        .chain_update(user.home.join("project").as_os_str().as_bytes())
        .finalize();
    user.home.join(format!(".local/share/cudabox/synced/project-{}", hex::encode(&hash[..5])))
}

fn the_project_is_copied_and_then_only_its_changes(user: User) -> Ready {
    needs_root("to be two users")?;
    let remote = user.colleague();
    let sshd = connect(&user, &remote, PATH)?;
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
    let launch = |arguments: &str| user.cudabox(arguments).current_dir(project.join("src")).run();
    let listing =
        || user.shell("find . -printf '%p %T@\n'").current_dir(&project).succeeds().stdout;
    let before = listing();
    launch("run --host server true").exits(125).says("add --sync");

    let debug =
        "debug --host server --sync --batch --ex 'break app.c:5' --ex run --ex list ../build/app";
    let ended = launch(debug).exits(0).prints("Breakpoint 1, main").prints("usleep(1000)");
    ended
        .says("copied 4 files; outputs will be in server:")
        .says(&remote.home.display().to_string());
    assert_eq!(sshd.logins(), 2);
    launch(debug).exits(0).says("copied 0 files");

    launch("run --host server --sync sh -c 'echo new >../#result; echo made >made'").exits(0);
    assert_eq!(listing(), before);
    user.file(project.join("src/app.c"), "edited");
    let ended =
        launch("run --host server --sync sh -c 'cat app.c made ../#result; ls ..'").exits(0);
    ended.says("copied 1 file;").prints("editedmade\nnew\n").never_shows("big.log");

    let external = user.executable("elsewhere/tool", "#!/bin/sh\necho from outside");
    launch(&format!("run --host server --sync {}", external.display()))
        .exits(0)
        .prints("from outside");
    user.cudabox("run --host server --sync true").run().exits(125).says("refusing to copy all of");
    Ok(())
}

fn deletions_and_new_file_types_lose_no_output(user: User) -> Ready {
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
    let ended = ended.says("kept as results.~1~").never_shows("restored.~");
    assert_eq!(ended.stdout, "one filetwoboth latest results dropped:\nlog\n\nresults:\n");
    step(":", "true").says("copied 0 files").never_shows("kept as");
    Ok(())
}

fn a_python_environment_is_not_copied(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.directory("venv/lib/python3.12");
    let python = user.executable("venv/bin/python", "#!/bin/sh\necho $0");
    let mut launch = user.cudabox("run --host server --sync");
    let ended = launch.arg(&python).current_dir(user.directory("project")).succeeds();
    assert_eq!(ended.stdout.trim(), python.display().to_string());
    Ok(())
}

fn an_ignored_source_is_copied_in_any_letter_case(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/.git/HEAD", "");
    user.file("project/.gitignore", "made*");
    user.file("project/made.CU", "int main() { return 7; }");
    let launch = |arguments| user.cudabox(arguments).current_dir(user.home.join("project")).run();
    launch("debug --host server --sync --batch --ex run made.CU").prints("exited with code 07");
    launch("run ./made.CU").exits(126).says("compile such a file first");
    Ok(())
}

fn a_program_that_was_changed_remotely_is_never_lost(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/.gitignore", "build/");
    user.file("project/.git/HEAD", "");
    // A tracked script, an ignored build output, and a program from outside the project.
    for (local, remote) in
        [("run.sh", "run.sh"), ("build/app", "build/app"), ("../tool", ".cudabox-programs/tool")]
    {
        let write = |version: &str| {
            user.executable(format!("project/{local}"), format!("#!/bin/sh\necho {version}\n"))
        };
        let run = || sync(&user, &format!("./{local}")).succeeds();
        user.directory("project/build");
        write("first");
        run().prints("first");
        write("second");
        run().prints("second").never_shows("kept as").never_shows("running");

        sync(&user, &format!("sed -i s/second/remote/ {remote}")).succeeds();
        run().prints("remote").says(&format!("running {remote} as it was changed on server"));
        let ended = sync(&user, &format!("--quiet ./{local}")).succeeds();
        ended.prints("remote").says("as it was changed on server");

        write("third");
        let ended = run().prints("third").says(&format!("running your local version of {remote}"));
        ended.says(&format!("it is kept as {remote}.~1~"));
        sync(&user, &format!("sh {remote}.~1~")).succeeds().prints("remote");
    }
    sync(&user, "sed -i s/third/edited/ run.sh").succeeds();
    let ended = sync(&user, "sh run.sh").succeeds().prints("edited");
    ended.says("using the versions changed on server: run.sh");
    Ok(())
}

fn a_library_that_was_built_remotely_is_used(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/.ignore", "build/");
    user.file("project/lib.c", "int answer(void) { return ANSWER; }");
    user.file("project/app.c", "int answer(void); int main(void) { return answer(); }");
    let library = "cc -shared lib.c -Wl,-soname,liba.so.1 -o build/liba.so.1.0 -DANSWER=";
    let program = "cc app.c build/liba.so.1 '-Wl,-rpath,$ORIGIN' -o build/app";
    locally(
        &user,
        &format!("mkdir build; {library}3; ln -s liba.so.1.0 build/liba.so.1; {program}"),
    );
    sync(&user, "build/app").run().exits(3);
    sync(&user, &format!("{library}4")).succeeds();
    sync(&user, "build/app").run().exits(4).says("changed on server: build/liba.so.1.0");

    // A link that points out of the project is copied as a file.
    locally(
        &user,
        &format!("{library}5; mv build/liba.so.1.0 ..; ln -sf ~/liba.so.1.0 build/liba.so.1"),
    );
    sync(&user, "build/app").run().exits(5);
    sync(&user, "test ! -L build/liba.so.1").succeeds();
    Ok(())
}

fn a_running_job_loses_no_write(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    for name in ["replaced", "deleted", "only-read"] {
        user.file(format!("project/{name}"), "old ");
    }
    user.directory("project/empty");
    let script = "exec 3>>replaced 4>>deleted 5<only-read; cd empty; printf +; read line; \
                  printf 'three ' >&3; printf 'four ' >&4; printf five >made";
    let job = RunningBox::of(sync(&user, "sh -c").arg(script));
    locally(&user, "printf 'newer ' | tee replaced only-read; rm -r deleted empty");
    let ended = sync(&user, "true").succeeds().says("kept as replaced.~1~");
    ended.says("kept as deleted.~1~").never_shows("only-read");
    job.release().exits(0);
    let ended = sync(&user, "cat replaced replaced.~1~ deleted.~1~ empty/made").succeeds();
    assert_eq!(ended.stdout, "newer old three old four five");
    Ok(())
}

fn a_write_during_the_transfer_is_not_lost(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/log", "old ");
    sync(&user, "true").succeeds();
    locally(&user, "printf 'newer ' | tee log result result.~1~");
    let copy = released_copy_path(&user).display().to_string();
    let writes = format!("printf 'late ' | tee -a {copy}/log {copy}/result");
    user.executable("bin/rsync", format!("#!/bin/sh\n{writes}; exec /usr/bin/rsync \"$@\""));
    let mut launch = sync(&user, "cat log log.~1~ result result.~2~");
    let ended = launch.env("PATH", format!("{}/bin:{PATH}", user.home.display())).succeeds();
    assert_eq!(ended.stdout, "newer old late newer late ");
    Ok(())
}

fn read_only_directories_are_synced(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let long = "n".repeat(255);
    for name in ["data/deep/edited", "data/deep/deleted", &long] {
        user.file(format!("project/{name}"), "one ");
    }
    locally(&user, "chmod 700 data; chmod -R a-w .");
    let ended = sync(&user, "sh -c 'cat data/deep/*; stat -c %a data; chmod -R a-w .'").succeeds();
    assert_eq!(ended.stdout, "one one 700\n");

    let changes = "rm data/deep/deleted; printf 'two ' | tee n* data/deep/edited data/deep/new";
    locally(&user, &format!("chmod -R u+w .; {changes}; chmod -R a-w ."));
    let mut launch = sync(&user, "sh -c 'cd data; cat deep/edited deep/new ../n*n; stat -c %a .'");
    assert_eq!(launch.succeeds().stdout, "two two two 500\n");
    Ok(())
}

fn an_unreadable_file_or_directory_is_named(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/data/file", "content");
    sync(&user, "true").succeeds();
    for (change, named) in
        [("000 data", "data"), ("400 data", "data/file"), ("000 data/file", "data/file")]
    {
        locally(&user, &format!("chmod {change}"));
        let ended = sync(&user, "true").run().exits(125).never_shows("rsync");
        ended.says(&format!("project/{named}: permission denied")).says("project/.ignore");
        assert!(released_copy_path(&user).join("data/file").exists());
        locally(&user, "chmod -R u+rwx data");
    }
    locally(&user, "chmod 000 data; echo data >.ignore");
    assert_eq!(sync(&user, "ls").succeeds().stdout, "");
    Ok(())
}

fn a_failed_copy_names_its_cause(user: User) -> Ready {
    user.shell("mkdir bin; ln -s $(which cudabox ssh sh) bin").succeeds();
    let without_rsync = user.home.join("bin").display().to_string();
    user.file("project/file", "");
    let sshd = connect(&user, &user, &without_rsync)?;
    sync(&user, "true").run().exits(125).says("install rsync on the remote machine");
    drop(sshd);

    fs::remove_dir_all(format!("/srv/sshd{}", user.number)).unwrap();
    let _sshd = connect(&user, &user, PATH)?;
    let ended = sync(&user, "true").env("PATH", &without_rsync).run();
    ended.exits(125).says("install rsync on this machine");

    user.executable("bin/rsync", "#!/bin/sh\necho disk failure >&2; exit 11");
    let ended = sync(&user, "true").env("PATH", &without_rsync).run();
    ended.exits(125).says("disk failure").never_shows("install");

    locally(&user, "cd ~/.local/share/cudabox/synced; rm -r *; chmod a-w .");
    let ended = sync(&user, "true").run().exits(125).never_shows("rsync");
    ended.says("cannot update").says("Permission denied");
    Ok(())
}

fn a_remote_directory_can_be_a_link_to_another_disk(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    user.file("project/data/file", "old");
    sync(&user, "true").succeeds();
    let (data, disk) = (released_copy_path(&user).join("data"), user.in_tmp("disk"));
    let (data, disk) = (data.display(), disk.display());
    locally(&user, &format!("mv {data} {disk}; ln -s {disk} {data}; printf newer >data/file"));
    sync(&user, "true").succeeds().says("copied 1 file").never_shows("kept as");
    sync(&user, "true").succeeds().says("copied 0 files");
    assert_eq!(locally(&user, &format!("cat {disk}/*")).stdout, "newer");
    Ok(())
}

fn a_copy_from_release_0_1_opens_whole(user: User) -> Ready {
    let _sshd = connect(&user, &user, PATH)?;
    let (project, copy) = (user.home.join("project"), released_copy_path(&user));
    // The state that the fixture records. That release kept the permissions of directories.
    let files = "edited_on_both edited_there gone/file locked/file src/edited_here src/same";
    let create = format!(
        "umask 022; mkdir gone locked src; ln -s src/same link; printf 'one ' | tee {files}; \
         touch -d @1700000000.5 {files}"
    );
    for root in [&project, &copy] {
        user.shell(&create).current_dir(user.directory(root)).succeeds();
    }
    user.file(
        copy.with_added_extension("json"),
        include_str!("../../fixtures/synced-copy-0.1.json"),
    );
    let remote_work = "chmod a-w locked; printf 'remote ' | tee edited_on_both edited_there output";
    user.shell(remote_work).current_dir(&copy).succeeds();
    locally(&user, "rm -r gone; printf 'local ' | tee edited_on_both src/edited_here locked/file");

    let ended = sync(&user, "sh -c 'grep -R . | LC_ALL=C sort; test ! -e gone'").succeeds();
    let ended = ended.says("copied 3 files").says(&format!("server:{}\n", copy.display()));
    let expected = "edited_on_both.~1~:remote \nedited_on_both:local \nedited_there:remote \n\
                    link:one \nlocked/file:local \noutput:remote \nsrc/edited_here:local \nsrc/same:one \n";
    assert_eq!(ended.stdout, expected);
    Ok(())
}
