//! Names a project's image after the state of its inputs, so that an unchanged project starts
//! without asking the engine's builder.
//!
//! The name may change although the image does not. That costs only a build from the engine's
//! cache. So wherever it is not certain that a file is no input, it counts as one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::config::Build;
use crate::error::{Context, Error, Result};
use crate::runtime::OWN_IMAGES;

/// What a project's image is built from.
pub struct Inputs<'a> {
    build: &'a Build,
    dockerfile: String,
    /// Docker's, and Podman's.
    ignore_lists: [String; 2],
    sources: Vec<PathBuf>,
}

impl<'a> Inputs<'a> {
    pub fn read(build: &'a Build) -> Result<Self> {
        let path = build.dockerfile_path();
        let failure = format!("cannot read {}", path.display());
        if !path.is_file() {
            return Err(Error::new(failure).cause("there is no such file").hint(
                "set `build:` to the path of a Dockerfile; its key `dockerfile` starts at `context`",
            ));
        }
        let dockerfile =
            fs::read_to_string(&path).context(failure).map_err(|it| it.hint("save it as UTF-8"))?;
        // A Dockerfile's own list comes before that of the context.
        let list = |extensions: &[&str]| {
            let own = extensions.iter().map(|it| path.with_added_extension(it));
            let shared = extensions.iter().map(|it| build.context.join(format!(".{it}")));
            own.chain(shared).find_map(|it| fs::read_to_string(it).ok()).unwrap_or_default()
        };
        let ignore_lists = [list(&["dockerignore"]), list(&["containerignore", "dockerignore"])];
        Ok(Self { build, sources: sources(&dockerfile), dockerfile, ignore_lists })
    }

    /// Whether these instructions read only files that count as inputs.
    pub fn cover(&self, steps: &[String]) -> bool {
        let mut read = steps.iter().flat_map(|step| sources(step));
        read.all(|path| self.sources.iter().any(|source| path.starts_with(source)))
    }

    pub fn with_whole_context(self) -> Self {
        Self { sources: vec![PathBuf::new()], ..self }
    }

    pub fn image_name(&self) -> String {
        let Self { build, dockerfile, ignore_lists, sources } = self;
        let mut digest = Sha256::new();
        digest.update(format!("{:?}", (&build.context, dockerfile, ignore_lists, &build.target)));
        for argument in &build.arguments {
            let value = argument.value.clone().or_else(|| std::env::var_os(&argument.name));
            digest.update(format!("{:?}", (&argument.name, value)));
        }
        let [docker, podman] = ignore_lists.each_ref().map(|it| Vec::from_iter(surely_ignored(it)));
        let in_both = docker.iter().filter(|path| podman.contains(path));
        let skipped = Vec::from_iter(in_both.map(|path| build.context.join(path)));
        for source in sources {
            let files = WalkDir::new(build.context.join(source)).sort_by_file_name().into_iter();
            let files = files.filter_entry(|file| !skipped.iter().any(|it| it == file.path()));
            // The builder reports a file that it needs and cannot read.
            for file in files.flatten() {
                let Ok(state) = file.path().metadata().or_else(|_| file.path().symlink_metadata())
                else {
                    continue;
                };
                let change =
                    (!state.is_dir()).then(|| (state.ino(), state.ctime(), state.ctime_nsec()));
                let link = file.path_is_symlink().then(|| file.path().read_link().ok());
                digest.update(format!("{:?}", (file.path(), state.mode(), change, link)));
            }
        }
        format!("{OWN_IMAGES}-project:{}", hex::encode(&digest.finalize()[..6]))
    }
}

/// The files and directories of the context that a Dockerfile may read. An empty path is all of it.
fn sources(dockerfile: &str) -> Vec<PathBuf> {
    let lines = dockerfile.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    let mut sources = Vec::new();
    for instruction in lines.join("\n").replace("\\\n", " ").lines() {
        let (flags, words): (Vec<_>, Vec<_>) =
            instruction.split_whitespace().partition(|word| word.starts_with("--"));
        let binds_context = |flag: &&str| {
            let others = ["from=", "type=cache", "type=tmpfs", "type=secret", "type=ssh"];
            flag.starts_with("--mount") && !others.iter().any(|it| flag.contains(it))
        };
        sources.extend(flags.iter().any(binds_context).then(PathBuf::new));
        let [keyword, paths @ .., destination] = &words[..] else { continue };
        let copies = ["COPY", "ADD"].iter().any(|it| it.eq_ignore_ascii_case(keyword));
        if copies && !flags.iter().any(|flag| flag.starts_with("--from=")) {
            sources.extend(paths.iter().map(|path| literal_start(path)));
            sources.extend((paths.is_empty() || *destination == "`").then(PathBuf::new));
        }
    }
    sources.sort();
    sources.dedup_by(|later, earlier| later.starts_with(earlier));
    sources
}

/// The leading parts of a path that have no wildcard, variable or quote.
fn literal_start(path: &str) -> PathBuf {
    if path.contains(['"', '\'', '\\']) || path.contains("..") {
        return PathBuf::new();
    }
    let parts = path.split('/').filter(|part| !["", "."].contains(part));
    parts.take_while(|part| !part.contains(['*', '?', '[', '$'])).collect()
}

/// The paths that a `.dockerignore` names in full, after its last exception.
fn surely_ignored(list: &str) -> impl Iterator<Item = &Path> {
    let lines = list.trim_start_matches('\u{feff}').lines().map(str::trim).rev();
    let lines = lines.take_while(|line| !line.starts_with('!'));
    let paths = lines.filter(|line| !line.starts_with('#') && !line.contains(['[', '\\']));
    paths.map(|line| line.trim_matches('/')).filter(|it| !["", "."].contains(it)).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_may_be_read_is_a_source() {
        for (dockerfile, expected) in [
            (
                "\u{feff}copy --chown=1 one \\\r\n  # why\r\n\r\n  ./two/*.txt /to/",
                &["one", "two"][..],
            ),
            ("COPY a/b /\nADD a /\nCOPY --from=tools /x /y\n# COPY no /", &["a"]),
            ("RUN --mount=type=cache,target=/c make", &[]),
            ("RUN --mount=target=/src make", &[""]),
            ("COPY a /\nCOPY $DIR /d", &[""]),
            ("COPY [\"a b\",\"/c\"]", &[""]),
            ("COPY [\"a\",\"/c\"]", &[""]),
            ("# escape=`\nCOPY a `\n b /", &[""]),
        ] {
            assert_eq!(sources(dockerfile), Vec::from_iter(expected.iter().map(PathBuf::from)));
        }
    }

    #[test]
    fn a_link_to_another_directory_and_podmans_own_list_change_the_name() {
        let directory = tempfile::tempdir().unwrap();
        let mut build = Build::default();
        (build.context, build.dockerfile) = (directory.path().into(), "Dockerfile".into());
        let name_after = |script: &str| {
            let mut shell = std::process::Command::new("sh");
            assert!(
                shell.args(["-ec", script]).current_dir(&directory).status().unwrap().success()
            );
            Inputs::read(&build).unwrap().image_name()
        };
        let names = [
            "mkdir -p lib/v1 lib/v2; ln -s v1 lib/now; echo 'COPY lib /' >Dockerfile",
            "ln -sfn v2 lib/now",
            "echo lib/v1 >.dockerignore",
            "echo lib/v2 >.containerignore",
            "touch lib/v1/new",
        ]
        .map(name_after);
        assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "{names:?}");
    }

    #[test]
    fn a_path_that_an_exception_may_restore_is_not_skipped() {
        let skipped = Vec::from_iter(surely_ignored("data\n!data/keep\r\n/build/\n# why\n\n"));
        assert_eq!(skipped, [Path::new("build")]);
    }

    #[test]
    fn the_sources_of_mutations_stay_inside_the_context() {
        crate::fuzz::text(&["FROM a\nCOPY /a/../b \\\n c/* d\nADD [\"a\", \"b\"]"], |text| {
            let is_inside = |it: &PathBuf| it.is_relative() && !it.iter().any(|part| part == "..");
            assert!(sources(text).iter().all(is_inside));
        });
    }
}
