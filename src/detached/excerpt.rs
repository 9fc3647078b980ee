//! Keeps the start and the end of a stream of any length.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::text::plain_text;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Excerpt {
    head: Vec<u8>,
    /// How many bytes were between the two parts.
    pub omitted: u64,
    tail: VecDeque<u8>,
}

impl Excerpt {
    /// The most bytes that each part has.
    const PART: usize = 1 << 19;

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(Self::PART - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        self.cut_tail(Self::PART);
    }

    /// Leaves at most this many bytes in each part.
    pub fn shorten(&mut self, part: usize) {
        let excess = self.head.split_off(part.min(self.head.len()));
        if self.omitted == 0 {
            excess.into_iter().rev().for_each(|byte| self.tail.push_front(byte));
        } else {
            self.omitted += excess.len() as u64;
        }
        self.cut_tail(part);
    }

    fn cut_tail(&mut self, part: usize) {
        self.omitted += self.tail.drain(..self.tail.len().saturating_sub(part)).len() as u64;
    }

    /// The text, with the line `gap` in place of what was omitted.
    pub fn text(&self, gap: &str) -> String {
        let gap = if self.omitted > 0 { format!("\n{gap}\n") } else { String::new() };
        let (middle, end) = self.tail.as_slices();
        plain_text(&[&self.head, gap.as_bytes(), middle, end].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_and_last_bytes_stay_and_the_rest_is_counted() {
        for length in [0, 6, 7, Excerpt::PART + 1, 3 * Excerpt::PART] {
            let stream: String = ('a'..='z').cycle().take(length).collect();
            let mut excerpt = Excerpt::default();
            stream.as_bytes().chunks(5000).for_each(|chunk| excerpt.push(chunk));
            excerpt.shorten(3);
            let cut = || format!("abc\n…\n{}", &stream[length - 3..]);
            assert_eq!(excerpt.text("…"), if length > 6 { cut() } else { stream.clone() });
            assert_eq!(excerpt.omitted, length.saturating_sub(6) as u64);
        }
    }
}
