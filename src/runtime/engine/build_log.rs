//! Parses the output of an image build. Docker and Podman report their progress only as text.

use std::collections::VecDeque;

/// How many lines of a failed build's output are shown.
const LAST_LINES: usize = 12;

/// The meaning of one line of output.
#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    /// An instruction of the Dockerfile starts.
    Step { is_from: bool },
    /// The current step is not run, because its result is in the engine's cache.
    Cached,
    /// The ID of the image that is the current step's result.
    Layer(&'a str),
    /// Any other progress report of the engine, or an empty line.
    Progress,
    /// Output of the step's command.
    Output,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        // In a build with several stages, Podman starts a step's line with the stage: `[1/2] `.
        let stage = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let step = stage.map_or(line, |(_, step)| step).to_lowercase();
        match line.strip_prefix("---> ").or(line.strip_prefix("--> ")) {
            Some(id) if id.len() > 8 && id.chars().all(|c| c.is_ascii_hexdigit()) => {
                Self::Layer(id)
            }
            Some(text) if text.starts_with("Using cache") => Self::Cached,
            Some(_) => Self::Progress,
            None if line.is_empty() => Self::Progress,
            None if step.starts_with("step ") => Self::Step { is_from: step.contains(": from ") },
            None => Self::Output,
        }
    }
}

/// What is needed to report a failed build and to clean up after it.
#[derive(Default)]
pub struct BuildLog {
    pub last_lines: VecDeque<String>,
    /// The IDs of the layers that this build created. Base images and cached layers are not here.
    pub new_layers: Vec<String>,
    step_reuses_a_layer: bool,
}

impl BuildLog {
    pub fn add(&mut self, line: &str) {
        match Line::parse(line) {
            Line::Step { is_from } => {
                self.step_reuses_a_layer = is_from;
                self.keep(line);
            }
            Line::Cached => self.step_reuses_a_layer = true,
            Line::Layer(id) if !self.step_reuses_a_layer => self.new_layers.push(id.to_owned()),
            Line::Layer(_) | Line::Progress => {}
            Line::Output => self.keep(line),
        }
    }

    fn keep(&mut self, line: &str) {
        self.last_lines.push_back(line.to_owned());
        self.last_lines.drain(..self.last_lines.len().saturating_sub(LAST_LINES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOCKER: &str = "Step 1/3 : FROM a\n---> 111111111111\n\
                          Step 2/3 : RUN b\n---> Using cache\n---> 222222222222\n\
                          Step 3/3 : RUN c\n---> Running in 444444444444\n---> 333333333333";
    const PODMAN: &str = "[2/2] STEP 1/3: FROM a\n\
                          [2/2] STEP 2/3: RUN b\n--> Using cache 222222222222\n--> 22222222222\n\
                          [2/2] STEP 3/3: RUN c\noutput\n--> 333333333333";

    fn read(output: &str) -> BuildLog {
        let mut log = BuildLog::default();
        output.lines().for_each(|line| log.add(line.trim()));
        log
    }

    #[test]
    fn mutations_of_earlier_output_do_not_change_which_later_layers_are_new() {
        crate::fuzz::text(&["", DOCKER, PODMAN], |earlier| {
            let expected = [read(earlier).new_layers, vec!["333333333333".into()]].concat();
            for later in [DOCKER, PODMAN] {
                assert_eq!(read(&format!("{earlier}\n{later}")).new_layers, expected);
            }
        });
    }

    #[test]
    fn keeps_the_last_lines_of_output() {
        let output = String::from_iter((0..20).map(|number| format!("{number}\n\n--> progress\n")));
        assert_eq!(read(&output).last_lines, Vec::from_iter((8..20).map(|it| it.to_string())));
    }
}
