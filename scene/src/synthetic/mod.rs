//! Labelled scenes that need no data.

mod flight;
mod footprint;
mod land;
mod relief;
mod town;

pub use self::flight::landscape;
pub(crate) use self::flight::outlier;
pub(crate) use self::relief::{Relief, any_size};
pub use self::town::{config, town};
