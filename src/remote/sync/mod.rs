//! `--sync`: copies a project to the remote machine, and never loses a file that was made there.
//!
//! 1. The local cudabox lists the project (`project`, `manifest`) and sends the list (`sender`).
//! 2. The remote cudabox (`receiver`) compares the list with the copy (`copy`) and with what it
//!    stored after the last sync (`history`). It replies with the files that it needs.
//! 3. `rsync` puts those files in a staging directory. It never writes in the copy.
//! 4. The remote cudabox moves them into the copy, and reports what it kept.

mod copy;
mod history;
mod manifest;
mod messages;
mod open_files;
mod project;
mod receiver;
mod rsync;
mod sender;

pub use self::project::Project;
pub use self::receiver::serve_sync;
