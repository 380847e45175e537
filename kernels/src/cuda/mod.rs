//! The CUDA kernels, each `.cu` file beside the Rust that launches it. Arguments have been checked and are contiguous.
//!
//! No kernel adds floats atomically, and every launch shape follows from the sizes alone, so results repeat exactly.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod channelwise;
pub(crate) mod conv;
pub(crate) mod coordinates;
pub(crate) mod curves;
pub(crate) mod dense;
pub(crate) mod elementwise;
pub(crate) mod layer_norm;
pub(crate) mod lists;
pub(crate) mod loss;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod pack;
pub(crate) mod plan;
pub(crate) mod points;
pub(crate) mod rows;

mod launch;
pub(crate) mod memory;
#[cfg(feature = "nccl")]
pub(crate) mod nccl;
pub(crate) mod sort;
pub(crate) mod tiling;
pub(crate) mod timing;

/// A module for each `.cu` file, with a function that queues each of its kernels. `build/bindings.rs` writes them.
///
/// # Safety
/// Every tensor must hold all that the kernel addresses with that grid.
#[allow(clippy::too_many_arguments, clippy::needless_lifetimes, clippy::undocumented_unsafe_blocks)]
mod ptx {
    use candle_core::{DType, Result};

    use super::launch::{Argument, Buffer, Launch, Module};
    use crate::check::wide;

    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}
