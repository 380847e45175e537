//! What describes a convolution over a neighbour list.

use candle_core::{Result, Tensor};

use crate::types::lists::RowLists;

/// How the ball around a point is laid over the cubic filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinateMapping {
    /// Stretches each ray from the centre until the sphere meets the cube.
    #[default]
    BallToCubeRadial,
    /// Gives every slot an equal share of the ball's volume.
    BallToCubeVolumePreserving,
    /// Leaves positions as they are, which suits a box-shaped neighbourhood.
    Identity,
}

/// How the filter is read between the centres of its slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// Trilinear. Beyond the outer slots their values continue.
    #[default]
    Linear,
    /// Trilinear. Beyond the outer slots the filter fades to zero over one slot.
    LinearBorder,
    /// The nearest slot.
    NearestNeighbor,
}

/// A neighbour list with all that decides what its edges contribute.
///
/// An edge joins a *centre*, on which the filter sits, to a *neighbour*. A convolution has its centres at the outputs
/// and a transposed one at the inputs, so each is the other's adjoint.
#[derive(Clone)]
pub struct Edges {
    /// The sources of each row of the result.
    pub lists: RowLists,
    /// Whether the rows are the centres, or the sources are.
    pub rows_are_centres: bool,
    /// A factor per edge.
    pub edge_importance: Option<Tensor>,
    /// A factor per neighbour.
    pub point_importance: Option<Tensor>,
    /// A divisor per centre. Zero divides by one.
    pub divisors: Option<Tensor>,
    /// The slots of each edge.
    pub slots: Slots,
}

/// Which slots of the filter an edge uses.
#[derive(Clone)]
pub enum Slots {
    /// The one that a `u32` vector names, among this many.
    Named(Tensor, usize),
    /// Those around the neighbour's position relative to the centre.
    Spatial(Geometry),
}

/// A filter in space. Arrays are in x, y, z order, and x varies fastest among the slots.
#[derive(Clone)]
pub struct Geometry {
    /// `[centres, 3]`, `f32` or `f64` whatever the features are.
    pub centres: Tensor,
    /// `[neighbours, 3]`, in the type of the centres.
    pub neighbours: Tensor,
    /// The filter's full width, `[1 or centres, 1 or 3]`.
    pub extents: Tensor,
    /// The slots per axis.
    pub size: [usize; 3],
    /// With `shift`, takes a mapped coordinate, from -1 to 1, to slots.
    pub scale: [f64; 3],
    /// The slot coordinate of the centre.
    pub shift: [f64; 3],
    /// From the ball to the cube.
    pub mapping: CoordinateMapping,
    /// Between slots.
    pub interpolation: Interpolation,
}

/// What to multiply the patches with.
#[derive(Clone, Copy)]
pub struct Products<'a> {
    /// `[slots, channels, columns]`: gives the `[rows, columns]` convolution.
    pub filters: Option<&'a Tensor>,
    /// `[rows, columns]`: gives the `[slots, channels, columns]` sum of its rows' outer products with their patches.
    pub partner: Option<&'a Tensor>,
    /// The bytes of temporary memory to stay within. It changes no result.
    pub memory: usize,
}

impl Slots {
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Named(_, count) => *count,
            Self::Spatial(geometry) => geometry.size.iter().fold(1, |count, &len| len.saturating_mul(count)),
        }
    }
}

impl Geometry {
    /// How far apart the extents of two centres are, and those of two axes.
    pub(crate) fn extent_strides(&self) -> Result<(usize, usize)> {
        let (each, axes) = self.extents.dims2()?;
        Ok((if each == 1 { 0 } else { axes }, usize::from(axes > 1)))
    }
}
