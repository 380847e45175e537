//! Losses on the softmax of each row.

use candle_core::Tensor;

use super::view::View;

/// Which loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Terms: the weighted negative log-likelihood, then the weight. One coefficient, for the former.
    CrossEntropy,
    /// Terms, per class: the probability, the probability where the class is the label, and 1 where it is the label.
    /// Coefficients for the first two.
    Overlap,
}

impl Loss {
    pub(crate) fn terms(self, classes: usize) -> usize {
        1 + match self {
            Self::CrossEntropy => 2,
            Self::Overlap => 3 * classes,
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
}
