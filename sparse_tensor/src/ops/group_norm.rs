//! Norms whose statistics stay within each sample.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_kernels::elementwise::Operator;

use super::rows;
use crate::fused::{BatchNorm, Stage, Statistics};
use crate::{Features, Pooling, SparseTensor};

impl SparseTensor {
    /// Normalises each of `groups` runs of channels over the rows of each batch item, with the biased variance, then
    /// applies a weight and a bias per channel.
    ///
    /// One group per channel is an instance norm, and a single group a layer norm over the sample.
    pub fn group_norm(&self, groups: usize, eps: f64, affine: Option<(&Tensor, &Tensor)>) -> Result<Self> {
        let (channels, dtype) = (self.channels(), self.features().dtype());
        if groups == 0 || channels % groups != 0 {
            bail!("group_norm: {channels} channels do not split into {groups} groups")
        }
        if !(0.0..f64::INFINITY).contains(&eps) {
            bail!("group_norm: eps must be finite and not negative, not {eps}")
        }
        let mut x = self.to_dtype(wide(dtype))?;
        if x.features().elem_count() > 0 {
            x = x.derived("group_norm", x.key().clone(), || x.standardized(groups, eps))?;
        }
        if let Some((weight, bias)) = affine {
            let mean = Tensor::zeros(channels, wide(dtype), self.device())?;
            let (variance, affine) = (mean.ones_like()?, Some((weight.clone(), bias.clone())));
            let norm = BatchNorm { mean, variance, eps: 0.0, affine, statistics: Statistics::Running };
            x = x.through(Stage::default().normalized(norm))?;
        }
        x.to_dtype(dtype)
    }

    fn standardized(&self, groups: usize, eps: f64) -> Result<Tensor> {
        let items = self.items()?;
        let grouped = (items.groups(), groups, self.channels() / groups);
        let mean = |x: &Tensor| {
            let per_channel = rows::reduce(x, items.members()?, Pooling::Average)?;
            per_channel.reshape(grouped)?.mean_keepdim(2)?.broadcast_as(grouped)?.reshape(per_channel.shape())
        };
        let centred = rows::combine(self.features(), Operator::Sub, &mean(self.features())?, Some(&items))?;
        let variance = mean(&rows::combine(&centred, Operator::Mul, &centred, None)?)?;
        rows::combine(&centred, Operator::Mul, &(variance + eps)?.sqrt()?.recip()?, Some(&items))
    }
}
