//! The launch configuration for Nsight in VS Code.

pub const EXTENSION: &str = "nvidia.nsight-vscode-edition";

/// Its keys, in the order that people read them.
pub fn configuration(debugger: &str) -> [(&'static str, &str); 6] {
    [
        ("name", "CUDA: debug in a box"),
        ("type", "cuda-gdb"),
        ("request", "launch"),
        // The program that is named as the open file is, less its extension.
        ("program", "${fileDirname}/${fileBasenameNoExtension}"),
        ("cwd", "${workspaceFolder}"),
        ("debuggerPath", debugger),
    ]
}
