//! Labelling clouds of any size with a model.

mod file;

use std::f64::consts::TAU;
use std::ops::ControlFlow;
use std::sync::Arc;

use candle_core::{DType, Device};
use candle_minkowski::Precision;
use candle_minkowski::nn::SparseModule;
use candle_nn::VarBuilder;
use rayon::prelude::*;

pub use self::file::{FileOptions, Replace};
use crate::blocks::{Block, Blocks};
use crate::config::Segmenting;
use crate::error::ensure;
use crate::input::Input;
use crate::labels::NO_CLASS;
use crate::network::{self, AnyNetwork, PointNetwork, StockNetwork};
use crate::{Config, Error, Model, PointCloud, Prediction, Result};

/// A model that is ready to run. One segmenter can serve many threads at once.
///
/// ```
/// use candle_core::{DType, Device};
/// use candle_minkowski_scene::{Field, Model, Segmenter, synthetic};
///
/// let segmenter = Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu)?;
/// let mut cloud = synthetic::town(0, 1);
/// // The built-in model reads three fields that every LAS file has.
/// for name in ["intensity", "return_number", "number_of_returns"] {
///     cloud.set_field(Field::new(name, vec![1u8; cloud.len()]))?;
/// }
/// let prediction = segmenter.segment(&cloud)?;
/// assert_eq!(prediction.codes().len(), cloud.len());
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
pub struct Segmenter {
    config: Arc<Config>,
    network: AnyNetwork,
    dtype: DType,
    device: Device,
}

impl Segmenter {
    /// Runs a model of the stock network, with features and weights of type `dtype`.
    pub fn new(model: &Model, dtype: DType, device: &Device) -> Result<Self> {
        Self::with_network(model, dtype, device, StockNetwork::new)
    }

    /// Runs a model that was trained with [`Trainer::network`](crate::Trainer::network) and the same constructor.
    pub fn with_network<N: PointNetwork>(
        model: &Model,
        dtype: DType,
        device: &Device,
        new: impl Fn(&Config, VarBuilder) -> candle_core::Result<N>,
    ) -> Result<Self> {
        Self::build(model, dtype, device, &network::boxed(new))
    }

    pub(crate) fn build(model: &Model, dtype: DType, device: &Device, new: &network::Constructor) -> Result<Self> {
        let network = model.weights().build(dtype, device, |vb| new(model.config(), vb))?;
        Ok(Self { config: Arc::new(model.config().clone()), network, dtype, device: device.clone() })
    }

    /// The model's config, with any change from [`Self::set_segmenting`].
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Trades accuracy for speed in the network's products.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        Ok(self.network.set_precision(precision)?)
    }

    /// Changes the size of blocks, their margin or the number of views.
    pub fn set_segmenting(&mut self, segmenting: Segmenting) -> Result<()> {
        let mut config = Config::clone(&self.config);
        config.segmenting = segmenting;
        config.check()?;
        self.config = Arc::new(config);
        Ok(())
    }

    /// Gives every finite point a class.
    pub fn segment(&self, cloud: &PointCloud) -> Result<Prediction> {
        self.segment_with_progress(cloud, |_, _| ControlFlow::Continue(()))
    }

    /// Like [`Self::segment`], and calls `progress` with the points done and their total, at the start and after each
    /// block. A `Break` gives [`Error::Interrupted`].
    pub fn segment_with_progress(
        &self,
        cloud: &PointCloud,
        mut progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Prediction> {
        let blocks = Blocks::new(cloud, &self.config)?;
        let (mut classes, mut confidence) = (vec![NO_CLASS; cloud.len()], vec![0.0; cloud.len()]);
        let (mut done, total) = (0, cloud.finite_points());
        progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        for block in blocks {
            let probabilities = self.probabilities(&block)?;
            for (&point, row) in block.own.iter().zip(probabilities.chunks_exact(self.config.classes.len())) {
                let best = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
                ensure!(row[best].is_finite(), "the network's scores overflowed in {:?}", self.dtype);
                (classes[point as usize], confidence[point as usize]) = (best as u8, row[best]);
            }
            done += block.own.len();
            progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        }
        Ok(Prediction { config: self.config.clone(), classes, confidence })
    }

    /// A row for each of the block's own points, averaged over the views.
    fn probabilities(&self, block: &Block) -> Result<Vec<f32>> {
        let (views, classes) = (self.config.segmenting.views, self.config.classes.len());
        let mut mean = vec![0.0; block.own.len() * classes];
        for view in 0..views {
            let mut input = Input::new(&self.config);
            input.push_sample(&self.seen_from(view, &block.positions), &block.features);
            let input = input.into_field(self.dtype, &self.device)?;
            let scores =
                network::scores(&input, &self.network.infer(&input)?, &self.config)?.flatten_all()?.to_vec1::<f32>()?;
            mean.par_chunks_mut(classes).zip(scores.par_chunks(classes)).with_min_len(4096).for_each(
                |(mean, scores)| {
                    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
                    let odds = scores.iter().map(|score| (score - highest).exp());
                    let total = odds.clone().sum::<f32>() * views as f32;
                    mean.iter_mut().zip(odds).for_each(|(mean, odds)| *mean += odds / total);
                },
            );
        }
        Ok(mean)
    }

    /// View 0 is the cloud as it is. The others are turned about the origin, which all blocks share, and lifted by
    /// part of a voxel. Golden-ratio steps keep any two from meeting the grid in the same way.
    fn seen_from(&self, view: usize, positions: &[[f64; 3]]) -> Vec<[f64; 3]> {
        let share = (view as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        let ((sin, cos), lift) = ((share * TAU).sin_cos(), share * self.config.voxel_size);
        positions.iter().map(|&[x, y, z]| [x * cos - y * sin, x * sin + y * cos, z + lift]).collect()
    }
}
