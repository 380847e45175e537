//! Layers on float positions, with Open3D-ML's parameter names and shapes.

mod continuous;
mod lattice;
mod learned;
mod pooling;
mod window;

pub use continuous::{ContinuousConv, ContinuousConvConfig};
pub use lattice::{SparseConv, SparseConvConfig, SparseConvTranspose};
pub use pooling::VoxelPooling;
pub use window::WindowFunction;
