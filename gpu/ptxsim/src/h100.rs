//! How a launch would fit an H100 SXM, and a guess at its time there. No figure here has been checked on one.

use crate::stats::Work;

pub const MULTIPROCESSORS: u64 = 132;
const CYCLES_PER_MICROSECOND: f64 = 1700.0;
const LAUNCH_MICROSECONDS: f64 = 2.0;
/// Fewer resident warps than this do not hide the latencies of a multiprocessor.
const ENOUGH_WARPS: f64 = 8.0;

pub fn blocks_per_sm(threads: u32, registers: u32, shared_bytes: usize) -> u32 {
    let warps = threads.div_ceil(32);
    // Four banks of 16384 registers, handed to warps in units of 256.
    let by_registers = 16384 / (registers.max(1) * 32).next_multiple_of(256) * 4 / warps;
    let by_shared = (228 << 10) / (shared_bytes + 1024).next_multiple_of(128);
    by_registers.min(by_shared as u32).min(64 / warps).min(32)
}

/// The busiest of the tensor cores, the schedulers, the L2 cache and shared memory, over the share of the GPU in use.
pub fn estimated_microseconds(work: &Work, blocks: u64, threads: u32, blocks_per_sm: u32) -> f64 {
    let cycles = [
        0.8 * work.mma as f64,
        0.25 * work.warp_instructions as f64,
        1.4 * work.sectors as f64,
        (work.shared_passes + work.bank_conflicts) as f64,
    ];
    let rounds = blocks.div_ceil(MULTIPROCESSORS);
    let warps = rounds.min(blocks_per_sm.into()) * u64::from(threads.div_ceil(32));
    let of_busiest_sm = cycles.into_iter().fold(0.0, f64::max) * rounds as f64 / blocks as f64;
    LAUNCH_MICROSECONDS + of_busiest_sm / (warps as f64 / ENOUGH_WARPS).min(1.0) / CYCLES_PER_MICROSECOND
}
