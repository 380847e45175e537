//! Refuses settings that cannot fit in memory, since running out ends the process without a word.
//!
//! The estimates are on the low side, so that nothing that would fit is refused.

use crate::Result;
use crate::config::{Block, Config};
use crate::error::ensure;

const VALUE_BYTES: f64 = 4.0;
/// The level of the voxel grid that each stage of the stock network works on.
const LEVELS: [i32; 8] = [1, 2, 3, 4, 3, 2, 1, 0];

/// Fails if the stock network cannot be trained on steps of this many points and voxels.
pub fn check_training(config: &Config, points: f64, voxels: f64) -> Result<()> {
    let network = &config.network;
    // Per block: the weights for each pair of channels, and the values kept for each channel of a voxel.
    let (weights, kept) = match network.block {
        Block::Basic => (54.0, 4.0),
        Block::Bottleneck => (35.0, 12.0),
    };
    let stem_inputs = if network.point_channels > 0 { network.point_channels } else { config.input_channels() };
    let mut parameters = (network.stem_kernel.pow(3) * stem_inputs * network.stem_channels) as f64;
    let mut values = points * (per_point(config) + 8 * network.point_channels) as f64;
    values += voxels * 2.0 * network.stem_channels as f64;
    for ((blocks, channels), level) in network.layers.into_iter().zip(network.planes).zip(LEVELS) {
        parameters += weights * (blocks * channels * channels) as f64;
        values += kept * (blocks * channels) as f64 * voxels / 4f64.powi(level);
    }
    // Weights, gradients and the optimizer's state, and their copies for a checkpoint.
    let copies = 6.0 * parameters;
    check("the network", copies, "lower network.planes or network.layers")?;
    check("a training step", copies + values, "lower training.batch, training.crop_points or network.planes")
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
