//! What describes a neighbour search.

use candle_core::Tensor;

/// Finite, contiguous positions, a row per point. Those of a search tree have 3 axes, and no caller can write to them.
pub(crate) struct Batch {
    pub(crate) positions: Tensor,
    /// Where each batch item starts, and where the last one ends.
    pub(crate) items: Vec<u32>,
}

/// How the distance between two points is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// `|dx| + |dy| + |dz|`.
    L1,
    /// `dx² + dy² + dz²`. Distances are returned **squared**, and compared with the squared radius.
    #[default]
    L2,
    /// `max(|dx|, |dy|, |dz|)`.
    Linf,
}

/// Which points a search reports.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// How many, or how far.
    pub reach: Reach<'a>,
    /// The measure of distance.
    pub metric: Metric,
    /// Leaves out the points that lie on the query.
    pub ignore_query_point: bool,
}

/// How far a search looks.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    /// The points in a ball, by ascending index.
    Ball {
        /// One for all queries or one each, in the type of the positions.
        radii: &'a Tensor,
        /// Whether the surface belongs to the ball.
        inclusive: bool,
    },
    /// This many points, by ascending distance and then index.
    Nearest(usize),
}

/// The splits and the index of a search's result, or `None` if it has more entries than a list can.
pub(crate) type Found = Option<(Tensor, Tensor)>;
