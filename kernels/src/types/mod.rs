//! The plain types that an entry point and its devices share. Nothing here imports either.

pub(crate) mod points;
