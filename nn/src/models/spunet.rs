//! Pointcept's SpUNet: a MinkUNet whose strided convolutions change the width.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::{Target, Window};
use candle_nn::VarBuilder;

use super::minkunet::Level;
use super::pointcept_norm;
use crate::{
    Activation, BlockKind, Conv, ConvConfig, ConvNorm, MinkUNet, MinkUNetConfig, ResidualBlock, Sequential, spconv,
};

impl MinkUNet {
    /// Pointcept's `SpUNet-v1m1`, in 3-D, under its parameter names. The released ones have the shape of `34C`.
    ///
    /// Only the layers, planes and stem of the config count. In a checkpoint, the tensors are under `backbone`.
    pub fn spunet(in_channels: usize, out_channels: usize, config: &MinkUNetConfig, vb: VarBuilder) -> Result<Self> {
        let MinkUNetConfig { layers, planes, stem_channels, stem_size, block } = config.checked()?;
        if block.kind != BlockKind::Basic {
            bail!("SpUNet has basic blocks, not {:?}", block.kind)
        }
        let stem = same_voxels([in_channels, stem_channels], stem_size, ["0", "1"], &vb.pp("conv_input"))?;
        let widths = [&[stem_channels], &planes[..]].concat();
        let level = |stage: usize| {
            let (is_up, from, to) = (stage >= 4, widths[stage], planes[stage]);
            let (names, number) = if is_up { (["up", "dec"], 7 - stage) } else { (["down", "enc"], stage) };
            let [resampling, blocks] = names.map(|name| vb.pp(name).pp(number));
            let conv = spconv::strided(from, to, Window::cube([2; 3]).stride(2), resampling.pp(0))?;
            // Pointcept's bounds are wide enough to cut nothing off.
            let conv = Conv { target: Target::Natural, transposed: is_up, ..conv };
            let blocks = (0..layers[stage]).try_fold(Sequential::new(), |all, at| {
                let skip = if is_up && at == 0 { widths[number] } else { 0 };
                basic_block(to + skip, to, &blocks.pp(format!("block{at}"))).map(|block| all.then(block))
            })?;
            Ok(Level { resample: ConvNorm::new(conv, pointcept_norm(to, resampling.pp(1))?), blocks })
        };
        let [down, up] = [0..4, 4..8].map(|stages| stages.map(level).collect::<Result<_>>());
        let pointwise = ConvConfig::new(Window::cube([1; 3])).bias(true);
        let head = spconv::submanifold(planes[7], out_channels, pointwise, vb.pp("final"))?;
        Ok(Self { stem: stem.never_int8(), down: down?, up: up?, head: head.never_int8() })
    }
}

fn same_voxels([from, to]: [usize; 2], size: usize, [conv, norm]: [&str; 2], vb: &VarBuilder) -> Result<ConvNorm> {
    let conv = spconv::submanifold(from, to, Window::cube([size; 3]), vb.pp(conv))?;
    Ok(ConvNorm::new(conv, pointcept_norm(to, vb.pp(norm))?))
}

fn basic_block(from: usize, to: usize, vb: &VarBuilder) -> Result<ResidualBlock> {
    let branch =
        vec![same_voxels([from, to], 3, ["conv1", "bn1"], vb)?, same_voxels([to, to], 3, ["conv2", "bn2"], vb)?];
    let shortcut = (from != to).then(|| same_voxels([from, to], 1, ["proj.0", "proj.1"], vb)).transpose()?;
    Ok(ResidualBlock {
        branch,
        squeeze: None,
        downsample: shortcut.map(|layer| layer.activation(Activation::Identity)),
    })
}
