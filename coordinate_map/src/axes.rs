//! Numbers that apply per spatial axis.

use candle_core::{Result, bail};
use smallvec::SmallVec;

/// One value per spatial axis.
pub(crate) type Axes<T> = SmallVec<[T; 4]>;

/// The largest stride, tensor stride, dilation or padding.
const MAX_STEP: usize = 1 << 30;

/// One number for every axis (`2`), or one for each (`[2, 2, 1]`).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis(Values);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Values {
    Every(usize),
    Each(Axes<usize>),
}

impl PerAxis {
    /// The number for each of `dimension` axes, or an error that calls them `name`.
    #[doc(hidden)]
    pub fn resolve(&self, name: &str, dimension: usize, least: usize) -> Result<Vec<usize>> {
        let values = match &self.0 {
            Values::Every(value) => vec![*value; dimension],
            Values::Each(values) if values.len() == dimension => values.to_vec(),
            Values::Each(values) => bail!("the {name} {values:?} does not have {dimension} axes"),
        };
        if values.iter().any(|value| !(least..=MAX_STEP).contains(value)) {
            bail!("the {name} {values:?} must be from {least} to {MAX_STEP} on every axis")
        }
        Ok(values)
    }
}

impl From<usize> for PerAxis {
    fn from(value: usize) -> Self {
        Self(Values::Every(value))
    }
}

impl From<&[usize]> for PerAxis {
    fn from(values: &[usize]) -> Self {
        Self(Values::Each(values.into()))
    }
}

impl<const D: usize> From<[usize; D]> for PerAxis {
    fn from(values: [usize; D]) -> Self {
        values[..].into()
    }
}

impl From<Vec<usize>> for PerAxis {
    fn from(values: Vec<usize>) -> Self {
        values[..].into()
    }
}

/// A tensor stride as the kernels take it. [`PerAxis::resolve`] has kept it within `i32`.
pub(crate) fn signed(stride: &[usize]) -> Axes<i32> {
    stride.iter().map(|&step| step as i32).collect()
}

/// Whether every multiple of `coarse` is one of `fine`.
pub(crate) fn divides(fine: &[usize], coarse: &[usize]) -> bool {
    fine.iter().zip(coarse).all(|(&fine, &coarse)| coarse.is_multiple_of(fine))
}
