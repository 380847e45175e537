//! A table that finds families without keeping them alive.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use hashbrown::{Equivalent, HashMap};

/// Its size follows the values that are alive, however many have come and gone.
pub(crate) struct WeakMap<K, V>(HashMap<K, Weak<V>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub(crate) fn get(&self, key: &(impl Hash + Equivalent<K> + ?Sized)) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    /// The live value of `key`, which is `value` unless there is one already.
    pub(crate) fn get_or_insert(&mut self, key: K, value: &Arc<V>) -> Arc<V> {
        self.get(&key).unwrap_or_else(|| {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, value| value.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            self.0.insert(key, Arc::downgrade(value));
            value.clone()
        })
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = Arc<V>> {
        self.0.values().filter_map(Weak::upgrade)
    }
}
