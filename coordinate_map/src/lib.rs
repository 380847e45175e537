//! Coordinate maps, kernel maps and neighbour searches: which rows exist, and which rows meet.
//!
//! Use this through the `candle-minkowski` crate, which re-exports what is meant for users.

mod axes;
mod cached;
mod key;
mod manager;
mod map;
mod profile;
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
pub use manager::{AllReduce, CoordinateMapManager, Insertion, MapConfig};
pub use map::CoordinateMap;
pub use profile::{Profile, ProfileEntry};
pub use window::{AxisExtent, Window};
