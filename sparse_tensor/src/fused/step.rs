//! The steps of a branch, as the layers describe them.

use std::sync::Arc;

use candle_core::Tensor;
use candle_minkowski_coordinate_map::KernelMap;
use candle_minkowski_kernels::attention::Rotation;
use candle_minkowski_kernels::curves::{Cells, Patches};

use crate::Filter;

/// One op of a [branch](super::branch). Each keeps the rows.
#[derive(Clone)]
pub enum Step {
    /// A convolution or a linear layer, of one group.
    Product(KernelMap, Filter),
    /// A norm over each row.
    LayerNorm {
        /// One value per channel.
        weight: Tensor,
        /// Likewise.
        bias: Tensor,
        /// Added to the variance.
        eps: f64,
    },
    /// The exact GELU.
    Gelu,
    /// Rotary positions.
    Rotate(Rotation, Arc<Cells>),
    /// Attention within patches.
    Attend {
        /// Which rows meet.
        patches: Patches,
        /// The number of heads.
        heads: usize,
        /// The bias by relative position.
        table: Option<Tensor>,
    },
    /// Dropout of whole rows.
    DropRows {
        /// The share that is zeroed.
        probability: f64,
        /// Picks them.
        seed: u64,
    },
}
