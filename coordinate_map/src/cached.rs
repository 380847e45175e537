//! A value that is computed on first use.

use std::sync::OnceLock;

use candle_core::Result;

/// Holds no lock while computing: the computation runs on rayon, whose waiting thread may pick up another task that
/// wants the same value. Two racing threads both compute it, and get equal results.
pub struct Cached<T>(OnceLock<T>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Cached<T> {
    /// The value, from `compute` if there is none yet.
    pub fn get(&self, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self.0.get() {
            Some(value) => Ok(value),
            None => compute().map(|value| self.0.get_or_init(|| value)),
        }
    }
}
