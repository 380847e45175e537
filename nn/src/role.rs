//! What a builder's tensors are for.
//!
//! A `VarBuilder` hides its backend, and a tensor does not say whether something else can change it. So a layer asks
//! for a reserved name, which only our own backends answer.

use candle_core::{Device, Result, Tensor};
use candle_nn::VarBuilder;

/// Any other builder's tensors are live: they are read anew in every pass, and statistics among them move if they are
/// variables.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// They follow another model's variables, and must not be written.
    Twin,
    /// They never change.
    Constant,
    /// They belong to a part that is not trained, whose norms run as in inference.
    Frozen,
}

impl Role {
    fn question(self) -> &'static str {
        match self {
            Self::Twin => "<candle-minkowski: twin?>",
            Self::Constant => "<candle-minkowski: constant?>",
            Self::Frozen => "<candle-minkowski: frozen?>",
        }
    }

    pub(crate) fn is_that_of(self, vb: &VarBuilder) -> bool {
        vb.get_unchecked(self.question()).is_ok()
    }

    /// The prefix of the layer that asks, if `name` is the question.
    pub(crate) fn asker(self, name: &str) -> Option<&str> {
        name.strip_suffix(self.question())
    }

    /// What a backend of this role returns for `name`, if that is the question.
    pub(crate) fn answer(self, name: &str) -> Option<Result<Tensor>> {
        self.asker(name).map(|_| Tensor::new(1u8, &Device::Cpu))
    }
}
