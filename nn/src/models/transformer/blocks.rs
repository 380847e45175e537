//! The blocks of one stage.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::Window;
use candle_minkowski_sparse_tensor::fused::{Step, branch};
use candle_minkowski_sparse_tensor::{Curve, Features, Precision, SparseTensor};
use candle_nn::VarBuilder;

use super::config::{Mixing, StageConfig, TransformerKind};
use super::levels::Level;
use crate::parameters::derive_seed;
use crate::{AttentionConfig, Conv, ConvConfig, LayerNorm, Linear, PatchAttention, SparseModule, spconv};

/// The blocks of one stage of a [`PointTransformer`](super::PointTransformer), under `block0`, `block1` and so on.
#[derive(Debug)]
pub struct TransformerBlocks {
    kind: TransformerKind,
    blocks: Vec<Block>,
}

#[derive(Debug)]
struct Block {
    /// Without these, the norm stands alone and no shortcut goes round it.
    conv: Option<(Conv, Linear)>,
    norm: LayerNorm,
    attending: Option<Attending>,
    drop_path: f64,
}

#[derive(Debug)]
struct Attending {
    norms: [LayerNorm; 2],
    attention: PatchAttention,
    mlp: [Linear; 2],
}

impl TransformerBlocks {
    /// Blocks without drop path.
    pub fn new(kind: TransformerKind, stage: StageConfig, attention: AttentionConfig, vb: VarBuilder) -> Result<Self> {
        if kind != TransformerKind::LitePt && stage.mixing != Mixing::Both {
            bail!("the blocks of PTv3 have both a convolution and attention, not {:?} alone", stage.mixing)
        }
        let block = |number| Block::new(kind, stage, attention, vb.pp(format!("block{number}")));
        Ok(Self { kind, blocks: (0..stage.blocks).map(block).collect::<Result<_>>()? })
    }

    /// Gives each block the next of these probabilities.
    pub fn drop_paths(mut self, probabilities: impl Iterator<Item = f64>) -> Self {
        self.blocks.iter_mut().zip(probabilities).for_each(|(block, probability)| block.drop_path = probability);
        self
    }

    /// Runs the blocks on a level. The first convolution reads `conv_input` where there is one.
    pub fn forward(&self, mut level: Level, mut conv_input: Option<SparseTensor>) -> Result<Level> {
        for (number, block) in self.blocks.iter().enumerate() {
            level.x = block.enter(&level.x, conv_input.take())?;
            let Some(Attending { norms, attention, mlp }) = &block.attending else { continue };
            let dropping = |part: u8| {
                let seed = derive_seed(level.seed?, &[&number.to_le_bytes()[..], &[part]].concat());
                (block.drop_path > 0.0).then_some(Step::DropRows { probability: block.drop_path, seed })
            };
            let (mut first, mut second) = (vec![norms[0].step()], vec![norms[1].step()]);
            let along = level.x.curve_order(level.curves[number % Curve::ALL.len()], level.depth)?;
            first.extend(attention.steps(&level.x, &along)?.into_iter().chain(dropping(0)));
            second.extend([mlp[0].step(&level.x), Step::Gelu, mlp[1].step(&level.x)].into_iter().chain(dropping(1)));
            level.x = plus_branch(&level.x, &level.x, &first)?;
            if self.kind == TransformerKind::Ptv3Legacy && number + 1 < self.blocks.len() {
                let update = level.x.with_features(branch(&level.x, &second, None)?)?;
                (level.x, conv_input) = ((&level.x + &update)?, Some(update));
            } else {
                level.x = plus_branch(&level.x, &level.x, &second)?;
            }
        }
        Ok(level)
    }

    /// Chooses how the convolutions and linear layers multiply.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        for block in &mut self.blocks {
            if let Some((conv, linear)) = &mut block.conv {
                conv.set_precision(precision)?;
                linear.set_precision(precision)?;
            }
            if let Some(Attending { attention, mlp, .. }) = &mut block.attending {
                attention.set_precision(precision)?;
                mlp.iter_mut().try_for_each(|linear| linear.set_precision(precision))?;
            }
        }
        Ok(())
    }
}

/// `x + steps(input)`.
fn plus_branch(x: &SparseTensor, input: &SparseTensor, steps: &[Step]) -> Result<SparseTensor> {
    x.with_features(branch(input, steps, Some(x.features()))?)
}

impl Block {
    fn new(kind: TransformerKind, stage: StageConfig, attention: AttentionConfig, vb: VarBuilder) -> Result<Self> {
        let StageConfig { channels, heads, mixing, .. } = stage;
        let norm = |name: &str| LayerNorm::new(channels, vb.pp(name));
        let linear = |from, to, name: &str| Linear::torch(from, to, true, vb.pp(name));
        let (conv, first_norm) = if mixing == Mixing::Attention {
            (None, norm("norm0.0")?)
        } else {
            let name = |at: usize| format!("{}.{at}", if kind == TransformerKind::LitePt { "conv" } else { "cpe" });
            let config = ConvConfig::new(Window::cube([3; 3])).bias(true);
            let conv = spconv::submanifold(channels, channels, config, vb.pp(name(0)))?;
            (Some((conv, linear(channels, channels, &name(1))?)), norm(&name(2))?)
        };
        let attending = || {
            Result::Ok(Attending {
                norms: [norm("norm1.0")?, norm("norm2.0")?],
                attention: PatchAttention::new(channels, heads, attention, vb.pp("attn"))?,
                mlp: [linear(channels, 4 * channels, "mlp.0.fc1")?, linear(4 * channels, channels, "mlp.0.fc2")?],
            })
        };
        Ok(Self {
            conv,
            norm: first_norm,
            attending: (mixing != Mixing::Conv).then(attending).transpose()?,
            drop_path: 0.0,
        })
    }

    fn enter(&self, x: &SparseTensor, conv_input: Option<SparseTensor>) -> Result<SparseTensor> {
        let Some((conv, linear)) = &self.conv else { return self.norm.forward(x) };
        let input = conv_input.as_ref().unwrap_or(x);
        if !x.has_rows_of(input)? {
            bail!("a block's convolution must read the map {:?}, not {:?}", x.key(), input.key())
        }
        plus_branch(x, input, &[conv.step(x)?, linear.step(x), self.norm.step()])
    }
}
