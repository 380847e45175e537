//! Positions along curves, and rotary positions.

use candle_core::{Result, Tensor, WithDType};
use rayon::slice::ParallelSliceMut;

use super::float::Float;
use super::memory::{fill_elements, fill_in_tasks, read, tensor};
use super::rows::vector;
use super::tasks;
use crate::View;
use crate::types::curves::Curve;

/// Bit `i` goes to bit `3 * i`.
pub(super) fn spread(value: u32) -> u64 {
    let steps = [
        (32, 0x001f_0000_0000_ffff),
        (16, 0x001f_0000_ff00_00ff),
        (8, 0x100f_00f0_0f00_f00f),
        (4, 0x10c3_0c30_c30c_30c3),
        (2, 0x1249_2492_4924_9249),
    ];
    steps.into_iter().fold(value.into(), |bits: u64, (shift, kept)| (bits | bits << shift) & kept)
}

/// `curves.cu` has the same function.
fn position([_, x, y, z]: [i32; 4], curve: Curve, depth: u32) -> u64 {
    let mut axes = if curve.is_transposed() { [y, x, z] } else { [x, y, z] }.map(i32::cast_unsigned);
    let interleaved = |[x, y, z]: [u32; 3]| spread(x) << 2 | spread(y) << 1 | spread(z);
    if !curve.is_hilbert() {
        return interleaved(axes);
    }
    for bit in (1..depth).rev() {
        let below = (1 << bit) - 1;
        for axis in 0..3 {
            let mirrored = (axes[axis] >> bit & 1) * below;
            let exchanged = (axes[0] ^ axes[axis]) & below & !mirrored;
            axes[0] ^= mirrored | exchanged;
            axes[axis] ^= exchanged;
        }
    }
    // From the Gray code.
    [1, 2, 4, 8, 16, 32].into_iter().fold(interleaved(axes), |bits, shift| bits ^ bits >> shift)
}

/// Each row's position, and the rows in order.
pub(crate) fn order(cells: &Tensor, curve: Curve, depth: u32, _has_items: bool) -> Result<(Tensor, Tensor)> {
    let cells = read::<i32>(cells)?;
    let cells = cells.as_chunks::<4>().0;
    let mut keys = fill_elements(cells.len(), |range, out: &mut [u128]| {
        for (row, out) in range.zip(out) {
            *out = (cells[row][0] as u128) << 96 | u128::from(position(cells[row], curve, depth)) << 32 | row as u128;
        }
    })?;
    let positions = tensor(keys.iter().map(|key| (key >> 32) as i64).collect(), cells.len())?;
    keys.par_sort_unstable();
    Ok((positions, vector(keys.iter().map(|&key| key as u32).collect())?))
}

/// The first `turned` heads turn by each of the `rates` times each coordinate.
pub(crate) fn rotate(x: &View, cells: &Tensor, rates: &[f64], turned: usize) -> Result<Tensor> {
    with_float!(x.dtype(), T => rotate_as::<T>(x, &read::<i32>(cells)?, rates, turned))
}

fn rotate_as<T: Float>(x: &View, cells: &[i32], rates: &[f64], turned: usize) -> Result<Tensor> {
    let ((rows, width), pairs, source) = (x.dims2()?, rates.len(), &*read::<T>(x)?);
    let out = fill_in_tasks(rows, width, tasks::task_rows(width), |rows, out: &mut [T]| {
        // Whole rows change their type in vectors, where pairs would not.
        let mut wide = vec![T::Wide::default(); width];
        tasks::vectorized(
            #[inline(always)]
            || {
                for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
                    wide.iter_mut().zip(&source[row * width..]).for_each(|(wide, value)| *wide = value.widen());
                    for (axis, pair) in (0..3).flat_map(|axis| (0..pairs).map(move |pair| (axis, pair))) {
                        let (sin, cos) = (f64::from(cells[4 * row + 1 + axis]) * rates[pair]).sin_cos();
                        let ([sin, cos], at) = ([sin, cos].map(T::Wide::from_f64), 2 * axis * pairs + pair);
                        for head in wide[..turned * 6 * pairs].chunks_exact_mut(6 * pairs) {
                            let (u, v) = (head[at], head[at + pairs]);
                            (head[at], head[at + pairs]) = (u * cos - v * sin, v * cos + u * sin);
                        }
                    }
                    out.iter_mut().zip(&wide).for_each(|(out, &wide)| *out = T::narrow(wide));
                }
            },
        )
    });
    tensor(out?, (rows, width))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hilbert_steps_to_a_neighbour_and_the_deepest_curves_end_at_their_last_bit() {
        let mut cells: Vec<_> = (0..512).map(|at| [0, at % 8, at / 8 % 8, at / 64]).collect();
        cells.sort_by_key(|&cell| position(cell, Curve::Hilbert, 3));
        assert!(
            cells.windows(2).all(|step| (1..4).map(|axis| step[0][axis].abs_diff(step[1][axis])).sum::<u32>() == 1)
        );
        let last = (1 << Curve::MAX_DEPTH) - 1;
        assert_eq!(position([0, last, last, last], Curve::Z, Curve::MAX_DEPTH), i64::MAX as u64);
        assert_eq!(position([0, last, 0, 0], Curve::Hilbert, Curve::MAX_DEPTH), i64::MAX as u64);
    }
}
