//! What a run tells its callback.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Source, Transfer};
use crate::{Confusion, Error, PointCloud};

/// Something that happened in a run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A source of training or validation data has been read and checked.
    #[non_exhaustive]
    Loaded {
        /// Which one.
        source: &'a Source<'a>,
        /// Its points.
        cloud: &'a PointCloud,
    },
    /// A variant of a cloud or a landscape has been made. This comes so that a `Break` need not wait for all of them.
    Preparing,
    /// The run begins from another model.
    FineTuning(&'a Transfer),
    /// Everything is checked, and the steps begin.
    #[non_exhaustive]
    Started {
        /// The steps that are already done: 0, unless a checkpoint was resumed.
        done: usize,
        /// The training points of each class.
        class_points: &'a [u64],
        /// The number of trainable values.
        parameters: usize,
        /// The number of frozen ones.
        frozen: usize,
    },
    /// A step is done.
    Step(&'a Step),
    /// A validation is under way, on rank 0. This comes between its blocks, so that a `Break` need not wait for its end.
    Validating,
    /// The validation data was scored, on rank 0, before that step is reported.
    #[non_exhaustive]
    Validated {
        /// The step after which it was.
        step: usize,
        /// The scores.
        confusion: &'a Confusion,
    },
    /// A checkpoint is safely on disk.
    #[non_exhaustive]
    Saved {
        /// The last step that it includes.
        step: usize,
    },
    /// A picture could not be written, as when a viewer holds it open. The run goes on without it.
    NotDrawn(&'a Error),
}

/// The record of one step, and a line of `log.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// Its number, from 1.
    pub step: usize,
    /// The loss over the crops of all processes.
    pub loss: f64,
    /// The crops in this step, summed over processes.
    pub samples: usize,
    /// The points in those crops.
    pub points: usize,
    /// The rate that was used.
    pub learning_rate: f64,
    /// The time that it took, without validation and saving.
    pub seconds: f64,
    /// The validation mIoU in percent, if this step was followed by a validation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miou: Option<f64>,
    /// Each [metric](crate::Trainer::metric) of that validation.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
}
