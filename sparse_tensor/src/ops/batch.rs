//! Joining samples into a batch, and taking it apart.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::batch_indices;
use candle_minkowski_kernels::{check, rows as raw};

use super::partition::partition;
use super::rows;
use crate::features::check_features;
use crate::{Features, SparseTensor};

/// The rows of one batch item, in their order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Which item.
    pub batch_index: usize,
    /// `i32 [rows, dimension]`, without the batch index.
    pub coordinates: Tensor,
    /// `[rows, channels]`, still in the autograd graph.
    pub features: Tensor,
}

/// Stacks `(features, coordinates)` samples, numbering them from 0 in a new first column of the coordinates.
///
/// Coordinates may be `i32`, for [`SparseTensor::new`], or float positions, for
/// [`TensorField::new`](crate::TensorField::new).
pub fn collate(samples: &[(Tensor, Tensor)]) -> Result<(Tensor, Tensor)> {
    if samples.is_empty() {
        bail!("collate: there are no samples")
    }
    let numbered = |(index, (features, coordinates)): (usize, &(Tensor, Tensor))| {
        let (rows, _) = check::matrix("collate", "the coordinates", coordinates)?;
        check_features(&format!("collate: sample {index}"), features, rows)?;
        if !matches!(coordinates.dtype(), DType::I32 | DType::F32 | DType::F64) {
            bail!("collate: coordinates must be i32, f32 or f64, not {}", coordinates.dtype().as_str())
        }
        let batch = Tensor::new(index as i64, coordinates.device())?.broadcast_as((rows, 1))?;
        raw::concat_columns(&[&raw::cast(&batch, coordinates.dtype())?, coordinates])
    };
    let coordinates = samples.iter().enumerate().map(numbered).collect::<Result<Vec<_>>>()?;
    let features: Vec<_> = samples.iter().map(|(features, _)| features).collect();
    Ok((rows::concat_rows(&features)?, raw::concat_rows(&coordinates.iter().collect::<Vec<_>>())?))
}

impl SparseTensor {
    /// The batch items that are present, in ascending order.
    pub fn split(&self) -> Result<Vec<Sample>> {
        let (map, items) = (self.map()?, self.items()?);
        let coordinates = raw::packed(&map.set().coordinates().narrow(1, 1, self.dimension())?)?;
        let sample = |((features, own), batch_index)| {
            Ok(Sample { batch_index, coordinates: raw::gather(&coordinates, &own)?, features })
        };
        let parts = partition(self.features(), items.members()?.lists())?;
        parts.into_iter().zip(self.manager().batch_indices(self.key())?).map(sample).collect()
    }

    /// One batch item, with no rows if it is absent.
    pub fn sample(&self, batch_index: usize) -> Result<Sample> {
        let map = self.map()?;
        let indices = batch_indices(map.set().coordinates())?;
        let own = raw::positions_of(&indices, |indices| indices.eq(u32::try_from(batch_index).unwrap_or(u32::MAX)))?;
        let coordinates = raw::packed(&raw::gather(map.set().coordinates(), &own)?.narrow(1, 1, self.dimension())?)?;
        Ok(Sample { batch_index, coordinates, features: rows::select(self.features(), &own)? })
    }
}
