//! Sparse tensors, tensor fields, and every op on them with its backward pass.
//!
//! Use this through the `candle-minkowski` crate, which re-exports what is meant for users.

mod autograd;
mod convolution;
mod features;
mod field;
mod filter;
mod mode;
mod op;
mod ops;
mod profile;
mod replicas;
mod tensor;

#[cfg(feature = "dlpack")]
pub mod foreign;
pub mod fused;
pub mod loss;
pub mod points;

pub use autograd::backward;
pub use candle_minkowski_kernels::Recycling;
pub use candle_minkowski_kernels::conv::Precision;
pub use candle_minkowski_kernels::curves::{Curve, CurveOrder, Patch, Patches};
pub use convolution::Convolution;
pub use features::Features;
pub use field::TensorField;
pub use filter::Filter;
pub use mode::Mode;
pub use ops::batch::{Sample, collate};
pub use ops::broadcast::Broadcast;
pub use ops::dense::{FromDenseConfig, ToDenseConfig};
pub use ops::dense_conv::GridConvolution;
pub use ops::interpolate::MissingCorners;
pub use ops::pairs::pool_pairs;
pub use ops::pool::Pooling;
pub use ops::quantize::{Quantized, sparse_quantize};
pub use profile::{Profile, ProfileEntry, Profiler};
pub use replicas::AllReduce;
pub use tensor::{Reduction, SparseTensor};
