//! Sparse tensors, tensor fields, and every op on them as a candle custom op with its backward pass.
//!
//! Use this through the `candle-minkowski` crate, which re-exports what is meant for users.

mod autograd;
mod features;
mod field;
mod filter;
mod ops;
mod tensor;

pub mod fused;
pub mod loss;
pub mod points;

pub use features::Features;
pub use field::TensorField;
pub use filter::{Filter, Precision};
pub use ops::batch::{Sample, collate};
pub use ops::broadcast::Broadcast;
pub use ops::dense::{FromDenseConfig, ToDenseConfig};
pub use ops::interpolate::MissingCorners;
pub use ops::pool::Pooling;
pub use ops::quantize::{Quantized, sparse_quantize};
pub use tensor::{Reduction, SparseTensor};
