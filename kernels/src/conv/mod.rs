//! Gather and multiply: every convolution, linear layer, and their gradients.

mod plan;
mod weights;

pub use self::plan::ConvPlan;
pub use self::weights::{Constant, Kernel, Weights};
pub use crate::types::conv::{Orientation, Precision};

/// The name of the instruction set that `f32` convolutions use on this CPU.
pub fn cpu_instruction_set() -> &'static str {
    crate::cpu::conv::instruction_set()
}
