//! Constants as they were when they were given.

use std::sync::Arc;

use candle_core::{Error, Result, Tensor, bail};
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::rows;

/// A copy of a tensor, taken by a setter that cannot fail. What went wrong is reported by the op that reads it.
#[derive(Clone, Debug)]
pub(super) struct Snapshot(std::result::Result<Tensor, Arc<Error>>);

impl Snapshot {
    pub(super) fn of(tensor: &Tensor) -> Self {
        // A copy would leave the graph, and so hide that a gradient is expected.
        Self(if tensor.track_op() { Ok(tensor.clone()) } else { rows::copy(tensor).map_err(Arc::new) })
    }

    pub(super) fn get(&self, op: &str, name: &str) -> Result<&Tensor> {
        match &self.0 {
            Ok(tensor) => values::constant(op, name, tensor).map(|()| tensor),
            Err(error) => bail!("{op}: {name} could not be copied: {error}"),
        }
    }
}
