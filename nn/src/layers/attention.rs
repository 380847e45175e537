//! Attention within patches along a curve.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_sparse_tensor::fused::{Step, branch};
use candle_minkowski_sparse_tensor::{CurveOrder, Features, Precision, SparseTensor};
use candle_nn::{Init, VarBuilder};

use super::per_channel;
use crate::Linear;

/// The settings of a [`PatchAttention`] beside its channels and heads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionConfig {
    patch: usize,
    equal_patches: bool,
    relative_positions: bool,
    rope_base: Option<f64>,
}

impl AttentionConfig {
    /// Patches of this many rows, which know nothing of their positions.
    pub fn new(patch: usize) -> Self {
        Self { patch, equal_patches: false, relative_positions: false, rope_base: None }
    }

    /// Changes the rows of a patch.
    pub fn patch(self, patch: usize) -> Self {
        Self { patch, ..self }
    }

    /// Shrinks all patches to the shortest batch item, as Pointcept does without FlashAttention.
    pub fn equal_patches(self, equal_patches: bool) -> Self {
        Self { equal_patches, ..self }
    }

    /// Adds a learned bias by relative position, under `rpe.rpe_table`.
    pub fn relative_positions(self, relative_positions: bool) -> Self {
        Self { relative_positions, ..self }
    }

    /// Turns queries and keys by PointROPE with this base. A head's channels must then be a multiple of 6.
    pub fn rope(self, base: Option<f64>) -> Self {
        Self { rope_base: base, ..self }
    }

    /// Pointcept's `int(2 * (4 * patch) ** (1 / 3))`, whose power falls just short of each whole root above 3.
    fn reach(self) -> usize {
        let below = |reach: &usize| reach.pow(3) < self.patch.saturating_mul(32) || (self.patch, *reach) == (2, 4);
        (1..1 << 20).take_while(below).count()
    }
}

/// Multi-head attention within patches along a curve, between the linear layers `qkv` and `proj`.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let layer = PatchAttention::new(12, 2, AttentionConfig::new(1024).rope(Some(100.0)), vb)?;
/// let coordinates = Tensor::new(&[[0, 1, 2, 3], [0, 9, 0, 1]], &Device::Cpu)?;
/// let x = SparseTensor::new(Tensor::ones((2, 12), DType::F32, &Device::Cpu)?, &coordinates)?;
/// assert_eq!(layer.forward(&x, &x.curve_order(Curve::Hilbert, 4)?)?.channels(), 12);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PatchAttention {
    qkv: Linear,
    proj: Linear,
    table: Option<Tensor>,
    heads: usize,
    config: AttentionConfig,
}

impl PatchAttention {
    /// Pointcept's `SerializedAttention`, or with [`rope`](AttentionConfig::rope) LitePT's `PointROPEAttention`.
    pub fn new(channels: usize, heads: usize, config: AttentionConfig, vb: VarBuilder) -> Result<Self> {
        let unit = if config.rope_base.is_some() { 6 } else { 1 };
        if !(1..=channels).contains(&heads) || !channels.is_multiple_of(unit * heads) {
            bail!("attention: {channels} channels do not split into {heads} heads of a multiple of {unit}")
        }
        if config.patch == 0 {
            bail!("attention: a patch needs at least one row")
        }
        let init = Init::Randn { mean: 0.0, stdev: 0.02 };
        let table = || per_channel((6 * config.reach() + 3, heads), "rpe_table", init, &vb.pp("rpe"));
        Ok(Self {
            qkv: Linear::torch(channels, 3 * channels, true, vb.pp("qkv"))?,
            proj: Linear::torch(channels, channels, true, vb.pp("proj"))?,
            table: config.relative_positions.then(table).transpose()?,
            heads,
            config,
        })
    }

    /// Attends along an order of the rows of `x`.
    pub fn forward(&self, x: &SparseTensor, along: &CurveOrder) -> Result<SparseTensor> {
        x.with_features(branch(x, &self.steps(x, along)?, None)?)
    }

    /// Chooses how the linear layers multiply.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.qkv.set_precision(precision)?;
        self.proj.set_precision(precision)
    }

    pub(crate) fn steps(&self, x: &SparseTensor, along: &CurveOrder) -> Result<Vec<Step>> {
        let (AttentionConfig { patch, equal_patches, rope_base, .. }, heads) = (self.config, self.heads);
        let size = along.item_rows().iter().filter(|_| equal_patches).fold(patch, |size, &rows| size.min(rows));
        let mut steps = vec![self.qkv.step(x)];
        steps.extend(rope_base.map(|base| x.rotation(2 * heads, 3 * heads, base)).transpose()?);
        steps.extend([x.attending(&along.patches(size)?, heads, self.table.as_ref())?, self.proj.step(x)]);
        Ok(steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reach_is_pointcepts() {
        let reaches = [1, 2, 16, 48, 54, 128, 250, 1024].map(|patch| AttentionConfig::new(patch).reach());
        assert_eq!(reaches, [3, 4, 7, 11, 11, 15, 19, 31]);
    }
}
