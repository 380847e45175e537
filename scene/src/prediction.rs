//! The class of every point of a cloud.

use std::sync::Arc;

use candle_core::Tensor;

use crate::codes::{HIGH_NOISE, LOW_NOISE};
use crate::labels::NO_CLASS;
use crate::{Config, Field, Result};

/// What a [`Segmenter`](crate::Segmenter) made of a cloud, in the order of its points.
#[derive(Clone, Debug)]
pub struct Prediction {
    pub(crate) config: Arc<Config>,
    pub(crate) classes: Vec<u8>,
    pub(crate) codes: Vec<u16>,
    pub(crate) confidence: Vec<f32>,
    /// In metres above the ground.
    pub(crate) heights: Option<Vec<f32>>,
    pub(crate) warnings: Vec<String>,
    pub(crate) outputs: Vec<(String, Tensor)>,
}

impl Prediction {
    /// The index into [`Config::classes`] for each point, or `None` for a point that was not labelled: its position is not
    /// finite, or it is withheld or noise already.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = Option<usize>> + '_ {
        self.classes.iter().map(|&class| (class != NO_CLASS).then_some(class.into()))
    }

    /// The code of each point: the first of its class, or the one that its height gives it under [`Config::segmenting`].
    ///
    /// Withheld points and noise keep theirs. Other points without a class get the smallest code that no class has.
    pub fn codes(&self) -> impl ExactSizeIterator<Item = u16> + '_ {
        self.codes.iter().copied()
    }

    /// Each code that occurs, ascending, with its name and its number of points.
    pub fn tally(&self) -> Vec<(u16, &str, usize)> {
        let mut counts = vec![(0, 0); 1 << 16];
        for (&code, &class) in self.codes.iter().zip(&self.classes) {
            counts[usize::from(code)] = (counts[usize::from(code)].0 + 1, class);
        }
        let name = |code: u16, class: u8| match self.config.classes.get(usize::from(class)) {
            // The code is one that the user has mapped the class to.
            Some(class) if !class.codes.contains(&code) && ![LOW_NOISE, HIGH_NOISE].contains(&code) => {
                class.name.as_str()
            }
            _ => self.config.name_of(code),
        };
        let present = (0..=u16::MAX).zip(counts).filter(|&(_, (count, _))| count > 0);
        present.map(|(code, (count, class))| (code, name(code, class), count)).collect()
    }

    /// The ways in which the cloud is unlike all that the model was trained on, so that its labels need checking.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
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
