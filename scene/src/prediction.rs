//! The class of every point of a cloud.

use std::sync::Arc;

use candle_core::Tensor;

use crate::labels::{NO_CLASS, written_codes};
use crate::{Config, Field, Result};

/// What a [`Segmenter`](crate::Segmenter) made of a cloud, in the order of its points.
#[derive(Clone, Debug)]
pub struct Prediction {
    pub(crate) config: Arc<Config>,
    pub(crate) classes: Vec<u8>,
    pub(crate) confidence: Vec<f32>,
    pub(crate) outputs: Vec<(String, Tensor)>,
}

impl Prediction {
    /// The index into [`Config::classes`] for each point, or `None` for a point whose position is not finite.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = Option<usize>> + '_ {
        self.classes.iter().map(|&class| (class != NO_CLASS).then_some(class.into()))
    }

    /// The first code of each point's class. A point without a class gets the smallest code that no class has.
    pub fn codes(&self) -> impl ExactSizeIterator<Item = u16> + '_ {
        let codes = written_codes(&self.config);
        self.classes.iter().map(move |&class| codes[usize::from(class)])
    }

    /// The probability that the network gave each point's class, and 0 for a point without one.
    pub fn confidence(&self) -> &[f32] {
        &self.confidence
    }

    /// One of the outputs that the segmenter was asked to [keep](crate::Segmenter::keep_outputs): `f32 [points, channels]`
    /// on the CPU, averaged over the views, and NaN for a point without a class.
    pub fn output(&self, name: &str) -> Result<&Tensor> {
        crate::network::named(&self.outputs, "kept output", name)
    }

    /// The codes as a field.
    pub fn to_field(&self, name: &str) -> Field {
        Field::new(name, self.codes().map(u32::from))
    }
}
