//! Land that is seen from above: its density, its terrain, and the space in which a network sees it.

mod density;
mod districts;
mod frame;
mod grid;
mod ground;
mod heights;
mod ledges;
mod raster;

pub use self::density::density;
pub use self::districts::{District, Districts};
pub use self::frame::{Frame, TERRAIN_CHANNELS};
pub use self::heights::Surface;

/// Grids start this many metres beside round numbers, on which the points of a file lie. Otherwise the last bit of a
/// change of units would move many of them into another cell.
const PHASE: f64 = 0.005_3;
