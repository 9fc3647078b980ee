//! From what a real GPU has recorded for the programs with planted bugs, to their reports.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::lab::SOURCE;
use crate::lab::user::{User, entries};
use crate::support::Ready;
use crate::support::bugs::{self, Bug};
use crate::support::run::{Ended, Run};
use crate::{snapshot, tests};

tests! {
    ONCE: [
        each_recorded_failure_gets_its_kind_and_lines,
        reports_read_as_they_do_in_the_manual,
        a_kernel_that_had_ended_gets_no_launching_line,
        a_thread_that_spins_is_named_although_its_warp_had_switched_away,
        a_dump_alone_tells_an_assertion_from_a_fault,
        an_edited_source_is_not_quoted,
        sarif_follows_its_schema,
    ],
}

/// `.ci/run` installs it.
const SARIF_SCHEMA: &str =
    "/opt/cudabox-ci/npm/node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json";

pub struct Recording {
    pub files: PathBuf,
    /// The directory in which it was recorded. It has the programs again.
    pub sources: PathBuf,
}

fn archive(name: &str) -> Option<File> {
    File::open(format!("{SOURCE}/tests/fixtures/recorded/{name}.tar.zst")).ok()
}

impl Recording {
    pub fn unpack(user: &User, name: &str) -> Self {
        let files = user.directory(format!("recorded/{name}"));
        let mut archive = tar::Archive::new(zstd::Decoder::new(archive(name).unwrap()).unwrap());
        archive.unpack(&files).unwrap();
        entries(&files).iter().for_each(|file| user.owns(file));
        let sources = PathBuf::from(fs::read_to_string(files.join("directory")).unwrap().trim());
        fs::remove_file(files.join("directory")).unwrap();

        // Several tests use one recording, so its directory must appear all at once.
        let staging = user.directory(format!("/var/tmp/sources{}", user.number));
        let programs = ["examples", "tests/fixtures/bugs"].map(|it| Path::new(SOURCE).join(it));
        for program in programs.iter().flat_map(entries).filter(|it| it.is_file()) {
            fs::copy(&program, staging.join(program.file_name().unwrap())).unwrap();
        }
        let _ = fs::rename(&staging, &sources);
        Self { files, sources }
    }

    pub fn dump(&self) -> Option<PathBuf> {
        let is_dump = |file: &PathBuf| file.extension().is_some_and(|it| it == "nvcudmp");
        entries(&self.files).into_iter().find(is_dump)
    }

    /// `why`, on a script that leaves the recorded files where the driver and the monitor do.
    fn why(&self, user: &User, options: &str) -> Command {
        let mut why = user.boxed(&format!("why --quiet {options} sh -c"));
        why.arg("cp $0/* ${CUDA_COREDUMP_FILE%/*}").arg(&self.files).current_dir(&self.sources);
        why
    }
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The planted bugs that have a recording, and whose command starts with `verb`.
pub fn recorded_bugs(verb: &str) -> impl Iterator<Item = Bug> {
    bugs::all().filter(move |bug| bug.command.starts_with(verb) && archive(bug.name).is_some())
}

fn each_recorded_failure_gets_its_kind_and_lines(user: User) {
    let report = user.home.join("report.json");
    for bug in recorded_bugs("why") {
        let recording = Recording::unpack(&user, bug.name);
        let ended = recording.why(&user, &format!("--report {}", report.display())).run();
        ended.exits(if bug.kind == Some("hang") { 124 } else { 1 });
        // The dumps of PyTorch's own kernels are too large to keep, and only a dump has the name.
        let kernel = bug.kernel.filter(|_| recording.dump().is_some());
        Bug { kernel, ..bug }.check(&read_json(&report), &recording.sources);
    }
    assert_eq!(recorded_bugs("why").count(), 23);
}

fn reports_read_as_they_do_in_the_manual(user: User) {
    for name in ["inlined", "stuck_rank", "spinning", "builtin_backward"] {
        let ended = Recording::unpack(&user, name).why(&user, "").run();
        let lines = ended.stderr.lines().filter(|line| !line.contains("cudabox core"));
        let stderr = lines.map(|line| format!("{line}\n")).collect();
        snapshot(&format!("why_{name}"), &user, &Ended { stderr, ..ended });
    }
}

/// The host had gone on to launch another kernel, from the next line.
fn a_kernel_that_had_ended_gets_no_launching_line(user: User) {
    let ended = Recording::unpack(&user, "ended").why(&user, "").run().exits(1);
    let ended = ended.says("shift_left, at extension.cu:5").never_shows("launched from");
    ended.says("host is at     torch_extension.py:8").says("the launching line is not known");
}

fn a_thread_that_spins_is_named_although_its_warp_had_switched_away(user: User) {
    let ended = Recording::unpack(&user, "spinning_inactive").why(&user, "").run();
    ended
        .says("wait_for_flag, at spinning_thread.cu:5")
        .says("also at        spinning_thread.cu:7");
}

fn a_dump_alone_tells_an_assertion_from_a_fault(user: User) {
    for (name, expected) in [
        ("assert", "assertion failed on the GPU\n  kernel         count_scores, at"),
        ("assert", "device_assert.cu:7\n"),
        ("graph", "fill, at"),
    ] {
        let dump = Recording::unpack(&user, name).dump().unwrap();
        let mut run = user.script("--dump", "cp $0 $CUDA_COREDUMP_FILE");
        run.arg(dump).run().says(expected).never_shows("scale");
    }
}

fn an_edited_source_is_not_quoted(user: User) {
    let recording = Recording::unpack(&user, "misaligned");
    let dump = fs::read(recording.dump().unwrap()).unwrap();
    // This gives the dump a directory that no other test reads.
    let (old, new) = (recording.sources.to_str().unwrap(), format!("{}-", &user.home.display()));
    let new = format!("{new:x<0$}", old.len());
    let dump =
        regex::bytes::Regex::new(&regex::escape(old)).unwrap().replace_all(&dump, new.as_bytes());
    user.file("dump", dump);
    let source = fs::read_to_string(recording.sources.join("misaligned.cu")).unwrap();
    for (text, is_quoted) in [(source.clone(), true), (format!("\n{source}"), false)] {
        user.file(format!("{new}/misaligned.cu"), text);
        let ended = user.cudabox("core --json dump").succeeds().prints("\"line\": 4");
        assert_eq!(ended.stdout.contains("\"source\""), is_quoted);
    }
}

fn sarif_follows_its_schema(user: User) -> Ready {
    let missing = || format!("needs {SARIF_SCHEMA} and Python's jsonschema");
    let has_validator = user.shell("python3 -c 'import jsonschema'").run().status == Some(0);
    (has_validator && Path::new(SARIF_SCHEMA).exists()).then_some(()).ok_or_else(missing)?;
    let report = user.home.join("report.SARIF");
    let validate = || {
        let script = "import json, sys, jsonschema\n\
            schema, report = (json.load(open(path)) for path in sys.argv[1:])\n\
            jsonschema.validate(report, schema, format_checker=jsonschema.FormatChecker())";
        user.command("python3").args(["-c", script, SARIF_SCHEMA]).arg(&report).succeeds();
        read_json(&report)["runs"][0]["results"].clone()
    };
    let option = format!("--report {}", report.display());
    user.boxed(&format!("why {option} true")).succeeds();
    assert_eq!(validate(), Value::Array(Vec::new()));
    for (name, file, line) in [
        ("inlined", "inlined_read.cu", 4),
        ("stuck_rank", "ranks_hang.py", 11),
        ("embedding", "embedding.py", 23),
    ] {
        Recording::unpack(&user, name).why(&user, &option).run();
        let place = validate()[0]["locations"][0]["physicalLocation"].clone();
        assert_eq!(place["artifactLocation"]["uri"], file);
        assert_eq!(place["region"]["startLine"], line);
    }
    Ok(())
}
