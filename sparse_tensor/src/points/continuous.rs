//! Convolutions whose filter is a function of the neighbour's position.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::Points;
use candle_minkowski_kernels::points::conv::{Geometry, Slots};
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, rows};

use super::conv::Convolution;
use super::snapshot::Snapshot;
use super::{ConvOptions, CoordinateMapping, Interpolation, Neighborhood};

/// The full width of a filter: a diameter, not a radius.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Extents {
    /// The same everywhere and on every axis.
    Uniform(f64),
    /// `[P]` or `[1 or P, 1 or 3]`, where `P` counts the outputs, or the inputs of a transposed convolution.
    Tensor(Tensor),
}

impl From<f64> for Extents {
    fn from(extent: f64) -> Self {
        Self::Uniform(extent)
    }
}

impl From<&Tensor> for Extents {
    fn from(extents: &Tensor) -> Self {
        Self::Tensor(extents.clone())
    }
}

/// How a position within the extents picks the slots of a filter.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilterSampling {
    coordinate_mapping: CoordinateMapping,
    interpolation: Interpolation,
    align_corners: bool,
    offset: [f64; 3],
}

impl FilterSampling {
    /// Sets the mapping from the ball to the cube; radial by default.
    pub fn coordinate_mapping(self, coordinate_mapping: CoordinateMapping) -> Self {
        Self { coordinate_mapping, ..self }
    }

    /// Sets the interpolation between slots; linear by default.
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { interpolation, ..self }
    }

    /// Sets whether the centres of the outer slots lie on the faces of the cube, rather than their outer edges. Off by
    /// default.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// Shifts every position by this many slots, in x, y, z order. It has no effect with `align_corners`.
    pub fn offset(self, offset: [f64; 3]) -> Self {
        Self { offset, ..self }
    }
}

/// Where the inputs and outputs of a continuous convolution are, and how its filter lies over them.
#[derive(Clone, Debug)]
pub struct Placement {
    inputs: Points,
    outputs: Points,
    extents: KeptExtents,
    sampling: FilterSampling,
}

#[derive(Clone, Debug)]
enum KeptExtents {
    Uniform(f64),
    Tensor(Snapshot),
}

impl Placement {
    /// A filter of the width `extents`, which are copied, sampled in the default way.
    pub fn new(inputs: &Points, outputs: &Points, extents: impl Into<Extents>) -> Self {
        let extents = match extents.into() {
            Extents::Uniform(extent) => KeptExtents::Uniform(extent),
            Extents::Tensor(extents) => KeptExtents::Tensor(Snapshot::of(&extents)),
        };
        Self { inputs: inputs.clone(), outputs: outputs.clone(), extents, sampling: FilterSampling::default() }
    }

    /// Sets how the filter is sampled.
    pub fn sampling(self, sampling: FilterSampling) -> Self {
        Self { sampling, ..self }
    }

    fn convolve(&self, op: Convolution, features: &Tensor, filters: &Tensor) -> Result<Tensor> {
        let (name, list) = (op.name, op.neighborhood.list());
        let &[z, y, x, _, _] = filters.dims() else {
            bail!("{name}: the shape of the filters must be [z, y, x, in, out], not {:?}", filters.dims())
        };
        check::shape(name, "the input positions", self.inputs.positions(), &[list.num_points(), 3])?;
        check::shape(name, "the output positions", self.outputs.positions(), &[list.num_rows(), 3])?;
        check::dtype(name, "the output positions", self.outputs.positions(), self.inputs.dtype())?;
        let FilterSampling { coordinate_mapping: mapping, interpolation, align_corners, offset } = self.sampling;
        if !offset.iter().all(|&shift| (shift as f32).is_finite()) {
            bail!("{name}: the offset must be finite, not {offset:?}")
        }

        let size = [x, y, z];
        let half_span = size.map(|len| (len as f64 - 1.0) / 2.0);
        let (scale, shift) = match align_corners {
            true => (half_span, half_span),
            false => (size.map(|len| len as f64 / 2.0), [0, 1, 2].map(|axis| half_span[axis] + offset[axis])),
        };
        let ends = if op.transposed { [&self.inputs, &self.outputs] } else { [&self.outputs, &self.inputs] };
        let [centres, neighbours] = ends.map(|points| points.checked_positions().clone());
        let extents = self.checked_extents(name, features)?;
        let geometry = Geometry { centres, neighbours, extents, size, scale, shift, mapping, interpolation };
        op.run(features, filters, Slots::Spatial(geometry))
    }

    /// The extents as a matrix in the type that `features` are computed in.
    fn checked_extents(&self, op: &str, features: &Tensor) -> Result<Tensor> {
        let given = match &self.extents {
            KeptExtents::Uniform(extent) => Tensor::new(&[[*extent]], features.device())?,
            KeptExtents::Tensor(extents) => extents.get(op, "the extents")?.clone(),
        };
        let given = if given.rank() == 1 { given.unsqueeze(1)? } else { given };
        check::float(op, "the extents", &given)?;
        let extents = rows::cast(&given, check::wide(features.dtype()))?;
        values::positive(op, "the extents", &extents)?;
        Ok(extents)
    }
}

/// `out[i]` is the sum over the neighbours `j` of output `i` of `features[j] @ filter(inputs[j] - outputs[i])`.
///
/// `filters` is `[z, y, x, in, out]`, and is interpolated as `placement` says. Features and filters have gradients.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// # use candle_minkowski_sparse_tensor::points::*;
/// let device = &Device::Cpu;
/// let points = Points::new(&Tensor::new(&[[0f32, 0., 0.], [0.5, 0., 0.]], device)?)?;
/// let neighbors = fixed_radius_search(&points, &points, 1.0, &SearchConfig::default())?;
///
/// // A filter that rises along x from -1 to 1, over a ball of diameter 2.
/// let filters = Tensor::new(&[-1f32, 1.], device)?.reshape((1, 1, 2, 1, 1))?;
/// let placement = Placement::new(&points, &points, 2.0).sampling(FilterSampling::default().align_corners(true));
/// let features = Tensor::new(&[[10f32], [20.]], device)?;
/// let out = continuous_conv(&features, &filters, &Neighborhood::new(&neighbors.list), &placement, &ConvOptions::default())?;
/// assert_eq!(out.to_vec2::<f32>()?, [[10.], [-5.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn continuous_conv(
    features: &Tensor,
    filters: &Tensor,
    neighborhood: &Neighborhood,
    placement: &Placement,
    options: &ConvOptions,
) -> Result<Tensor> {
    let op = Convolution { name: "continuous_conv", transposed: false, neighborhood, options };
    placement.convolve(op, features, filters)
}

/// The adjoint of [`continuous_conv`]: the filter sits on each input and is read at `outputs[i] - inputs[j]`.
///
/// Extents and normalisation are per input, and the point importance is per output.
pub fn continuous_conv_transpose(
    features: &Tensor,
    filters: &Tensor,
    neighborhood: &Neighborhood,
    placement: &Placement,
    options: &ConvOptions,
) -> Result<Tensor> {
    let op = Convolution { name: "continuous_conv_transpose", transposed: true, neighborhood, options };
    placement.convolve(op, features, filters)
}
