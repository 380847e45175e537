//! The `minkowski` command.

fn main() {}
