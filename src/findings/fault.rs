//! Where a kernel faulted, as cuda-gdb reads it from a core dump.

use std::path::{Path, PathBuf};

use serde::Serialize;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    dump: String,
    exception: Option<String>,
    kernel: Option<String>,
    /// The file and the line are known only if the kernel was built with `-G` or `-lineinfo`.
    file: Option<PathBuf>,
    line: Option<u32>,
    block: [u32; 3],
    thread: [u32; 3],
}

impl Fault {
    /// The cuda-gdb commands whose output [`Self::parse`] reads. A warp continues for a few
    /// instructions after its fault, so the backtrace may show a later line. The first command
    /// gives the exact line.
    pub const COMMANDS: [&str; 2] = ["info line *$errorpc", "backtrace"];

    /// Returns `None` if cuda-gdb has found no kernel in the dump.
    pub fn parse(dump: &Path, output: &str) -> Option<Self> {
        let after = |start: &str| output.lines().find_map(|line| Some(line.split_once(start)?.1));
        let focus = after("focus set to CUDA kernel")?;
        let triple = |name: &str| {
            let (numbers, _) = focus.split_once(&format!("{name} ("))?.1.split_once(')')?;
            let numbers: Option<Vec<u32>> = numbers.split(',').map(|it| it.parse().ok()).collect();
            numbers?.try_into().ok()
        };
        let mut frames = output.lines().filter(|line| line.starts_with('#'));
        let exact = output.lines().find_map(|line| {
            let (number, rest) = line.strip_prefix("Line ")?.split_once(" of \"")?;
            Some((rest.rsplit_once("\" ")?.0, number))
        });
        let location =
            exact.or_else(|| frames.clone().next()?.rsplit_once(" at ")?.1.rsplit_once(':'));
        // A kernel's frame looks like `#1  0x7f in NAME<<<...`. The address may be absent.
        let kernel = frames.find_map(|frame| {
            let name = frame.split_once("<<<")?.0.split_once(' ')?.1.trim_start();
            Some(
                name.strip_prefix("0x")
                    .and_then(|it| it.split_once(" in "))
                    .map_or(name, |it| it.1),
            )
        });
        Some(Self {
            dump: dump.display().to_string(),
            exception: after("CUDA Exception: ").map(|name| name.trim().into()),
            kernel: kernel.map(Into::into),
            file: location.map(|(file, _)| file.into()),
            line: location.and_then(|(_, line)| line.parse().ok()),
            block: triple("block")?,
            thread: triple("thread")?,
        })
    }

    pub fn lines(&self) -> [String; 2] {
        let exception = self.exception.as_deref().unwrap_or("a fault");
        let kernel = self.kernel.as_deref().unwrap_or("with no name");
        let location = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file.display()),
            _ => "an unknown line (build with -lineinfo or -G)".into(),
        };
        let triple = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
        [
            format!("{exception} in kernel {kernel}"),
            format!("at {location}, block {}, thread {}", triple(self.block), triple(self.thread)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_fault_whatever_mutations_follow_it() {
        let output = "[Current focus set to CUDA kernel 0, grid 1, block (0,1,0), thread (5,0,0), device 0]\n\
                    CUDA Exception: Warp Illegal Address\n#0  put<float> (at=0x1) at /a b/c.h:3\n\
                    #1  0x00007f in fill<float, 2><<<(1,2,1),(32,1,1)>>> (to=0x1) at /a b/k.cu:20\n";
        let lines = Fault::parse("d".as_ref(), output).unwrap().lines();
        assert_eq!(
            lines,
            [
                "Warp Illegal Address in kernel fill<float, 2>",
                "at /a b/c.h:3, block (0,1,0), thread (5,0,0)"
            ]
        );
        crate::fuzz::text(&[output], |mutation| {
            let parse = |text: &str| Fault::parse("d".as_ref(), text);
            // For the mutation by itself, the only requirement is that parsing does not panic.
            parse(mutation);
            assert_eq!(parse(&format!("{output}{mutation}")), parse(output));
        });
    }
}
