//! Values that are computed on first use.

use std::sync::OnceLock;

use candle_core::Result;
use parking_lot::Mutex;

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

/// A value for each of a few keys. Like [`Cached`], it holds no lock while computing.
pub(crate) struct Memo<K, T>(Mutex<Vec<(K, T)>>);

impl<K, T> Default for Memo<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, T: Clone> Memo<K, T> {
    pub(crate) fn get(&self, key: K, compute: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some((_, value)) = self.0.lock().iter().find(|(known, _)| *known == key) {
            return Ok(value.clone());
        }
        compute().inspect(|value| self.0.lock().push((key, value.clone())))
    }
}
