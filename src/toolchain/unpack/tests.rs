//! Builds small conda packages, and checks the prefix that is made from them.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use tar::EntryType;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use self::Entry::{HardLink, ListedOnly, Regular, Symlink};
use super::*;

enum Entry<'a> {
    /// The file's mode and content. Content with a zero byte is relocated as binary.
    Regular(u32, &'a str),
    Symlink(&'a str),
    HardLink(&'a str),
    /// In `info/paths.json`, but not in the archive.
    ListedOnly,
}

fn tar_zst(entries: &[(&str, Entry)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, entry) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        match entry {
            Regular(mode, content) => {
                header.set_mode(*mode);
                header.set_size(content.len() as u64);
                tar.append_data(&mut header, path, content.as_bytes()).unwrap();
            }
            Symlink(target) | HardLink(target) => {
                let is_hard = matches!(entry, HardLink(_));
                header.set_entry_type(if is_hard { EntryType::Link } else { EntryType::Symlink });
                tar.append_link(&mut header, path, target).unwrap();
            }
            ListedOnly => {}
        }
    }
    zstd::encode_all(&*tar.into_inner().unwrap(), 1).unwrap()
}

/// A directory with packages, and the prefix that is built from them.
struct Fixture {
    directory: TempDir,
    archives: Vec<PathBuf>,
}

impl Fixture {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), archives: Vec::new() }
    }

    fn package(self, entries: &[(&str, Entry)]) -> Self {
        self.package_with(json!({"name": "tool", "version": "1.0"}), entries)
    }

    /// Every entry is listed with the placeholder `/build`.
    fn package_with(mut self, index: Value, entries: &[(&str, Entry)]) -> Self {
        let paths = entries.iter().map(|(path, entry)| {
            let is_binary = matches!(entry, Regular(_, content) if content.contains('\0'));
            let mode = if is_binary { "binary" } else { "text" };
            json!({"_path": path, "prefix_placeholder": "/build", "file_mode": mode})
        });
        let info = tar_zst(&[
            ("info/index.json", Regular(0o644, &index.to_string())),
            (
                "info/paths.json",
                Regular(0o644, &json!({"paths": Vec::from_iter(paths)}).to_string()),
            ),
        ]);
        let path = self.directory.path().join(format!("{}.conda", self.archives.len()));
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        for (name, content) in [("info-a.tar.zst", info), ("pkg-a.tar.zst", tar_zst(entries))] {
            zip.start_file(name, SimpleFileOptions::default()).unwrap();
            zip.write_all(&content).unwrap();
        }
        zip.finish().unwrap();
        self.archives.push(path);
        self
    }

    fn build(&self, destination: &str) -> Result<()> {
        build_prefix(&self.archives, &self.path(""), destination.as_ref())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join("prefix").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

#[test]
fn files_are_relocated_once_and_keep_their_links_and_modes() {
    let prefix = Fixture::new()
        .package(&[
            ("bin/script", Regular(0o775, "#!/build/bin/sh")),
            ("bin/copy", HardLink("bin/script")),
            ("bin/link", Symlink("script")),
            ("bin/setuid", Regular(0o4755, "")),
            ("share/read-only", Regular(0o444, "/build")),
        ])
        .package(&[("bin/script", Regular(0o644, "from the second package"))]);
    // This path contains the placeholder, so a second replacement would be visible.
    prefix.build("/build/x").unwrap();
    for (name, content, mode) in [
        ("bin/script", "#!/build/x/bin/sh", 0o755),
        ("bin/copy", "#!/build/x/bin/sh", 0o755),
        ("bin/setuid", "", 0o755),
        ("share/read-only", "/build/x", 0o444),
    ] {
        assert_eq!(prefix.read(name), content, "{name}");
        assert_eq!(prefix.path(name).metadata().unwrap().mode() & 0o7777, mode, "{name}");
    }
    assert_eq!(prefix.path("bin/link").read_link().unwrap(), Path::new("script"));
}

#[test]
fn a_binary_file_needs_room_for_the_path() {
    let library = || Fixture::new().package(&[("lib/a.so", Regular(0o755, "/build/lib\0end"))]);
    let prefix = library();
    prefix.build("/opt").unwrap();
    assert_eq!(prefix.read("lib/a.so"), "/opt/lib\0\0\0end");
    let error = library().build("/too/long").unwrap_err();
    assert_eq!(error.causes, ["the path is longer than 6 bytes"]);
}

#[test]
fn a_noarch_python_package_goes_into_pythons_library() {
    let six = json!({"name": "six", "version": "1.17.0", "noarch": "python"});
    let prefix = Fixture::new()
        .package_with(six, &[("site-packages/six.py", Regular(0o644, "six"))])
        .package_with(json!({"name": "python", "version": "3.12.15"}), &[]);
    prefix.build("/opt").unwrap();
    assert_eq!(prefix.read("lib/python3.12/site-packages/six.py"), "six");
}

#[test]
fn an_invalid_package_fails_and_changes_nothing_outside_the_prefix() {
    let outside = TempDir::new().unwrap();
    let existing = outside.path().join("existing");
    fs::write(&existing, "/build").unwrap();
    let (outside, existing) = (outside.path().to_str().unwrap(), existing.to_str().unwrap());
    for (entries, cause) in [
        (&[("../file", ListedOnly)][..], "../file is outside the prefix"),
        (&[(existing, ListedOnly)], "existing is outside the prefix"),
        (&[("bin/tool", ListedOnly)], "bin/tool is missing"),
        (&[("out", Symlink(outside)), ("out/new", Regular(0o644, ""))], "outside of destination"),
        (&[("copy", HardLink(existing))], "outside of destination"),
    ] {
        let error = Fixture::new().package(entries).build("/opt").unwrap_err().summary();
        assert!(error.contains(cause), "{error}");
    }
    let through_link = [("out", Symlink(outside)), ("out/existing", Regular(0o644, "new"))];
    Fixture::new().package(&through_link).build("/opt").unwrap();

    assert_eq!(fs::read_to_string(existing).unwrap(), "/build");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
}
