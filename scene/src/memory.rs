//! Refuses settings that cannot fit in memory, since running out ends the process without a word.
//!
//! The estimates are on the low side, so that nothing that would fit is refused.

use candle_minkowski::nn::transformer::{Mixing, TransformerConfig};

use crate::Result;
use crate::config::{Block, Config};
use crate::error::ensure;

const VALUE_BYTES: f64 = 4.0;
/// The level of the voxel grid that each stage of a U-Net works on.
const LEVELS: [i32; 8] = [1, 2, 3, 4, 3, 2, 1, 0];

/// Fails if the stock network cannot be trained on steps of this many points and voxels.
pub fn check_training(config: &Config, points: f64, voxels: f64) -> Result<()> {
    let network = &config.network;
    let (parameters, per_voxel) =
        network.transformer().map_or_else(|| unet_sizes(config), |shape| transformer_sizes(&shape));
    let values = points * (per_point(config) + 8 * network.point_channels) as f64 + voxels * per_voxel;
    let sizes = if network.transformer().is_some() {
        "network.encoder or network.decoder"
    } else {
        "network.planes or network.layers"
    };
    // Weights, gradients and the optimizer's state, and their copies for a checkpoint.
    let copies = 6.0 * parameters;
    check("the network", copies, &format!("lower {sizes}"))?;
    check("a training step", copies + values, &format!("lower training.batch, training.crop_points, {sizes}"))
}

/// The parameters, and the values that training keeps for each voxel of the input.
fn unet_sizes(config: &Config) -> (f64, f64) {
    let network = &config.network;
    // Per block: the weights for each pair of channels, and the values kept for each channel of a voxel.
    let (weights, kept) = match network.block {
        Block::Basic => (54.0, 4.0),
        Block::Bottleneck => (35.0, 12.0),
    };
    let stem_inputs = if network.point_channels > 0 { network.point_channels } else { config.input_channels() };
    let mut parameters = (network.stem_kernel.pow(3) * stem_inputs * network.stem_channels) as f64;
    let mut values = 2.0 * network.stem_channels as f64;
    for ((blocks, channels), level) in network.layers.into_iter().zip(network.planes).zip(LEVELS) {
        parameters += weights * (blocks * channels * channels) as f64;
        values += kept * (blocks * channels) as f64 / 4f64.powi(level);
    }
    (parameters, values)
}

fn transformer_sizes(shape: &TransformerConfig) -> (f64, f64) {
    let (mut parameters, mut values) = (0.0, 0.0);
    for (level, stage) in (0..).zip(&shape.encoder).chain((0..).zip(&shape.decoder)) {
        let (weights, kept) = match stage.mixing {
            Mixing::Conv => (28, 3),
            Mixing::Attention => (12, 4),
            Mixing::Both => (40, 6),
        };
        parameters += (weights * stage.blocks * stage.channels.pow(2)) as f64;
        values += ((kept * stage.blocks + 2) * stage.channels) as f64 / 4f64.powi(level);
    }
    (parameters, values)
}

/// Fails if one block of a cloud with this many points cannot be labelled.
pub fn check_block(config: &Config, points: usize) -> Result<()> {
    let values = points.min(config.segmenting.block_points) as f64 * per_point(config) as f64;
    check("a block of points", values, "lower segmenting.block_points")
}

/// The values that are held for each point, whichever way the network is run.
fn per_point(config: &Config) -> usize {
    2 * (config.input_channels() + config.output_channels()) + 5 * config.network.point_channels
}

fn check(what: &str, values: f64, advice: &str) -> Result<()> {
    let bytes = values * VALUE_BYTES;
    // The reservation is never touched, so it costs nothing. It fails beyond the machine's memory or a `ulimit`.
    let mut probe = Vec::<u8>::new();
    let granted = probe.try_reserve_exact(bytes as usize).is_ok();
    std::hint::black_box(&probe);
    let fits = granted && container_limit().is_none_or(|limit| bytes <= limit);
    ensure!(fits, "{what} needs at least {:.1} GB of memory, which is more than there is: {advice}", bytes / 1e9);
    Ok(())
}

fn container_limit() -> Option<f64> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    files.into_iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}
