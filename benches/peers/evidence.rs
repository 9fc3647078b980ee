//! How reading the evidence scales, on recordings that are repeated until they are large.

use std::process::Command;

use crate::lab::SOURCE;
use crate::lab::user::User;
use crate::launches::Measure;
use crate::support::Ready;
use crate::table::{ratio, timed};

pub const MEASURES: [(&str, Measure); 2] =
    [("sanitizer records", sanitizer_records), ("threads in a dump", threads_in_a_dump)];

/// A command fails if it allocates more than this many KiB. Mapped files do not count.
const MEMORY_LIMIT: u32 = 64 << 10;
/// Four times the input may take this many times as long.
const LINEAR: f64 = 4.4;

/// A file of a recording.
fn recorded(name: &str, extension: &str) -> Vec<u8> {
    let file = std::fs::File::open(format!("{SOURCE}/tests/fixtures/recorded/{name}.tar.zst"));
    let mut archive = tar::Archive::new(zstd::Decoder::new(file.unwrap()).unwrap());
    let mut entries = archive.entries().unwrap().map(Result::unwrap);
    let is_wanted = |path: &[u8]| path.ends_with(extension.as_bytes());
    let (mut entry, mut bytes) = (entries.find(|it| is_wanted(&it.path_bytes())).unwrap(), vec![]);
    std::io::copy(&mut entry, &mut bytes).unwrap();
    bytes
}

/// Succeeds if `cudabox` prints `expected` within the limit on memory.
fn limited(user: &User, arguments: &str, expected: &str) -> Command {
    user.shell(&format!("ulimit -d {MEMORY_LIMIT}; cudabox {arguments} 2>&1 | grep '{expected}'"))
}

fn sanitizer_records(user: &User) -> Ready {
    let xml = String::from_utf8(recorded("check_mask", "xml")).unwrap();
    let record = &xml[xml.find("<record>").unwrap()..xml.find("</record>").unwrap() + 9];
    user.executable("cuda/bin/cuda-gdb", "#!/bin/sh\necho 'NVIDIA (R) cuda-gdb 13.0'");
    // A link costs no time. cudabox removes only the link.
    let replay = "#!/bin/sh\nuntil [ $1 = --save ]; do shift; done; ln -s $PWD/$6 $2; touch $4";
    user.executable("cuda/bin/compute-sanitizer", replay);
    let [large, small] = timed(
        5,
        [100_000, 25_000].map(|count| {
            let records = record.repeat(count);
            let text = format!("<ComputeSanitizerOutput>{records}</ComputeSanitizerOutput>");
            user.file(count.to_string(), text);
            limited(
                user,
                &format!("check --toolchain ./cuda true {count}"),
                &format!("count *{count}"),
            )
        }),
    );
    ratio("`check` on 100,000 records, against 25,000, each in 64 MiB", large, small, LINEAR);
    Ok(())
}

fn threads_in_a_dump(user: &User) -> Ready {
    let dump = recorded("spinning", "nvcudmp");
    let [large, small] = timed(
        5,
        [1 << 20, 1 << 18].map(|threads| {
            user.file(threads.to_string(), with_more_threads(&dump, threads / 256));
            limited(user, &format!("core --json {threads}"), "in kernel wait_for_flag")
        }),
    );
    ratio("`core` on a million threads, against a quarter, each in 64 MiB", large, small, LINEAR);
    Ok(())
}

/// Repeats the headers of the sections of each warp's lanes, and of each lane's own sections.
fn with_more_threads(dump: &[u8], copies: usize) -> Vec<u8> {
    const LANES: u32 = 0x8000_000f;
    let word = |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap());
    let (start, count) = (word(dump, 40) as usize, word(dump, 60) as u16 as usize);
    let headers: Vec<_> = dump[start..].chunks(64).take(count).collect();
    let mut table = headers.concat();
    let lanes = (0..).zip(&headers).filter(|(_, header)| word(header, 4) == LANES);
    for (number, header) in lanes.flat_map(|it| std::iter::repeat_n(it, copies - 1)) {
        let copy = (table.len() as u32 / 64).to_le_bytes();
        table.extend(*header);
        for child in headers.iter().filter(|child| word(child, 40) == number) {
            table.extend([&child[..40], &copy, &child[44..]].concat());
        }
    }
    // With this many sections, ELF has their number in the first header.
    let total = table.len() as u64 / 64;
    table[32..40].copy_from_slice(&total.to_le_bytes());
    [&dump[..60], &[0, 0], &dump[62..start], &table].concat()
}
