//! Processes that train together.

use candle_minkowski::AllReduce;

/// Processes that each take their own crops and add up their gradients and batch statistics.
///
/// The feature `mpi` has an implementation. Every member must be given the same config and data, and see the same run
/// folder. Only rank 0 writes to it.
pub trait Group: AllReduce {
    /// This member's number, from 0.
    fn rank(&self) -> usize;
    /// The number of members.
    fn size(&self) -> usize;
}
