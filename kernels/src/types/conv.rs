//! The weights of a convolution.

use candle_core::Result;

use super::view::View;

/// How a convolution multiplies. Half precision is chosen by the type of the features instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// In the features' type, summing in `f32` or `f64`.
    #[default]
    Native,
    /// A GPU rounds `f32` operands to 10 bits of mantissa, for its tensor cores. The CPU stays exact.
    Tf32,
    /// For inference on the CPU: 8-bit weights with a scale per output channel, and 8-bit features with a scale per row.
    Int8,
}

/// How a product reads its `[offsets, in, out]` weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Each offset's matrix is transposed.
    pub transposed: bool,
    /// The offsets run from last to first.
    pub mirrored: bool,
}

/// A contiguous matrix per offset.
pub(crate) struct Matrices<'a> {
    pub(crate) values: View<'a>,
    pub(crate) orientation: Orientation,
}

impl Orientation {
    /// The offsets, input channels and output channels of weights that are stored in this shape.
    pub(crate) fn dims(self, (offsets, rows, columns): (usize, usize, usize)) -> (usize, usize, usize) {
        if self.transposed { (offsets, columns, rows) } else { (offsets, rows, columns) }
    }
}

impl Matrices<'_> {
    /// The offsets, input channels and output channels.
    pub(crate) fn dims(&self) -> Result<(usize, usize, usize)> {
        Ok(self.orientation.dims(self.values.dims3()?))
    }
}
