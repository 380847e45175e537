//! What the four convolutions on neighbour lists share, and the two whose edges name their slots.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::NeighborList;
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::conv::{Edges, Products, Slots};
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::{View, check, rows};

use super::snapshot::Snapshot;
use super::sum::runs;
use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

/// The inputs that feed each output, and how much each counts. It copies the importances, and a clone shares them.
///
/// The list has a row per output, for the transposed convolutions too.
#[derive(Clone, Debug)]
pub struct Neighborhood {
    list: NeighborList,
    neighbor_importance: Option<Snapshot>,
    point_importance: Option<Snapshot>,
}

impl Neighborhood {
    /// Every edge of `list` counts once.
    pub fn new(list: &NeighborList) -> Self {
        Self { list: list.clone(), neighbor_importance: None, point_importance: None }
    }

    /// A factor per edge. Normalisation divides by their sum instead of their number.
    pub fn neighbor_importance(self, importance: &Tensor) -> Self {
        Self { neighbor_importance: Some(Snapshot::of(importance)), ..self }
    }

    /// A factor per input, or per output in a transposed convolution. Normalisation leaves it out.
    #[doc(alias("inp_importance", "out_importance"))]
    pub fn point_importance(self, importance: &Tensor) -> Self {
        Self { point_importance: Some(Snapshot::of(importance)), ..self }
    }

    /// The list of edges.
    pub fn list(&self) -> &NeighborList {
        &self.list
    }
}

/// The options of every convolution on a neighbour list.
#[derive(Clone, Copy, Debug)]
pub struct ConvOptions {
    normalize: bool,
    max_temp_memory: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { normalize: false, max_temp_memory: 64 << 20 }
    }
}

impl ConvOptions {
    /// Sets whether to divide by the total importance of each output's edges, or each input's in a transposed
    /// convolution, unless that is 0. Off by default.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// Sets the bytes of working memory to stay within, 64 MiB by default. It never changes a bit of the results. One
    /// block of rows is always worked on, however low this is.
    #[doc(alias = "max_temp_mem_MB")]
    pub fn max_temp_memory(self, max_temp_memory: usize) -> Self {
        Self { max_temp_memory, ..self }
    }
}

/// `out[i]` is the sum over the edges `e` of row `i` of `features[j(e)] @ filters[kernel_index[e]]`.
///
/// `filters` is `[..., in, out]`, its leading axes flattened into slots. `kernel_index` is `u8`, `u32`, `i32` or `i64`.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::NeighborList;
/// # use candle_minkowski_sparse_tensor::points::*;
/// let device = &Device::Cpu;
/// let (features, filters) = (Tensor::new(&[[1f32], [2.]], device)?, Tensor::new(&[[[10f32]], [[100.]]], device)?);
/// let neighborhood = Neighborhood::new(&NeighborList::from_rows(&[[0, 1]], 2, device)?);
/// let out = sparse_conv(&features, &filters, &neighborhood, &Tensor::new(&[1u8, 0], device)?, &ConvOptions::default())?;
/// assert_eq!(out.to_vec2::<f32>()?, [[120.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn sparse_conv(
    features: &Tensor,
    filters: &Tensor,
    neighborhood: &Neighborhood,
    kernel_index: &Tensor,
    options: &ConvOptions,
) -> Result<Tensor> {
    let op = Convolution { name: "sparse_conv", transposed: false, neighborhood, options };
    op.run(features, filters, named_slots(op.name, filters, kernel_index)?)
}

/// The adjoint of [`sparse_conv`]: it normalises per input, and its point importance is per output.
pub fn sparse_conv_transpose(
    features: &Tensor,
    filters: &Tensor,
    neighborhood: &Neighborhood,
    kernel_index: &Tensor,
    options: &ConvOptions,
) -> Result<Tensor> {
    let op = Convolution { name: "sparse_conv_transpose", transposed: true, neighborhood, options };
    op.run(features, filters, named_slots(op.name, filters, kernel_index)?)
}

fn named_slots(op: &str, filters: &Tensor, kernel_index: &Tensor) -> Result<Slots> {
    let (slots, ..) = filter_shape(op, filters)?;
    Ok(Slots::Named(values::indices(op, "the kernel index", kernel_index, slots)?, slots))
}

/// The slots, input channels and output channels.
fn filter_shape(op: &str, filters: &Tensor) -> Result<(usize, usize, usize)> {
    match filters.dims() {
        [slots @ .., channels, columns] => Ok((slots.iter().product(), *channels, *columns)),
        dims => bail!("{op}: the shape of the filters must be [..., in, out], not {dims:?}"),
    }
}

/// One call of a convolution.
#[derive(Clone, Copy)]
pub(super) struct Convolution<'a> {
    pub(super) name: &'static str,
    pub(super) transposed: bool,
    pub(super) neighborhood: &'a Neighborhood,
    pub(super) options: &'a ConvOptions,
}

impl Convolution<'_> {
    pub(super) fn run(self, features: &Tensor, filters: &Tensor, slots: Slots) -> Result<Tensor> {
        let (op, list, memory) = (self.name, self.neighborhood.list.clone(), self.options.max_temp_memory);
        let (shape, wide) = (filter_shape(op, filters)?, check::wide(features.dtype()));
        check::float(op, "the features", features)?;
        check::shape(op, "the features", features, &[list.num_points(), shape.1])?;
        if filters.dtype() != features.dtype() && filters.dtype() != wide {
            bail!("{op}: {} features do not go with {} filters", features.dtype().as_str(), filters.dtype().as_str())
        }
        apply(OverEdges { op, edges: self.edges(slots)?, list, shape, memory }, &[features, filters])
    }

    fn edges(self, slots: Slots) -> Result<Edges> {
        let (op, Neighborhood { list, neighbor_importance, point_importance }) = (self.name, self.neighborhood);
        let points = if self.transposed { list.num_rows() } else { list.num_points() };
        let checked = |name, importance: &Option<Snapshot>, len| -> Result<_> {
            let Some(importance) = importance else { return Ok(None) };
            let importance = importance.get(op, name)?;
            check::float(op, name, importance)?;
            check::shape(op, name, importance, &[len])?;
            check::device(op, name, importance, list.device())?;
            Ok(Some(importance.clone()))
        };
        let edge_importance = checked("the neighbour importance", neighbor_importance, list.num_edges())?;
        Ok(Edges {
            lists: list.lists().clone(),
            rows_are_centres: !self.transposed,
            point_importance: checked("the point importance", point_importance, points)?,
            divisors: self.options.normalize.then(|| self.total_importance(edge_importance.as_ref())).transpose()?,
            edge_importance,
            slots,
        })
    }

    /// The sum of the edges' importance per output, or per input if transposed.
    fn total_importance(self, edge_importance: Option<&Tensor>) -> Result<Tensor> {
        let list = &self.neighborhood.list;
        let Some(importance) = edge_importance else {
            return lists::lengths(if self.transposed { list.inverse()? } else { list }.lists());
        };
        let edges = if self.transposed {
            let origins = list.origins()?;
            RowLists::new(list.inverse()?.row_splits(), origins, list.num_edges())?
        } else {
            runs(list.row_splits(), list.num_edges())?
        };
        lists::sum(self.name, &edges, &rows::cast(importance, DType::F64)?.unsqueeze(1)?, false)?.squeeze(1)
    }
}

/// Takes the features and the filters.
struct OverEdges {
    op: &'static str,
    edges: Edges,
    list: NeighborList,
    /// The slots, input channels and output channels.
    shape: (usize, usize, usize),
    memory: usize,
}

impl OverEdges {
    fn filters(&self, inputs: Inputs) -> Result<Tensor> {
        inputs[1].packed()?.reshape(self.shape)?.to_tensor()
    }
}

fn widened(x: &View) -> Result<Tensor> {
    x.cast(check::wide(x.dtype()))?.to_tensor()
}

impl Op for OverEdges {
    const NAME: &'static str = "point convolution";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        let products = Products { filters: Some(&self.filters(inputs)?), partner: None, memory: self.memory };
        let (Some(out), _) = self.edges.apply(self.op, &widened(&inputs[0])?, products)? else {
            bail!("{}: the kernel gave no result", self.op)
        };
        Ok((rows::cast(&out, inputs[0].dtype())?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), output: Output) -> Result<Gradients> {
        let turned_filters = inputs.if_wanted(0, || self.filters(inputs)?.transpose(1, 2))?;
        let features = inputs.if_wanted(1, || inputs[0].to_tensor())?;
        let products = Products { filters: turned_filters.as_ref(), partner: features.as_ref(), memory: self.memory };
        let (of_features, turned) =
            adjoint(&self.edges, &self.list)?.apply(self.op, &widened(output.gradient)?, products)?;
        Ok(vec![of_features, turned.map(|turned| turned.transpose(1, 2)).transpose()?])
    }
}

/// The same edges from their other end.
fn adjoint(edges: &Edges, list: &NeighborList) -> Result<Edges> {
    let edge_importance =
        edges.edge_importance.as_ref().map(|importance| list.invert_attributes(importance)).transpose()?;
    let slots = match &edges.slots {
        Slots::Named(index, count) => Slots::Named(list.invert_attributes(index)?, *count),
        spatial => spatial.clone(),
    };
    let lists = list.inverse()?.lists().clone();
    Ok(Edges { lists, rows_are_centres: !edges.rows_are_centres, edge_importance, slots, ..edges.clone() })
}
