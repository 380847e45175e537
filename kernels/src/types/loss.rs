//! Losses on the softmax of each row.

use candle_core::Tensor;

use super::view::View;

/// Which loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Terms: the weighted loss, then the weight. One coefficient, for the former.
    CrossEntropy {
        /// The share of the target that is spread over all classes.
        smoothing: f64,
        /// The power of `1 - p` that scales the label's share.
        focus: f64,
    },
    /// Terms, per class: the probability, the probability where the class is the label, and 1 where it is the label.
    /// Coefficients for the first two.
    Overlap,
    /// Terms, per class: the error times its slope, and 1 where the class is the label. Coefficients for the first.
    Lovasz,
}

impl Loss {
    pub(crate) fn terms(self, classes: usize) -> usize {
        1 + match self {
            Self::CrossEntropy { .. } => 2,
            Self::Overlap => 3 * classes,
            Self::Lovasz => 2 * classes,
        }
    }

    pub(crate) fn coefficients(self, classes: usize) -> usize {
        match self {
            Self::CrossEntropy { .. } => 1,
            Self::Overlap => 2 * classes,
            Self::Lovasz => classes,
        }
    }
}

/// Logits with their labels, checked against each other.
#[derive(Clone, Debug)]
pub struct Labelled<'a> {
    pub(crate) logits: View<'a>,
    pub(crate) labels: Tensor,
    pub(crate) ignore: i64,
    pub(crate) class_weights: Option<Tensor>,
    /// `u8 [sets, classes]`: the label `classes + k` stands for any class that row `k` marks.
    pub(crate) sets: Option<Tensor>,
    /// `[classes, rows]`: what [`Loss::Lovasz`] gains per unit of each probability.
    pub(crate) slopes: Option<Tensor>,
}

/// The key of an error that is not ranked. That of any other is this less its bits as `f32`, less 1.
pub(crate) const UNRANKED: u32 = 1f32.to_bits() + 1;
