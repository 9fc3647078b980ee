//! Finds the user's program and checks that it can start. A bad program then fails before a box is
//! built.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::libraries::{self, Environment};
use crate::error::{Context, Error, Kind, Result};

/// The longest chain of `#!` lines that the kernel follows.
const MAX_INTERPRETERS: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// As the user typed it.
    pub name: OsString,
    /// The program's absolute path, preceded by its interpreters and their arguments.
    pub argv: Vec<OsString>,
    /// Every file that is opened to start it: scripts, the executable and its libraries.
    pub files: Vec<PathBuf>,
    /// The file that the kernel will load, if it is a file on the host.
    pub executable: Option<PathBuf>,
    /// Whether `argv[0]` is machine code, which a debugger needs.
    pub is_native: bool,
    /// False if the program can be seen only from inside the box. Init (the box's first process)
    /// then finds and checks the program.
    pub is_checked: bool,
}

impl Program {
    /// Looks `name` up as a shell would with this environment.
    pub fn probe(name: &OsStr, cwd: &Path, environment: &Environment) -> Result<Self> {
        let mut path = locate(name, cwd, environment)?;
        let mut program = Self { name: name.into(), is_checked: true, ..Self::default() };
        for _ in 0..=MAX_INTERPRETERS {
            program.argv.insert(0, path.clone().into());
            program.files.push(path.clone());
            let head = head(&path);
            let Some(line) = head.strip_prefix(b"#!") else {
                program.is_native = head.starts_with(b"\x7fELF");
                if program.is_native {
                    let libraries = libraries::of(&path, environment);
                    program.files.extend(libraries.map_err(|why| cannot_execute(&path, why))?);
                }
                return Ok(Self { executable: Some(path), ..program });
            };
            let (interpreter, arguments) =
                interpreter(line, cwd, environment).map_err(|why| cannot_execute(&path, why))?;
            program.argv.splice(0..0, arguments);
            path = interpreter;
        }
        let why = Error::new("its #! line leads through too many other scripts")
            .hint("name a real interpreter on that line");
        Err(cannot_execute(&path, why))
    }

    /// A program that init must find and check.
    pub fn unchecked(name: &OsStr) -> Self {
        Self { name: name.into(), argv: vec![name.into()], is_native: true, ..Self::default() }
    }

    /// A program to run in an image. If it is one of the host's files, this checks that it exists.
    pub fn for_image(name: &OsStr, cwd: &Path, project: &Path) -> Result<Self> {
        let path = absolute(name, cwd);
        let is_hosts = path.starts_with(project) || path.starts_with(super::tmp::TMP);
        let mut program = Self::unchecked(name);
        if name.as_bytes().contains(&b'/') && is_hosts {
            program.executable = Some(locate(name, cwd, &Environment::new())?);
            program.files.extend(program.executable.clone());
        }
        Ok(program)
    }

    /// Like [`Self::probe`], for a box in which mounts replace the host's files at `targets`. A
    /// mount may supply the program, its interpreter or one of its libraries.
    pub fn probe_with_mounts(
        name: &OsStr,
        cwd: &Path,
        environment: &Environment,
        targets: &[&PathBuf],
    ) -> Result<Self> {
        let is_covered = |file: &PathBuf| targets.iter().any(|target| file.starts_with(target));
        let mut files = match Self::probe(name, cwd, environment) {
            Ok(program) if program.files.iter().any(is_covered) => program.files,
            Err(_) if !targets.is_empty() => Vec::from_iter(locate(name, cwd, environment)),
            unaffected => return unaffected,
        };
        files.retain(|file| !is_covered(file));
        Ok(Self { files, ..Self::unchecked(name) })
    }
}

/// Whether this is the name of a CUDA source file.
pub fn is_source(name: impl AsRef<Path>) -> bool {
    name.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

pub fn is_python(name: impl AsRef<Path>) -> bool {
    name.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
}

/// Checks that a source file can be read, and returns its real path.
pub fn source(name: &OsStr, cwd: &Path) -> Result<PathBuf> {
    let path = absolute(name, cwd);
    check_is_file(&path)?;
    let failure = format!("cannot read {}", path.display());
    File::open(&path).and_then(|_| path.canonicalize()).context(failure)
}

pub fn cannot_execute(path: &Path, why: Error) -> Error {
    Error::new(format!("cannot execute {}", path.display()))
        .kind(Kind::CannotExecute)
        .cause(why.summary())
        .hints(why.hints)
}

fn absolute(name: impl AsRef<Path>, cwd: &Path) -> PathBuf {
    cwd.join(name).components().collect()
}

fn locate(name: &OsStr, cwd: &Path, environment: &Environment) -> Result<PathBuf> {
    if !name.as_bytes().contains(&b'/') {
        let search = environment.get(OsStr::new("PATH"));
        return match which::which_in(name, search, cwd) {
            Ok(path) => Ok(absolute(path, cwd)),
            Err(_) => Err(not_on_path(name, cwd)),
        };
    }
    let path = absolute(name, cwd);
    check_is_file(&path)?;
    if access(&path, Access::EXEC_OK).is_ok() {
        return Ok(path);
    }
    let noexec = rustix::fs::statvfs(&path)
        .is_ok_and(|volume| volume.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC));
    let why = if noexec {
        Error::new("its file system is mounted noexec").hint("copy it to another file system")
    } else if let Some(remedy) = remedy_for_data(&path) {
        Error::new("it is not a program").hint(remedy)
    } else {
        Error::new("you have no execute permission on it")
            .hint("if it is a program, give it that with `chmod +x`")
    };
    Err(cannot_execute(&path, why))
}

/// A hint for a file whose extension shows that it is not a program.
fn remedy_for_data(path: &Path) -> Option<&'static str> {
    match &*path.extension()?.to_str()?.to_ascii_lowercase() {
        _ if is_source(path) => {
            Some("`cudabox debug`, `why`, `check` and `run --dump` compile such a file first")
        }
        "c" | "cc" | "cpp" | "cxx" => Some("compile it first, with -g"),
        super::dump::EXTENSION => Some("open a dump with `cudabox core`"),
        _ => None,
    }
}

fn not_on_path(name: &OsStr, cwd: &Path) -> Error {
    let here = Path::new(".").join(name);
    let hint = match remedy_for_data(&here) {
        _ if !cwd.join(name).is_file() => "check the spelling, or give the program's path".into(),
        Some(remedy) => remedy.into(),
        None => {
            format!(
                "for the one in this directory, write {}",
                crate::text::shell_quoted(&[here.into()])
            )
        }
    };
    Error::new(format!("there is no program '{}' on PATH", name.display()))
        .kind(Kind::NotFound)
        .hint(hint)
}

fn check_is_file(path: &Path) -> Result<()> {
    let why = match path.metadata() {
        Ok(file) if file.is_file() => return Ok(()),
        Ok(file) if file.is_dir() => Error::new("it is a directory").hint("name the program in it"),
        Ok(_) => Error::new("it is not a regular file").hint("name a program"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Error::new(format!("{} does not exist", path.display()))
                .kind(Kind::NotFound)
                .hint("check the path, and that the program has been built"));
        }
        Err(error) => {
            Error::new("its path cannot be followed").caused_by(&error).hint("check the path")
        }
    };
    Err(cannot_execute(path, why))
}

/// The first bytes of a file. The result is empty if the file can be executed but not read.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    head
}

/// The interpreter that a `#!` line names, with its arguments. `env NAME` becomes `NAME`,
/// so that the debugger loads the symbols of `python` and not those of `env`.
fn interpreter(
    line: &[u8],
    cwd: &Path,
    environment: &Environment,
) -> Result<(PathBuf, Vec<OsString>)> {
    let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if line.ends_with(b"\r") {
        return Err(Error::new("its #! line ends in CRLF, which Linux does not accept")
            .hint("save it with Unix line endings, for example with `dos2unix`"));
    }
    let line = line.trim_ascii();
    let end = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
    let (mut name, mut argument) = (&line[..end], line[end..].trim_ascii());
    let is_plain_name = !argument.starts_with(b"-")
        && !argument.iter().any(|byte| byte.is_ascii_whitespace() || *byte == b'=');
    if name.ends_with(b"/env") && !argument.is_empty() && is_plain_name {
        (name, argument) = (argument, b"");
    }
    let name = OsStr::from_bytes(name);
    let path = locate(name, cwd, environment).map_err(|error| {
        Error::new(format!("its #! line asks for {}", name.display()))
            .cause(error.summary())
            .hint("install that interpreter, or correct the line")
    })?;
    let argument = (!argument.is_empty()).then(|| OsStr::from_bytes(argument).to_owned());
    Ok((path, Vec::from_iter(argument)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_line_gives_the_interpreter_that_the_kernel_would_run() {
        let environment = Environment::from([("PATH".into(), "/bin".into())]);
        for (line, expected) in [
            ("/bin/sh\nrest", Some(("/bin/sh", None))),
            (" /bin/sh  -e -u \n", Some(("/bin/sh", Some("-e -u")))),
            ("/usr/bin/env sh\n", Some(("/bin/sh", None))),
            ("/usr/bin/env -S sh -e\n", Some(("/usr/bin/env", Some("-S sh -e")))),
            ("/usr/bin/env A=1\n", Some(("/usr/bin/env", Some("A=1")))),
            ("/bin/sh\r\n", None),
            ("/no/such/shell\n", None),
            ("\n", None),
        ] {
            let found = interpreter(line.as_bytes(), "/".as_ref(), &environment).ok();
            let expected = expected
                .map(|(path, argument)| (path.into(), Vec::from_iter(argument.map(Into::into))));
            assert_eq!(found, expected, "{line:?}");
        }
    }
}
