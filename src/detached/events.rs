//! Separates the events that `console.py` writes from the rest of the debugger's output.

use memchr::{memchr, memmem};
use serde::Deserialize;

use super::state::PromptReport;

/// An event that has not ended after this many bytes is taken to be output.
const MAX_EVENT: usize = 1 << 16;
const END: u8 = 0x07;

#[derive(Debug, PartialEq, Deserialize)]
pub enum Event {
    /// The program has been resumed.
    Running,
    /// `cudabox-send` is reading its command.
    WantsCommand,
    Prompt(Box<PromptReport>),
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Output(Vec<u8>),
    Event(Event),
}

pub struct Splitter {
    /// What an event starts with. It has a random token, which the program does not know.
    start: Vec<u8>,
    /// Bytes that may be the first part of an event.
    pending: Vec<u8>,
}

impl Splitter {
    pub fn new(token: &str) -> Self {
        Self { start: format!("\x1b]{token};").into(), pending: Vec::new() }
    }

    pub fn split(&mut self, chunk: &[u8]) -> Vec<Piece> {
        self.pending.extend(chunk);
        let mut pieces = Vec::new();
        loop {
            let start =
                memmem::find(&self.pending, &self.start).unwrap_or_else(|| self.partial_start());
            pieces
                .extend((start > 0).then(|| Piece::Output(self.pending.drain(..start).collect())));
            let Some(end) = memchr(END, &self.pending) else {
                let is_too_long = self.pending.len() > MAX_EVENT;
                pieces
                    .extend(is_too_long.then(|| Piece::Output(std::mem::take(&mut self.pending))));
                return pieces;
            };
            let text: Vec<_> = self.pending.drain(..=end).collect();
            let event = serde_json::from_slice(&text[self.start.len()..end]);
            pieces.push(event.map_or(Piece::Output(text), Piece::Event));
        }
    }

    /// Where the pending bytes end in the first part of `start`, or else their length.
    fn partial_start(&self) -> usize {
        let length = self.pending.len();
        let mut candidates = length.saturating_sub(self.start.len())..length;
        candidates.find(|&at| self.start.starts_with(&self.pending[at..])).unwrap_or(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The output, with `*` for each event.
    fn shown<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut splitter = Splitter::new("T");
        let text = |piece| if let Piece::Output(bytes) = piece { bytes } else { b"*".into() };
        chunks.flat_map(|chunk| splitter.split(chunk)).flat_map(text).collect()
    }

    #[test]
    fn events_are_found_wherever_a_chunk_ends() {
        let stream = b"a\x1b]T;\"Running\"\x07\x1b]0;title\x07\x1b\x1b]T;\"WantsCommand\"\x07b";
        for size in 1..=stream.len() {
            assert_eq!(shown(stream.chunks(size)), b"a*\x1b]0;title\x07\x1b*b");
        }
    }

    #[test]
    fn mutations_split_alike_in_one_chunk_and_in_many() {
        crate::fuzz::bytes(&[b"a\x1b]T;\"Running\"\x07b\x1b]T;{\"Prompt\":{}}\x07"], |stream| {
            assert_eq!(shown(stream.chunks(3)), shown([stream].into_iter()));
        });
    }
}
