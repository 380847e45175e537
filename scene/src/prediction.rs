//! The class of every point of a cloud.

use std::sync::Arc;

use crate::labels::{NO_CLASS, written_codes};
use crate::{Config, Field};

/// What a [`Segmenter`](crate::Segmenter) made of a cloud, in the order of its points.
#[derive(Clone, Debug)]
pub struct Prediction {
    pub(crate) config: Arc<Config>,
    pub(crate) classes: Vec<u8>,
    pub(crate) confidence: Vec<f32>,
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

    /// The codes as a field.
    pub fn to_field(&self, name: &str) -> Field {
        Field::new(name, self.codes().map(u32::from))
    }
}
