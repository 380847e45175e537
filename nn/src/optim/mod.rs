//! Optimizers that update each parameter in one pass, and whose state can be saved.

mod adamw;
mod gradients;
mod sgd;
mod slots;

pub use adamw::{AdamW, AdamWConfig};
pub use gradients::clip_gradient_norm;
pub use sgd::{Sgd, SgdConfig};
pub use slots::GroupConfig;

fn all_usable(settings: &[f64]) -> bool {
    settings.iter().all(|value| (0.0..f64::INFINITY).contains(value))
}
