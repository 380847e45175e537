//! Float positions: which of them are near each other, and which share a voxel.

mod cloud;
mod hash_table;
mod list;
mod sampling;
mod search;
mod voxelize;

pub use candle_minkowski_kernels::points::search::Metric;
pub use cloud::Points;
pub use hash_table::{HashTableConfig, SpatialHashTable};
pub use list::NeighborList;
pub use sampling::{farthest_point_sampling, feature_knn_search};
pub use search::{Distances, Neighbors, SearchConfig, fixed_radius_search, knn_search, radius_search};
pub use voxelize::{VoxelOrder, VoxelizeConfig, Voxels, voxelize};
