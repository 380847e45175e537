//! Sampling dense grids at float coordinates.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::lists::{RowLists, SumOptions};
use candle_minkowski_kernels::points::{values, voxels};
use candle_minkowski_kernels::{check, rows};

use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

const OP: &str = "trilinear_devoxelize";

/// Samples `[batch, channels, R, R, R]` features, indexed `[b, c, x, y, z]`, into `[batch, channels, points]`.
///
/// `coordinates` is `[batch, 3, points]`, in index units from 0 to `R - 1`. The features have a gradient.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_sparse_tensor::points::trilinear_devoxelize;
/// let grid = Tensor::arange(0f32, 8., &Device::Cpu)?.reshape((1, 1, 2, 2, 2))?;
/// let coordinates = Tensor::new(&[[[0.5f32], [0.], [1.]]], &Device::Cpu)?;
/// assert_eq!(trilinear_devoxelize(&grid, &coordinates)?.to_vec3::<f32>()?, [[[3.]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn trilinear_devoxelize(features: &Tensor, coordinates: &Tensor) -> Result<Tensor> {
    let (items, side) = match *features.dims() {
        [items, _, x, y, z] if x == y && y == z => (items, x),
        ref dims => bail!("{OP}: the shape of the features must be [batch, channels, R, R, R], not {dims:?}"),
    };
    check::float(OP, "the features", features)?;
    check::device(OP, "the coordinates", coordinates, features.device())?;
    values::constant(OP, "the coordinates", coordinates)?;
    let corners = voxels::corners(OP, coordinates, side)?;
    let samples = coordinates.dim(2)?;
    check::shape(OP, "the coordinates", coordinates, &[items, 3, samples])?;
    let places = side * side * side;
    let lists = RowLists::from_table(&corners.rows.reshape((items * samples, 8))?, items * places)?
        .with_weights(&corners.weights.flatten_all()?)?;
    apply(Devoxelize { lists, samples, places }, &[features])
}

struct Devoxelize {
    /// The corners of each sample.
    lists: RowLists,
    samples: usize,
    places: usize,
}

impl Op for Devoxelize {
    const NAME: &'static str = OP;
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((sum_per_channel(&self.lists, &inputs[0].packed()?.to_tensor()?.flatten_from(2)?, self.samples)?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(sum_per_channel(&self.lists.transposed()?, &output.gradient.to_tensor()?, self.places)?)])
    }
}

/// [`RowLists::sum`] from `[items, channels, sources]` to `[items, channels, targets]`.
fn sum_per_channel(lists: &RowLists, x: &Tensor, targets: usize) -> Result<Tensor> {
    let (items, channels, sources) = x.dims3()?;
    let by_row = rows::packed(&x.transpose(1, 2)?)?.reshape((items * sources, channels))?;
    rows::copy(&lists.sum(&by_row, SumOptions::default())?.reshape((items, targets, channels))?.transpose(1, 2)?)
}

/// The grid points that [`trilinear_devoxelize`] reads. Corner `4x + 2y + z` is the upper one on the axes that are 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrilinearCorners {
    /// `i32 [batch, 8, points]`: the place `(x * R + y) * R + z` in the grid.
    pub indices: Tensor,
    /// `[batch, 8, points]`, in the type of the coordinates.
    pub weights: Tensor,
}

/// The corners of `[batch, 3, points]` coordinates in grids of side `resolution`: Open3D's results for `is_training`.
pub fn trilinear_corners(coordinates: &Tensor, resolution: usize) -> Result<TrilinearCorners> {
    values::constant(OP, "the coordinates", coordinates)?;
    let corners = voxels::corners(OP, coordinates, resolution)?;
    let by_corner = |tensor: Tensor| rows::packed(&tensor.transpose(1, 2)?);
    Ok(TrilinearCorners { indices: by_corner(corners.places)?, weights: by_corner(corners.weights)? })
}
