//! The crate's error type.

use std::path::{Path, PathBuf};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why reading, training or labelling stopped. The message is complete in itself and fit to show to a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A problem that concerns one file or folder.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong with it.
        cause: Box<Error>,
    },
    /// Data or settings that are damaged, contradictory or past a limit.
    #[error("{0}")]
    Invalid(String),
    /// A failure of the operating system, such as a missing file or a full disk.
    #[error(transparent)]
    Io(std::io::Error),
    /// A failure in the network or on its device.
    #[error(transparent)]
    Engine(#[from] candle_core::Error),
    /// The loss or a weight stopped being finite. Checkpoints written earlier are untouched.
    #[error("training diverged at step {step}: the loss or a weight is not finite; lower training.learning_rate")]
    Diverged {
        /// The step at which it happened, counted from 1.
        step: usize,
    },
    /// The progress callback asked to stop.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// Wraps another crate's complaint about its input.
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::invalid("the file ends too early: it is cut off or damaged"),
            _ => Self::Io(error),
        }
    }
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Engine(error) => error,
            other => Self::wrap(other),
        }
    }
}

/// Names the file that a result is about, unless it names one already.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error.into() {
            error @ (Error::File { .. } | Error::Interrupted) => error,
            cause => Error::File { path: path.to_owned(), cause: Box::new(cause) },
        })
    }
}

macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::Error::Invalid(format!($($message)+))) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::bail!($($message)+),
        }
    };
}

pub(crate) use {bail, ensure};
