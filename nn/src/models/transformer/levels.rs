//! The resolutions of a point transformer, and the layers between them.

use candle_core::Result;
use candle_minkowski_sparse_tensor::fused::Stage;
use candle_minkowski_sparse_tensor::{Curve, Pooling, Precision, SparseTensor};
use candle_nn::VarBuilder;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::config::TransformerKind;
use crate::models::pointcept_norm;
use crate::parameters::derive_seed;
use crate::{Activation, BatchNorm, Linear, LinearNorm, SparseModule};

/// Features at one resolution, with the curves that blocks take through them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Level {
    /// The features.
    pub x: SparseTensor,
    /// The bits per axis of the curves.
    pub depth: u32,
    /// Block `i` takes curve `i % 4`.
    pub curves: [Curve; 4],
    /// What drop path draws from, in training.
    pub seed: Option<u64>,
}

impl Level {
    /// For inference, with the depth that this kind of network measures.
    pub fn new(x: SparseTensor, kind: TransformerKind) -> Result<Self> {
        let end = x.largest_cell()? + u32::from(kind != TransformerKind::Ptv3Legacy);
        Ok(Self { x, depth: u32::BITS - end.leading_zeros(), curves: Curve::ALL, seed: None })
    }

    /// For training: with drop path, and perhaps with the curves in an order that is drawn from the seed.
    pub fn seeded(self, seed: u64, shuffle: bool) -> Self {
        let mut curves = self.curves;
        if shuffle {
            curves.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        }
        Self { curves, seed: Some(seed), ..self }
    }
}

/// A linear layer `proj`, the maximum over each cell, a batch norm `norm.0` and a GELU.
#[derive(Clone, Debug)]
pub struct GridPool {
    proj: Linear,
    norm: BatchNorm,
    kind: TransformerKind,
    stride: usize,
}

impl GridPool {
    /// Pointcept's `SerializedPooling`, or LitePT's `GridPooling`.
    pub fn new(channels: [usize; 2], stride: usize, kind: TransformerKind, vb: VarBuilder) -> Result<Self> {
        let proj = Linear::torch(channels[0], channels[1], true, vb.pp("proj"))?;
        Ok(Self { proj, norm: pointcept_norm(channels[1], vb.pp("norm.0"))?, kind, stride })
    }

    /// The next level, as for inference.
    pub fn forward_t(&self, Level { x, depth, .. }: &Level, train: bool) -> Result<Level> {
        // PTv3 shortens the finer curves, and does not pool if they are too short for that.
        let shortened = (self.kind != TransformerKind::LitePt).then(|| depth.checked_sub(self.stride.max(1).ilog2()));
        let pooled =
            self.proj.forward(x)?.grid_pool(Pooling::Max, if shortened == Some(None) { 1 } else { self.stride })?;
        let x = self.norm.finishing(&pooled, Stage::default(), Activation::Gelu, train)?;
        match shortened {
            Some(own) => Ok(Level { x, depth: own.unwrap_or(*depth), curves: Curve::ALL, seed: None }),
            None => Level::new(x, self.kind),
        }
    }

    /// Chooses how the linear layer multiplies.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.proj.set_precision(precision)
    }
}

/// `proj_skip` of a level plus `proj` of the cells above it. Each is a linear layer, a batch norm and a GELU.
#[derive(Clone, Debug)]
pub struct GridUnpool {
    proj: LinearNorm,
    proj_skip: LinearNorm,
    kind: TransformerKind,
}

impl GridUnpool {
    /// From the `coarse` channels and those of the `skip` to `channels`.
    pub fn new(coarse: usize, skip: usize, channels: usize, kind: TransformerKind, vb: VarBuilder) -> Result<Self> {
        let layer = |from, vb: VarBuilder| {
            let linear = Linear::torch(from, channels, true, vb.pp(0))?;
            Result::Ok(
                LinearNorm::new(linear, pointcept_norm(channels, vb.pp(1))?).activation(Activation::Gelu).repeated(),
            )
        };
        Ok(Self { proj: layer(coarse, vb.pp("proj"))?, proj_skip: layer(skip, vb.pp("proj_skip"))?, kind })
    }

    /// The finer level, and in PTv3 what the next convolution reads in its place: the part that came from the `skip`.
    pub fn forward_t(
        &self,
        coarse: SparseTensor,
        mut skip: Level,
        train: bool,
    ) -> Result<(Level, Option<SparseTensor>)> {
        let above = self.proj.forward_t(&coarse, train)?;
        drop(coarse);
        skip.x = self.proj_skip.forward_t(&skip.x, train)?;
        let (x, seed) = (skip.x.grid_unpool_add(&above)?, skip.seed.map(|seed| derive_seed(seed, b"up")));
        Ok((Level { x, seed, ..skip }, (self.kind != TransformerKind::LitePt).then_some(skip.x)))
    }

    /// Chooses how the linear layers multiply.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.proj.set_precision(precision)?;
        self.proj_skip.set_precision(precision)
    }
}
