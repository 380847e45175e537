//! The arithmetic of candle-minkowski, written once per device. **Internal: any release may change this crate.**
//!
//! Each module at this level is a set of checked entry points. They borrow their operands as [`View`]s, choose the
//! implementation in `cpu/` or `cuda/`, and know of no autograd graph. No result depends on the number of threads or on
//! the order in which a GPU schedules its warps.
#![allow(unsafe_code)]

/// Calls the function of this path in `cpu` or in `cuda`, whichever serves `$device`.
macro_rules! on_device {
    ($device:expr, $($path:ident)::+($($argument:expr),* $(,)?)) => {
        match $device {
            candle_core::Device::Cpu => $crate::cpu::$($path)::+($($argument),*),
            #[cfg(feature = "cuda")]
            candle_core::Device::Cuda(_) => $crate::cuda::$($path)::+($($argument),*),
            other => Err($crate::check::unsupported_device(other)),
        }
    };
}

/// Evaluates `$body` with `$T` standing for the float type `$dtype`.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_types!($dtype, $T => $body, F32: f32, F64: f64, BF16: half::bf16, F16: half::f16)
    };
}

/// Evaluates `$body` with `$T` standing for `$dtype`, which is `f32` or `f64`.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_types!($dtype, $T => $body, F32: f32, F64: f64)
    };
}

/// Evaluates `$body` with `$T` standing for the float or integer type `$dtype`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_types!($dtype, $T => $body, F32: f32, F64: f64, BF16: half::bf16, F16: half::f16,
            U8: u8, I16: i16, U32: u32, I32: i32, I64: i64)
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr, $($variant:ident: $type:ty),+) => {
        match $dtype {
            $(candle_core::DType::$variant => {
                type $T = $type;
                $body
            })+
            other => candle_core::bail!("this op does not take {other:?} tensors"),
        }
    };
}

pub mod attention;
pub mod channelwise;
pub mod check;
pub mod conv;
pub mod coordinates;
pub mod curves;
pub mod dense;
pub mod elementwise;
pub mod layer_norm;
pub mod lists;
#[cfg(feature = "dlpack")]
pub mod loan;
pub mod loss;
pub mod norm;
pub mod optim;
pub mod points;
pub mod rows;
pub mod storage;

/// The time of each CUDA kernel, and the tilings that a convolution can be given.
#[cfg(feature = "cuda")]
pub mod tuning {
    pub use crate::cuda::tiling::{Product, Tile, Tiling};
    pub use crate::cuda::timing::{KernelTime, time_kernels};
}

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod types;

pub use cpu::context::Context;
pub use cpu::spares::Recycling;
pub use cpu::team::OpenMp;
#[cfg(feature = "nccl")]
pub use cuda::nccl::Nccl;
pub use types::view::{Operand, Out, View};

/// The row index that stands for no row.
pub const MISSING: u32 = u32::MAX;

/// The most rows of a map, and the most entries of a set of lists.
pub const MAX_ROWS: usize = MISSING as usize - 1;

/// The most spatial dimensions.
pub const MAX_DIMENSION: usize = 8;
