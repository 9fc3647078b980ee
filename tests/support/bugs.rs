//! The programs with planted bugs, and what a report must say of each.
//!
//! A program marks its faulty line with the comment `GPU line`, and the line that launches the
//! kernel with `host line`. The real-GPU suite runs them. The end-to-end suite replays recordings.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

pub struct Bug {
    /// The name of the test, and of its recording.
    pub name: &'static str,
    /// cudabox's arguments. `./NAME` is `NAME.cu`, optimized and with line information.
    pub command: &'static str,
    /// `None` if the program is correct.
    pub kind: Option<&'static str>,
    /// A part of the kernel's name.
    pub kernel: Option<&'static str>,
    /// The files that have the two marks, if the report must have those lines.
    pub gpu_file: Option<&'static str>,
    pub host_file: Option<&'static str>,
    /// A part of the report's JSON, without white space between its values.
    pub detail: &'static str,
}

/// The columns are those of [`Bug`]. An empty one is `None`, and `=` is the command's last file.
const TABLE: &str = r#"
inlined           | why ./inlined_read               | fault         | differences    | = | = | "function":"previous"
inlined_debug     | why inlined_read.cu              | fault         | differences    | = | = | "function":"previous"
inlined_async     | why --async ./inlined_read       | fault         | differences    | = |   | the launching line is not known
misaligned        | why ./misaligned                 | fault         | write_payload  | = | = | misaligned address
assert            | why ./device_assert              | assert        | count_scores   | = | = | "block":[1,0,0],"thread":[61,0,0]
assert_debug      | why device_assert.cu             | assert        | count_scores   | = | = | score < 125
trap              | why ./trap                       | trap          | enqueue        | = | = |
trap_debug        | why trap.cu                      | trap          | enqueue        | = | = |
shared            | why ./shared_overrun             | fault         | reverse_column | = | = | shared or local memory
one_block         | why ./one_block                  | fault         | mark_blocks    | = | = |
called            | why called_function.cu           | fault         | follow_links   | = | = | "function":"next_value"
graph             | why ./graph                      | fault         | fill           | = | = | "block":null
thread            | why ./launch_thread              | fault         | mark_parents   | = | = |
last_write        | why ./last_write                 | fault         | mark_parents   | = |   |
reset             | why ./reset_after_fault          | fault         | mark_parents   | = |   |
release           | why ./release_after_fault        | fault         | mark_parents   | = |   |
host_read         | why ./host_read                  | host-crash    |                |   | = | SIGSEGV
spinning          | why --timeout 20 ./spinning_thread | hang        | wait_for_flag  | = | = |
correct           | why ./correct                    |               |                |   |   |
embedding         | why embedding.py                 | assert        | indexSelect    |   |   | hidden = self.table(tokens)
compiled          | why torch_compiled.py            | assert        | triton_        |   |   | picked = pick(values
extension         | why torch_extension.py           | fault         | shift_left     | extension.cu | = |
backward          | why torch_backward.py            | fault         | shift_left     | extension.cu | = |
builtin_backward  | why torch_builtin_backward.py    | assert        | scatter_gather |   |   | backward pass (GatherBackward0)
torch_graph       | why torch_graph.py               | assert        | scatter_gather |   | = |
triton            | why triton_fault.py              | fault         | scatter        | = | = |
cupy              | why cupy_fault.py                | fault         | shift_left     |   | = | "line":2
numba             | why numba_fault.py               | fault         | gather         |   | = |
jax               | why jax_fault.py                 | fault         | scatter        |   |   | jax_fault.py
spawned           | why spawned_worker.py            | assert        | scatter_gather |   | = |
ranks             | why torchrun --standalone --nproc-per-node 3 ranks_fault.py | assert | scatter_gather | | = | "ranks":[1]
pytest            | why pytest test_lookup.py        | assert        | scatter_gather |   | = |
profiled          | why torch_profiled.py            | assert        |                |   | = |
torch_correct     | why torch_correct.py             |               |                |   |   |
jax_correct       | why jax_correct.py               |               |                |   |   |
check_overrun     | check ./small_overrun            | memory        | fill           | = | = | "count":64
check_inlined     | check inlined_read.cu            | memory        | differences    | = | = | "thread":[0,0,0]
check_assert      | check ./device_assert            | assert        | count_scores   |   |   | "count":3
check_trap        | check ./trap                     | trap          | enqueue        |   | = |
check_race        | check --tool memcheck --tool racecheck ./race | race | reverse   | = |   | "count":3
check_unwritten   | check --tool initcheck ./uninitialized | uninitialized | accumulate | = | = |
check_barrier     | check --tool synccheck ./barrier | barrier       | exchange       | = | = |
check_leak        | check --leaks ./leak             | leak          |                |   | = | "count":5
check_launch      | check ./bad_launch               | api           |                |   | = |
check_correct     | check --tool all --leaks ./correct |             |                |   |   |
check_mask        | check missing_mask.py            | memory        | fill           |   |   | "count":64
check_cupy        | check cupy_fault.py              | memory        | shift_left     |   | = |
check_ranks       | check torchrun --standalone --nproc-per-node 2 ranks_overrun.py | memory | fill | = | = | "ranks":[1]
check_torch_correct | check torch_correct.py         |               |                |   |   | not run: racecheck
check_jax_correct | check jax_correct.py             |               |                |   |   |
"#;

pub fn all() -> impl Iterator<Item = Bug> {
    TABLE.trim().lines().map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let cell = |column: usize| Some(cells[column]).filter(|it| !it.is_empty());
        let last_file = cells[1].rsplit([' ', '/']).next().unwrap();
        let file = |column| cell(column).map(|it| if it == "=" { last_file } else { it });
        Bug {
            name: cells[0],
            command: cells[1],
            kind: cell(2),
            kernel: cell(3),
            gpu_file: file(4),
            host_file: file(5),
            detail: cells[6],
        }
    })
}

impl Bug {
    /// `sources` is a directory that has the programs.
    #[track_caller]
    pub fn check(&self, report: &Value, sources: &Path) {
        let findings = report["findings"].as_array().unwrap();
        let kinds: Vec<_> = findings.iter().map(|it| it["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds, Vec::from_iter(self.kind), "{}: {report:#}", self.name);
        assert!(report.to_string().contains(self.detail), "no {}: {report:#}", self.detail);
        let Some(finding) = findings.first() else { return };
        if let Some(kernel) = self.kernel {
            let name = finding["kernel"].as_str().unwrap_or_default();
            assert!(name.contains(kernel) && name.len() < 60, "{}: {report:#}", self.name);
        }
        for (file, mark, stack) in [
            (self.gpu_file, "GPU line", "device_frames"),
            (self.host_file, "host line", "host_frames"),
        ] {
            let Some(file) = file else { continue };
            let found = line_in(&finding[stack], file);
            assert_eq!(found, json!(marked_line(sources, file, mark)), "{}: {report:#}", self.name);
        }
    }
}

fn source_name(file: &str) -> String {
    if file.contains('.') { file.into() } else { format!("{file}.cu") }
}

/// The line of the innermost frame that is in this file.
fn line_in(frames: &Value, file: &str) -> Value {
    let name = source_name(file);
    let is_in_file = |it: &&Value| it["file"].as_str().is_some_and(|it| it.ends_with(&name));
    frames.as_array().unwrap().iter().find(is_in_file).map_or(Value::Null, |it| it["line"].clone())
}

pub fn marked_line(sources: &Path, file: &str, mark: &str) -> usize {
    let text = fs::read_to_string(sources.join(source_name(file))).unwrap();
    text.lines().position(|line| line.ends_with(mark)).unwrap() + 1
}
