//! Coordinate maps, kernel maps and neighbour searches: which rows exist, and which rows meet.
//!
//! Use this through the `candle-minkowski` crate, which re-exports what is meant for users.

mod axes;
mod cached;
mod family;
mod key;
mod manager;
mod map;
mod pairs;
mod weak_map;
mod window;

pub mod derive;
pub mod kernel_map;
pub mod points;
pub mod row_map;

pub use axes::PerAxis;
pub use cached::Cached;
pub use derive::Target;
pub use kernel_map::KernelMap;
pub use key::CoordinateMapKey;
pub use manager::{CoordinateMapManager, Insertion, MapConfig, Pass};
pub use map::CoordinateMap;
pub use window::{AxisExtent, Window};
