//! Space-filling curves, and the patches that are cut from them.

use std::ops::Range;

use candle_core::Tensor;

use super::view::View;

/// A way through all cells of a cube that keeps near cells mostly near each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Curve {
    /// Morton order, with x in the highest bit of each three.
    Z,
    /// The same with x and y exchanged.
    ZTransposed,
    /// Hilbert's curve, by Skilling's method. Unlike Morton order, it changes with the size of the cube.
    Hilbert,
    /// The same with x and y exchanged.
    HilbertTransposed,
}

impl Curve {
    /// In the order in which the blocks of a point transformer take them.
    pub const ALL: [Self; 4] = [Self::Z, Self::ZTransposed, Self::Hilbert, Self::HilbertTransposed];

    /// The most bits per axis, so that a position fits an `i64`.
    pub const MAX_DEPTH: u32 = 21;

    pub(crate) fn is_transposed(self) -> bool {
        matches!(self, Self::ZTransposed | Self::HilbertTransposed)
    }

    pub(crate) fn is_hilbert(self) -> bool {
        matches!(self, Self::Hilbert | Self::HilbertTransposed)
    }
}

/// The rows of a map by batch index, and within each batch item along a [`Curve`].
#[derive(Clone, Debug)]
pub struct CurveOrder {
    /// `i32 [rows, 4]`, divided by the tensor stride.
    pub(crate) cells: Tensor,
    pub(crate) positions: Tensor,
    /// A permutation, which the kernels rely on.
    pub(crate) order: Tensor,
    /// The rows of each batch item that has any.
    pub(crate) counts: Vec<usize>,
}

/// Places in a [`CurveOrder`] that attend together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Patch {
    /// Those that get their result here. Each place is in one patch's queries.
    pub queries: Range<usize>,
    /// Those that they attend to: the queries, and in an item's last patch as many before them as fill it up.
    pub keys: Range<usize>,
}

/// A [`CurveOrder`], cut into [`Patch`]es that never span two batch items.
#[derive(Clone, Debug)]
pub struct Patches {
    pub(crate) along: CurveOrder,
    pub(crate) list: Vec<Patch>,
}

/// The checked and contiguous operands of attention.
pub(crate) struct Heads<'a> {
    pub(crate) patches: &'a Patches,
    /// `[rows, 3 * count * width]`.
    pub(crate) qkv: View<'a>,
    pub(crate) count: usize,
    pub(crate) width: usize,
    /// `[3 * (2 * reach + 1), count]`, in the wide type.
    pub(crate) table: Option<View<'a>>,
    pub(crate) reach: usize,
}

/// What the backward pass of attention needs of the forward pass.
#[derive(Clone)]
pub struct Attended {
    /// `[rows, heads * width]`.
    pub output: Tensor,
    /// Per head and place, the logarithm of the softmax's divisor, in units of the device's choice.
    pub divisors: Tensor,
}

/// PointROPE: pair `j` of each axis of a head turns by `coordinate / base^(j / pairs)`.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// The heads of a row.
    pub heads: usize,
    /// How many of them turn, from the first on.
    pub turned: usize,
    /// The base of the wavelengths.
    pub base: f64,
}
