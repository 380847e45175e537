//! The `minkowski` binary, run as a user runs it.

mod commands;
mod datasets;
mod files;
#[cfg(feature = "mpi")]
mod mpi;
mod projects;
#[cfg(unix)]
mod survival;
mod workspace;
