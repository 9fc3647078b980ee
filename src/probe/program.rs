//! Finds the user's program and checks that it can start, before any box does.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::libraries::{self, Environment};
use crate::error::{Context, Error, Kind, Result};

/// The kernel follows no longer a chain of `#!` lines.
const MOST_INTERPRETERS: usize = 4;

#[derive(Clone, Debug)]
pub struct Program {
    /// The program's absolute path, preceded by its interpreters and their arguments.
    pub words: Vec<OsString>,
    /// Every file that is opened to start it: scripts, the executable and its libraries.
    pub files: Vec<PathBuf>,
    /// Whether the first word is machine code, as a debugger needs.
    pub native: bool,
}

impl Program {
    /// Looks `name` up as a shell would with this environment.
    pub fn probe(name: &OsStr, cwd: &Path, environment: &Environment) -> Result<Self> {
        let mut path = locate(name, cwd, environment)?;
        let mut program = Self { words: Vec::new(), files: Vec::new(), native: false };
        for _ in 0..=MOST_INTERPRETERS {
            program.words.insert(0, path.clone().into());
            program.files.push(path.clone());
            let head = head(&path);
            let Some(line) = head.strip_prefix(b"#!") else {
                program.native = head.starts_with(b"\x7fELF");
                if program.native {
                    let libraries = libraries::of(&path, environment);
                    program.files.extend(libraries.map_err(|why| cannot_execute(&path, why))?);
                }
                return Ok(program);
            };
            let (interpreter, arguments) =
                interpreter(line, cwd, environment).map_err(|why| cannot_execute(&path, why))?;
            program.words.splice(0..0, arguments);
            path = interpreter;
        }
        let why = Error::new("its #! line leads through too many other scripts")
            .hint("name a real interpreter on that line");
        Err(cannot_execute(&path, why))
    }

    /// Only init can probe a program in an image. Here it is just found, if it is in view.
    pub fn for_image(name: &OsStr, cwd: &Path, project: &Path) -> Result<Self> {
        let path = absolute(name, cwd);
        let is_hosts = path.starts_with(project) || path.starts_with(super::tmp::TMP);
        let mut program = Self { words: vec![name.into()], files: Vec::new(), native: true };
        if name.as_bytes().contains(&b'/') && is_hosts {
            program.files.push(locate(name, cwd, &Environment::new())?);
        }
        Ok(program)
    }
}

/// Whether a name is that of a CUDA source, which is compiled and not run.
pub fn is_source(name: impl AsRef<Path>) -> bool {
    name.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

/// A source file to compile, by its real path.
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

/// For a file whose name says that no permission would make it run.
fn remedy_for_data(path: &Path) -> Option<&'static str> {
    match &*path.extension()?.to_str()?.to_ascii_lowercase() {
        _ if is_source(path) => {
            Some("`cudabox debug` and `cudabox check` compile such a file first")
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
        Err(error) => Error::new("it cannot be reached").because(&error).hint("check the path"),
    };
    Err(cannot_execute(path, why))
}

/// As much as the kernel reads. A program may be executable without being readable.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    head
}

/// The interpreter that a `#!` line names, with its arguments. `env NAME` is looked through,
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
    fn mutations_after_the_first_line_do_not_change_the_interpreter() {
        let environment = Environment::from([("PATH".into(), "/bin".into())]);
        let parse = |text: &[u8]| interpreter(text, "/".as_ref(), &environment);
        crate::fuzz::bytes(&[b"/usr/bin/env sh\n", b" /bin/sh -e \n"], |text| {
            for (first, arguments) in [("/usr/bin/env sh\n", &[][..]), (" /bin/sh -e \n", &["-e"])]
            {
                let (path, found) = parse(&[first.as_bytes(), text].concat()).unwrap();
                assert!(path.ends_with("bin/sh") && found == arguments);
            }
            assert_eq!(parse(&[text, b"\n-x\r\n"].concat()), parse(text));
        });
    }
}
