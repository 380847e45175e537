//! Sums of outer products on a matrix unit: the transposed inputs of a chunk of pairs times its upstream rows.

use half::bf16;

use super::unit::{Block, SIDE, Strip, TILE, Unit, multiply};
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::format::Bf16Pairs;
use crate::cpu::conv::interleave::Interleaved;
use crate::cpu::conv::kernel::Span;

/// The pairs that a tile spans.
const STEP_PAIRS: usize = 2 * SIDE;
/// The most steps between loading a block of sums and storing it.
const MAX_STEPS: usize = 8;
const TILE_BLOCKS: usize = 6;

#[inline(always)]
pub(super) fn accumulate(unit: &mut impl Unit, span: &Span<bf16>, sums: &mut [&mut [f32]]) {
    let [rows, columns] = [span.channels.len(), span.columns].map(|len| len.div_ceil(SIDE));
    let mut inputs = Interleaved::new(SIDE, span.channels.len());
    let mut upstream = Interleaved::new(MAX_STEPS * SIDE, span.columns);
    let mut transposed = Aligned::<[bf16; 2]>::zeros(rows * MAX_STEPS * TILE);
    span.for_each_chunk(
        TILE_BLOCKS,
        MAX_STEPS * STEP_PAIRS,
        #[inline(always)]
        |offset, starts, _| {
            let (steps, sums) = (starts.len().div_ceil(STEP_PAIRS), &mut *sums[offset]);
            assert!(steps <= MAX_STEPS && sums.len() == rows * columns * TILE);
            for step in 0..steps {
                inputs.fill::<0>(span.x, &starts[step * STEP_PAIRS..], SIDE);
                for row in 0..rows {
                    let out = transposed[(row * steps + step) * TILE..][..TILE].as_mut_ptr();
                    // SAFETY: `inputs` has 16 rows, padded to whole tiles.
                    unsafe { unit.transpose(inputs[row * SIDE..].as_ptr(), inputs.step(), out) };
                }
            }
            upstream.fill::<1>(span.upstream, starts, steps * SIDE);
            for row in (0..rows).step_by(2) {
                let (start, tall) = (transposed[row * steps * TILE..].as_ptr(), row + 1 < rows);
                let left = Strip { start, row: SIDE, step: TILE, second: tall.then_some(steps * TILE) };
                for column in (0..columns).step_by(2) {
                    let (start, wide) = (upstream[column * SIDE..].as_ptr(), column + 1 < columns);
                    let right = Strip {
                        start,
                        row: upstream.step(),
                        step: SIDE * upstream.step(),
                        second: wide.then_some(SIDE),
                    };
                    let start = sums[row * columns * TILE + column * SIDE..].as_mut_ptr();
                    let block = Block { start, row: columns * SIDE, tall, wide };
                    // SAFETY: the three matrices are padded to whole tiles, and the assertion covers their sizes.
                    unsafe {
                        block.load(unit);
                        for step in 0..steps {
                            multiply::<Bf16Pairs>(unit, left, right, step);
                        }
                        block.store(unit);
                    }
                }
            }
        },
    );
}
