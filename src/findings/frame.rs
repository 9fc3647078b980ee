//! One call in a stack, and whether it is the user's own code or a library's.

use serde::{Deserialize, Serialize};

use super::names;

/// Parts of the paths of installed packages, system headers and generated code.
const LIBRARY_DIRECTORIES: [&str; 14] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/usr/local/cuda",
    "-linux/include/",
    "/aten/src/ATen/",
    "/torchinductor_",
    "/.triton/",
    "/tmpxft_",
    "/rustc/",
];
/// The starts of the paths of the system's programs and libraries.
const SYSTEM_DIRECTORIES: [&str; 7] =
    ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/", "/lib64/", "/bin/", "["];
/// The starts of the C library's file name. Before glibc 2.34, the name is like `libc-2.31.so`.
pub const C_LIBRARY: [&str; 2] = ["libc.so", "libc-2."];
/// The starts of the names of libraries that conda, Nix and others install in any directory.
const LIBRARY_NAMES: [&str; 24] = [
    "ld-linux",
    C_LIBRARY[0],
    C_LIBRARY[1],
    "libc10",
    "libcublas",
    "libcuda.",
    "libcudadebugger",
    "libcudart",
    "libcudnn",
    "libcupti",
    "libffi",
    "libgcc_s",
    "libgomp",
    "libm.so",
    "libmpi",
    "libnccl",
    "libnv",
    "libopen-",
    "libpthread",
    "libpython",
    "libsanitizer-",
    "libstdc++",
    "libtorch",
    "python",
];
/// The starts of the names of library functions that are compiled into the user's own program.
const LIBRARY_FUNCTIONS: [&str; 11] = [
    "libcudart_static_",
    "__cuda",
    "__device_stub",
    "__assert",
    "std::",
    "thrust::",
    "cub::",
    "at::",
    "c10::",
    "torch::",
    "pybind11::",
];

/// Every stack ends with some of these.
const STARTUP_FUNCTIONS: [&str; 4] = ["__libc_start_main", "_start", "start_thread", "__clone"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// For C++, without parameters and template arguments.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// For native host code, the executable or the shared library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The text of the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The size that the file had when it was compiled. Another size means that it was edited.
    #[serde(skip)]
    pub file_size: Option<u64>,
}

/// What identifies a frame's place in the source.
pub(super) type Place = (Option<String>, Option<String>, Option<u32>);

impl Frame {
    /// A frame of compiled code. `symbol` may be mangled. Compilers use line 0 for no line.
    pub fn native(symbol: Option<&str>, file: Option<&str>, line: Option<u32>) -> Self {
        Self {
            function: symbol.map(names::qualified).filter(|name| !name.is_empty()),
            file: file.map(Into::into),
            line: line.filter(|&line| line > 0),
            ..Self::default()
        }
    }

    /// The frames that debug information gives for one address, innermost first.
    pub fn from_dwarf(mut found: addr2line::FrameIter<impl gimli::Reader>) -> Vec<Self> {
        let frame = |frame: addr2line::Frame<_>| {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let (file, line) =
                frame.location.as_ref().map_or((None, None), |it| (it.file, it.line));
            Self::native(name.as_deref(), file, line)
        };
        std::iter::from_fn(|| found.next().ok()?).map(frame).collect()
    }

    pub fn python(function: &str, file: &str, line: Option<u32>) -> Self {
        Self { function: Some(function.into()), ..Self::native(None, Some(file), line) }
    }

    pub fn is_users(&self) -> bool {
        let in_library = |path: &str| LIBRARY_DIRECTORIES.iter().any(|it| path.contains(it));
        let is_library_module = |module: &str| {
            in_library(module)
                || SYSTEM_DIRECTORIES.iter().any(|it| module.starts_with(it))
                || LIBRARY_NAMES.iter().any(|it| base_name(module).starts_with(it))
        };
        let is_library_file = |file: &str| {
            // pip installs programs such as torchrun and pytest as small scripts in `bin`.
            let is_script = file.rsplit('/').nth(1) == Some("bin") && !file.ends_with(".py");
            // Such a file is the program of `python -c`, or a function that a library has generated.
            let is_generated = file.starts_with("<frozen ")
                || file.starts_with("<eval_with_key>")
                || (file == "<string>" && !self.is_named(|it| it == "<module>"));
            in_library(file) || is_script || is_generated
        };
        let is_library_function = |name: &str| {
            let after_cuda = name.strip_prefix("cuda").unwrap_or_default();
            name == "_start"
                || LIBRARY_FUNCTIONS.iter().any(|it| name.starts_with(it))
                || (after_cuda.starts_with(char::is_uppercase) && self.line.is_none())
        };
        *self != Self::default()
            && !self.module.as_deref().is_some_and(is_library_module)
            && !self.file.as_deref().is_some_and(is_library_file)
            && !self.function.as_deref().is_some_and(is_library_function)
    }

    /// The frame that best says where a stack is: the user's innermost one that has a line, or else
    /// the user's innermost one, or else the innermost one that has a line or a name.
    pub fn main(frames: &[Self]) -> Option<&Self> {
        Self::main_position(frames).map(|position| &frames[position])
    }

    pub(super) fn main_position(frames: &[Self]) -> Option<usize> {
        let first = |is_wanted: fn(&Self) -> bool| frames.iter().position(is_wanted);
        first(|it| it.is_users() && it.line.is_some())
            .or_else(|| first(|it| it.is_users() && it.function.is_some()))
            .or_else(|| first(|it| it.line.is_some() && it.module.is_none()))
            .or_else(|| first(|it| it.is_named(|name| !STARTUP_FUNCTIONS.contains(&name))))
            .or_else(|| first(|_| true))
    }

    /// Two stacks are at the same place if this is equal for them.
    pub(super) fn place(frames: &[Self]) -> Option<Place> {
        Self::main(frames).map(|it| (it.function.clone(), it.file.clone(), it.line))
    }

    /// Whether the name of its executable or library starts with this.
    pub(super) fn is_in(&self, library: &str) -> bool {
        self.module.as_deref().is_some_and(|module| base_name(module).starts_with(library))
    }

    pub(super) fn is_named(&self, is_match: impl Fn(&str) -> bool) -> bool {
        self.function.as_deref().is_some_and(is_match)
    }
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_users_code_from_libraries() {
        for (function, file, module, is_users) in [
            ("forward", "/home/a/model.py", "", true),
            ("<module>", "<string>", "", true),
            ("main", "/home/a/bin/train.py", "", true),
            ("main", "", "/home/a/app", true),
            ("main", "/home/a/k.cu", "/dev/cudabox/build/k", true),
            ("cudaCheck", "/home/a/app.cu", "/home/a/app", true),
            ("solve", "", "/home/a/libcuts.so", true),
            ("embedding", "/v/lib/python3.12/site-packages/torch/nn/functional.py", "", false),
            ("wait", "/usr/lib/python3.12/threading.py", "", false),
            ("<module>", "/v/bin/torchrun", "", false),
            ("launcher", "<string>", "", false),
            ("_run_code", "<frozen runpy>", "", false),
            ("call", "/tmp/torchinductor_a/xy/cxy.py", "", false),
            ("cudaMemcpy", "", "/home/a/app", false),
            ("push_back", "/usr/include/c++/13/bits/stl_vector.h", "/home/a/app", false),
            ("raise", "./signal/raise.c", "/nix/store/x-glibc/lib/libc.so.6", false),
            ("", "", "/usr/local/nvidia/lib64/libcuda.so.580.1", false),
            ("", "", "", false),
        ] {
            let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            let frame = Frame {
                function: some(function),
                file: some(file),
                line: some(file).map(|_| 1),
                module: some(module),
                ..Frame::default()
            };
            assert_eq!(frame.is_users(), is_users, "{frame:?}");
        }
    }
}
