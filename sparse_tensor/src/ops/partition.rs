//! Cutting a matrix into parts, with a backward pass that costs what the matrix does.
//!
//! candle has no op with several outputs, and a gather per part would give each a gradient as large as the whole. So
//! the parts hang on one empty node: each leaves its gradient there, and that node then joins them.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::rows;
use parking_lot::Mutex;

use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

/// The rows of `x` that each list names, with their numbers. Every row must be in exactly one list.
pub(crate) fn partition(x: &Tensor, lists: &RowLists) -> Result<Vec<(Tensor, Tensor)>> {
    let splits = lists.splits().to_vec1::<u32>()?;
    let lengths: Vec<_> = splits.windows(2).map(|ends| (ends[1] - ends[0]) as usize).collect();
    let arrived = Arc::<Arrived>::default();
    let hub = apply(Hub { order: lists.index().clone(), lengths: lengths.clone(), arrived: arrived.clone() }, &[x])?;
    let part = |number: usize| {
        let rows = lists.index().narrow(0, splits[number] as usize, lengths[number])?;
        Ok((apply(Part { number, rows: rows.clone(), arrived: arrived.clone() }, &[&hub, &x.detach()])?, rows))
    };
    (0..lengths.len()).map(part).collect()
}

/// The gradients of the parts, by the thread whose backward pass they belong to.
type Arrived = Mutex<HashMap<ThreadId, HashMap<usize, Tensor>>>;

struct Hub {
    order: Tensor,
    lengths: Vec<usize>,
    arrived: Arc<Arrived>,
}

impl Op for Hub {
    const NAME: &'static str = "split";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((Tensor::zeros(0, inputs[0].dtype(), inputs[0].device())?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), _: Output) -> Result<Gradients> {
        let (x, mut arrived) = (&inputs[0], self.arrived.lock().remove(&thread::current().id()).unwrap_or_default());
        let of_part = |(number, &len): (usize, &usize)| {
            arrived.remove(&number).map_or_else(|| Tensor::zeros((len, x.dim(1)?), x.dtype(), x.device()), Ok)
        };
        let joined = rows::concat_rows(&self.lengths.iter().enumerate().map(of_part).collect::<Result<Vec<_>>>()?)?;
        let places = RowLists::group(&self.order, x.dim(0)?)?;
        Ok(vec![Some(rows::gather(&joined, places.index())?)])
    }
}

/// Takes the hub, and the matrix outside the graph.
struct Part {
    number: usize,
    rows: Tensor,
    arrived: Arc<Arrived>,
}

impl Op for Part {
    const NAME: &'static str = "split";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((rows::gather(&inputs[1], &self.rows)?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), output: Output) -> Result<Gradients> {
        let gradient = output.gradient.to_tensor()?;
        self.arrived.lock().entry(thread::current().id()).or_default().insert(self.number, gradient);
        Ok(vec![Some(inputs[0].to_tensor()?), None])
    }
}
