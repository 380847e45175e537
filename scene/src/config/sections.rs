//! The sections of a config. Their defaults are part of the file format, so they never change.

use serde::{Deserialize, Serialize};

use super::{Elastic, ParameterGroup};

/// How a cloud is prepared that was taken from the air. With the defaults, the network sees it as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Survey {
    /// Take the trend of the terrain out of the heights, so that a mountainside looks like level land.
    pub level: bool,
    /// Below this many points per square metre, a cloud is shrunk until it has them. So voxels, windows, crops and
    /// margins all grow with the spacing of the points.
    pub full_density: f64,
}

/// How each training crop is varied at random. The z axis is taken to point up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Augmentation {
    /// Turn about the z axis by any angle.
    pub turn: bool,
    /// Mirror half of the crops.
    pub mirror: bool,
    /// Scale x and y by up to this share more or less.
    pub stretch: f64,
    /// Add a slope of up to this rise per metre.
    pub tilt: f64,
    /// Drop up to this share of the points.
    pub thinning: f64,
    /// From 0 to 1, how much to weaken and shift the features that depend on the sensor, such as intensity and colour.
    pub fading: f64,
    /// The standard deviation of noise on each point's colour, which runs from 0 to 1.
    pub colour_jitter: f64,
    /// Bendings of space, one after the other.
    pub elastic: Vec<Elastic>,
    /// The odds that two crops of a batch are put into the same space (Mix3D, by Nekrasov et al.).
    pub mix3d: f64,
    /// The odds that a crop takes every other band of inclination from another sweep (LaserMix, by Kong et al.).
    /// The sensor must be at the origin.
    pub laser_mix: f64,
    /// How often each cloud, or each million points of it, is added again as another survey of other land: thinned,
    /// enlarged, on slopes and terraces, with outliers, or without intensity or returns. Features are made afresh.
    pub variants: usize,
    /// The number of [generated landscapes](crate::synthetic::landscape) that are added to the data.
    pub landscapes: usize,
}

impl Default for Augmentation {
    fn default() -> Self {
        Self {
            turn: true,
            mirror: true,
            stretch: 0.15,
            tilt: 0.03,
            thinning: 0.4,
            fading: 0.0,
            colour_jitter: 0.0,
            elastic: Vec::new(),
            mix3d: 0.0,
            laser_mix: 0.0,
            variants: 0,
            landscapes: 0,
        }
    }
}

/// Batches, loss and schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Training {
    /// Optimizer steps in the run.
    pub steps: usize,
    /// Crops per batch, on each process.
    pub batch: usize,
    /// Batches per step, whose gradients are averaged.
    pub accumulate: usize,
    /// The side of a crop. Crops are centred near a point of a class that is chosen with equal odds.
    pub crop_size: f64,
    /// Denser crops are thinned to about this many points.
    pub crop_points: usize,
    /// The optimizer.
    pub optimizer: Optimizer,
    /// The course of the learning rate.
    pub schedule: Schedule,
    /// The rate that is reached after the warm-up.
    pub learning_rate: f64,
    /// The optimizer's weight decay.
    pub weight_decay: f64,
    /// The share of the steps over which the rate rises.
    pub warmup: f64,
    /// The most that the length of a step's gradient may be. With 0 there is no limit.
    pub clip: f64,
    /// The decay per step of an average of the weights, which becomes the model. With 0 there is none.
    pub average: f64,
    /// The weight of the cross-entropy in the loss.
    pub entropy_weight: f64,
    /// The share of its target that is spread over all classes.
    pub label_smoothing: f64,
    /// Above 0, the cross-entropy becomes the focal loss with this power.
    pub focal_gamma: f64,
    /// The weight of a soft IoU loss.
    pub iou_weight: f64,
    /// The weight of the Lovász-softmax loss.
    pub lovasz_weight: f64,
    /// The parts of the network that stay as they are, statistics included.
    ///
    /// A part is the name of a module or tensor, in which `*`, `?` and `[..]` are wildcards, or the stock network's
    /// `encoder`, `decoder` or `classifier`.
    pub frozen: Vec<String>,
    /// The parts that are not taken from the model that is fine-tuned. Only these may have another shape than there.
    pub fresh: Vec<String>,
    /// The parts with their own rate or decay. Of several groups that set one of these for a tensor, the last counts.
    pub groups: Vec<ParameterGroup>,
    /// Also learn from withheld points and from noise, which otherwise take no part.
    pub all_points: bool,
    /// Fixes the initial weights and every crop.
    pub seed: u64,
    /// Steps between checkpoints. With 0, one is written only at the end or on an interruption.
    pub checkpoint_every: usize,
    /// Steps between scores on the validation data. With 0, it is scored only at the end.
    pub validate_every: usize,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            steps: 3000,
            batch: 4,
            accumulate: 1,
            crop_size: 22.0,
            crop_points: 11_000,
            optimizer: Optimizer::AdamW,
            schedule: Schedule::Cosine,
            learning_rate: 0.006,
            weight_decay: 0.05,
            warmup: 0.05,
            clip: 0.0,
            average: 0.0,
            entropy_weight: 1.0,
            label_smoothing: 0.0,
            focal_gamma: 0.0,
            iou_weight: 1.0,
            lovasz_weight: 0.0,
            frozen: Vec::new(),
            fresh: Vec::new(),
            groups: Vec::new(),
            all_points: false,
            seed: 0,
            checkpoint_every: 250,
            validate_every: 1000,
        }
    }
}

/// An optimizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Optimizer {
    /// Adam with decoupled weight decay.
    AdamW,
    /// Stochastic gradient descent with a momentum of 0.9.
    Sgd,
}

/// The course of the learning rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Schedule {
    /// Up in a straight line, then down to zero along a cosine.
    Cosine,
    /// PyTorch's `OneCycleLR`, which also cycles the momentum.
    OneCycle,
}

/// How a cloud is cut into blocks for labelling, and what is made of the network's answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Segmenting {
    /// The most points that one block labels, which bounds the network's memory.
    pub block_points: usize,
    /// How far a block sees beyond the points that it labels.
    pub margin: f64,
    /// The number of turned views that are averaged. Time grows in proportion.
    pub views: usize,
    /// Also label and score withheld points and noise, which otherwise take no part and keep their codes.
    pub all_points: bool,
    /// The heights above the ground at which vegetation goes from code 3 to 4, and from 4 to 5. Without them,
    /// each class is written with its first code.
    pub vegetation_breaks: Vec<f64>,
    /// Give the codes 7 and 18 to strays far below and above the ground. They count as the class of code 1.
    pub mark_noise: bool,
    /// Below [`Survey::full_density`], the ground between its points is known only roughly, and whatever lies as near
    /// to it is ground too. That distance grows with the spacing of the points, up to this.
    pub ground_tolerance: f64,
}

impl Default for Segmenting {
    fn default() -> Self {
        Self {
            block_points: 400_000,
            margin: 10.0,
            views: 1,
            all_points: false,
            vegetation_breaks: Vec::new(),
            mark_noise: false,
            ground_tolerance: 0.0,
        }
    }
}
