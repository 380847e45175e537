//! The CUDA kernels, each `.cu` file beside the Rust that launches it. Arguments have been checked and are contiguous.
//!
//! No kernel adds floats atomically, and every launch shape follows from the sizes alone, so results repeat exactly.

/// The PTX that `build.rs` made of `$name.cu`.
macro_rules! module {
    ($name:literal) => {
        $crate::cuda::launch::Module {
            name: concat!("candle-minkowski/", $name),
            ptx: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".ptx")),
        }
    };
}

pub(crate) mod activation;
pub(crate) mod channelwise;
pub(crate) mod conv;
pub(crate) mod coordinates;
pub(crate) mod dense;
pub(crate) mod elementwise;
pub(crate) mod lists;
pub(crate) mod loss;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod points;
pub(crate) mod rows;

pub(crate) mod launch;
pub(crate) mod sort;
