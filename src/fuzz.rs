//! Checks a property of a parser on random mutations of valid input.
//!
//! The seed is fixed, so every run tests the same inputs. For a longer run, use
//! `FUZZ_ROUNDS=1000000 cargo test --lib mutations`.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Byte sequences that parsers often handle wrongly. Mutations insert these into the input.
const TOKENS: [&[u8]; 12] = [
    b"\0",
    b"\n",
    b"\r\n",
    b" ",
    b"\"",
    b"\\",
    b"/",
    b":",
    b"\xff\xff\xff\xff\xff\xff\xff\x7f",
    "é".as_bytes(),
    "\u{feff}".as_bytes(),
    b"99999999999999999999",
];

pub fn rounds() -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(2000, |it| it.parse().unwrap())
}

/// Calls `check` with each mutation, and with some unchanged samples. If `check` panics, the test
/// fails and shows the input.
pub fn bytes(samples: &[&[u8]], check: impl Fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..rounds() {
        let mut input = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.usize(..5) {
            let start = random.usize(..=input.len());
            let end = (start + random.usize(..9)).min(input.len());
            let token = random.choice(TOKENS).unwrap();
            match random.u8(..6) {
                0 => input.truncate(start),
                1 => drop(input.drain(start..end)),
                2 => drop(input.splice(start..start, input[start..end].to_vec())),
                3 => drop(input.splice(start..start, token.to_vec())),
                4 => input[start..].iter_mut().zip(token).for_each(|(byte, new)| *byte = *new),
                _ => input[start..end].fill_with(|| random.u8(..)),
            }
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input)));
        assert!(outcome.is_ok(), "on b\"{}\"", input.escape_ascii());
    }
}

/// Like [`bytes`], for a parser that reads text.
pub fn text(samples: &[&str], check: impl Fn(&str)) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_bytes()).collect();
    bytes(&samples, |input| check(&String::from_utf8_lossy(input)));
}

/// Like [`bytes`], for a parser that reads a file.
pub fn file(samples: &[&[u8]], check: impl Fn(&std::path::Path)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    bytes(samples, |input| {
        std::fs::write(&file, input).unwrap();
        check(file.path());
    });
}

/// Builds a sample of a binary format: zeros, except for each field at its offset.
pub fn sparse<const SIZE: usize>(fields: &[(usize, &[u8])]) -> [u8; SIZE] {
    let mut sample = [0; SIZE];
    for &(offset, bytes) in fields {
        sample[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
    sample
}
