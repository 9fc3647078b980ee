//! Writes the files through which an editor starts cudabox.

pub mod shim;
pub mod vscode;
