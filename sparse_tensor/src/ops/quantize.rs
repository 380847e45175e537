//! Thinning a point cloud to one point per voxel.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet};
use candle_minkowski_kernels::lists::{RowLists, SumOptions};
use candle_minkowski_kernels::{check, rows};

/// The voxels of a cloud, in order of first occurrence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// `i32 [voxels, dimension]`, without a batch index.
    pub coordinates: Tensor,
    /// Each voxel's first point, as `u32`: `features.index_select(&unique, 0)` are the voxels' features.
    pub unique: Tensor,
    /// Each point's voxel, as `u32`.
    pub inverse: Tensor,
}

/// Finds the voxels `floor(point / voxel_size)` of `f32` or `f64 [n, dimension]` points.
///
/// `voxel_size` has one value, or one per axis.
pub fn sparse_quantize(points: &Tensor, voxel_size: &[f64]) -> Result<Quantized> {
    let (count, dimension) = check::matrix("sparse_quantize", "the points", points)?;
    let size = if let [every] = *voxel_size { vec![every; dimension] } else { voxel_size.to_vec() };
    if !size.iter().all(|&size| size > 0.0 && size.is_finite()) {
        bail!("sparse_quantize: the voxel size {voxel_size:?} must be positive and finite")
    }
    let (batch, stride) = (Tensor::zeros((count, 1), points.dtype(), points.device())?, vec![1; dimension]);
    let cells = coordinates::cells("sparse_quantize", &rows::concat_columns(&[&batch, points])?, &size, &stride)?;
    let (set, merged) = CoordinateSet::new("sparse_quantize", &cells, &stride)?;
    let coordinates = rows::packed(&set.coordinates().narrow(1, 1, dimension)?)?;
    Ok(Quantized { coordinates, unique: merged.first, inverse: merged.inverse })
}

impl Quantized {
    /// Each voxel's label as `i64`: that of its points, or `on_conflict` where they disagree.
    pub fn labels(&self, labels: &Tensor, on_conflict: i64) -> Result<Tensor> {
        check::shape("sparse_quantize", "the labels", labels, self.inverse.dims())?;
        if !labels.dtype().is_int() {
            bail!("sparse_quantize: the labels must be integers, not {}", labels.dtype().as_str())
        }
        let labels = rows::cast(labels, DType::I64)?;
        let first = rows::gather(&labels, &self.unique)?;
        if first.elem_count() == 0 {
            return Ok(first);
        }
        let dissent = rows::cast(&labels.ne(&rows::gather(&first, &self.inverse)?)?, DType::F32)?.unsqueeze(1)?;
        let dissenters = RowLists::group(&self.inverse, first.elem_count())?.sum(&dissent, SumOptions::default())?;
        dissenters
            .squeeze(1)?
            .gt(0.0)?
            .where_cond(&Tensor::new(on_conflict, first.device())?.broadcast_as(first.shape())?, &first)
    }
}
