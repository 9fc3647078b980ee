//! The message that the driver prints for a failed `assert` in a kernel. A dump does not have it.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::model::ASSERTION_FAILED;
use super::{Finding, Frame, Index, Kind};

static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let index = r"\[([0-9]+),([0-9]+),([0-9]+)\]";
    let pattern = format!(
        r"^(.*?):([0-9]+): (?:.*: )?block: {index}, thread: {index} Assertion `(.*)` failed"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assertion {
    pub file: String,
    pub line: u32,
    pub condition: String,
    /// The lowest block and thread that failed.
    pub block: Index,
    pub thread: Index,
    /// How many threads failed.
    pub count: u64,
}

impl Assertion {
    pub fn parse(line: &str) -> Option<Self> {
        // The monitor passes every line of a program's standard error, so most must be cheap.
        line.contains("] Assertion `").then_some(())?;
        let parts = MESSAGE.captures(line)?;
        let number = |group: usize| parts[group].parse().ok();
        let index = |x| Some(Index([number(x)?, number(x + 1)?, number(x + 2)?]));
        Some(Self {
            file: parts[1].into(),
            line: number(2)?,
            condition: parts[9].into(),
            block: index(3)?,
            thread: index(6)?,
            count: 1,
        })
    }

    /// Adds this to a list that has one entry for each `assert` in the source.
    pub fn add_to(self, known: &mut Vec<Self>) {
        let Some(same) = known.iter_mut().find(|it| it.line == self.line && it.file == self.file)
        else {
            return known.push(self);
        };
        same.count += self.count;
        if (self.block.order(), self.thread.order()) < (same.block.order(), same.thread.order()) {
            (same.block, same.thread) = (self.block, self.thread);
        }
    }

    /// `from_dump` has what a dump says about the kernel, if there is a dump.
    pub(super) fn finding(&self, from_dump: Finding) -> Finding {
        let mut finding = Finding {
            kind: Kind::Assert,
            message: format!("{ASSERTION_FAILED}: {}", self.condition),
            block: Some(self.block),
            thread: Some(self.thread),
            thread_range: None,
            count: self.count,
            hints: Vec::from_iter(self.meaning().map(Into::into)),
            ..from_dump
        };
        // The dump's frames have the inlined calls too, but only if the kernel has line information.
        let is_here = |frame: &Frame| frame.line == Some(self.line);
        match finding.device_frames.iter().position(is_here) {
            Some(position) => drop(finding.device_frames.drain(..position)),
            None => {
                let kernel = finding.kernel.as_deref();
                finding.device_frames =
                    vec![Frame::native(kernel, Some(&self.file), Some(self.line))];
            }
        }
        finding
    }

    /// What one of PyTorch's own conditions means.
    fn meaning(&self) -> Option<&'static str> {
        let says = |texts: &[&str]| texts.iter().any(|text| self.condition.contains(text));
        if says(&["srcSelectDimSize", "dstSelectDimSize"]) {
            Some("an index is not smaller than the size of what it indexes")
        } else if says(&["index out of bounds"]) {
            Some("an index is outside the size of what it indexes")
        } else if says(&["< n_classes"]) {
            Some("a target label is negative, or not smaller than the number of classes")
        } else if says(&["input_val >= zero", "target_val >= zero"]) {
            Some("binary cross-entropy was given a value that is NaN, or not between 0 and 1")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_threads_and_keeps_the_lowest() {
        let mut known = Vec::new();
        for line in [
            "/a b/k.cu:7: void a::f(T) [with T = int]: block: [1,0,0], thread: [3,0,0] Assertion `x[0] < 5` failed.",
            "/a b/k.cu:7: block: [0,0,0], thread: [9,1,0] Assertion `x[0] < 5` failed.",
        ] {
            Assertion::parse(line).unwrap().add_to(&mut known);
        }
        let expected = Assertion {
            file: "/a b/k.cu".into(),
            line: 7,
            condition: "x[0] < 5".into(),
            block: Index([0, 0, 0]),
            thread: Index([9, 1, 0]),
            count: 2,
        };
        assert_eq!(known, [expected]);
        assert_eq!(Assertion::parse("app: k.cu:7: main: Assertion `x' failed."), None);
    }
}
