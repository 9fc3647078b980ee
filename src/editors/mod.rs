//! Writes the files through which an editor starts cudabox, and answers its first commands.

pub mod jsonc;
pub mod mi_front;
pub mod shim;
pub mod vscode;
