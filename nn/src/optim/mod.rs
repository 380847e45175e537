//! Optimizers that update each parameter in one pass, and whose state can be saved.

mod adamw;
mod sgd;
mod slots;

pub use adamw::{AdamW, AdamWConfig};
pub use sgd::{Sgd, SgdConfig};

fn all_usable(settings: &[f64]) -> bool {
    settings.iter().all(|value| (0.0..f64::INFINITY).contains(value))
}
