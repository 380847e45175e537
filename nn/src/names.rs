//! The names of variables, for an optimizer's messages.
//!
//! candle's `Optimizer::new` gets bare variables, and a variable has nowhere to keep its name. So whoever names one
//! enters it here, for as long as they hold it. No arithmetic depends on this table.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use candle_core::{Tensor, TensorId};
use parking_lot::Mutex;

static NAMES: LazyLock<Mutex<HashMap<TensorId, Weak<Name>>>> = LazyLock::new(Mutex::default);

/// The name of a variable, which is known until this is dropped.
#[derive(Debug)]
pub(crate) struct Name {
    variable: TensorId,
    pub(crate) text: String,
}

impl Name {
    /// Names `variable`, unless it has a name.
    pub(crate) fn give(variable: &Tensor, text: &str) -> Arc<Self> {
        let mut names = NAMES.lock();
        names.get(&variable.id()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let name = Arc::new(Self { variable: variable.id(), text: text.into() });
            names.insert(variable.id(), Arc::downgrade(&name));
            name
        })
    }

    pub(crate) fn of(variable: &Tensor) -> Option<Arc<Self>> {
        NAMES.lock().get(&variable.id())?.upgrade()
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let mut names = NAMES.lock();
        if names.get(&self.variable).is_some_and(|name| name.strong_count() == 0) {
            names.remove(&self.variable);
        }
    }
}

/// Whether this names something that a batch norm tracks, as opposed to something that is learned.
pub(crate) fn is_statistic(name: &str) -> bool {
    matches!(name.rsplit('.').next(), Some("running_mean" | "running_var" | "num_batches_tracked"))
}

/// The first few names, for a message.
pub(crate) fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown = names.by_ref().take(8).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
