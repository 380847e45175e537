//! Inference on 8-bit integers: one scale per output channel for the weights, and one per row for the features.

use candle_core::{Result, bail};

use super::format::Integers;
use super::microkernel::Microkernel;
use super::pack::Panels;
use crate::View;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::memory::{fill_rows, read};
use crate::cpu::tasks::{self, vectorized};
use crate::types::conv::Matrices;

const LARGEST: f32 = 127.0;
/// More channels could overflow the 32-bit sum of one offset.
pub(crate) const MAX_CHANNELS: usize = i32::MAX as usize / (127 * 127);

/// The bits of `|value|`, which sort as it does, with infinity and NaN last.
#[inline(always)]
fn magnitude<T: Float<Wide = f32>>(value: &T) -> u32 {
    value.widen().to_bits() & !(1 << 31)
}

/// Rounds and packs weights of type `T`.
pub(super) fn pack<I: Integers, T: Float<Wide = f32>>(
    kernel: Microkernel<I>,
    weights: &Matrices,
    scratch: Option<&Scratch>,
) -> Result<Panels<I>> {
    let largest = largest_per_column::<T>(weights)?;
    if largest.iter().any(|value| !value.is_finite()) {
        bail!("int8: the weights are not all finite")
    }
    // The epilogue divides by a unit, so a dead channel must not have a vanishing one.
    let units: Vec<_> = largest.iter().map(|&largest| (largest / LARGEST).max(1e-20)).collect();
    let mut panels = Panels::new::<T>(
        kernel,
        weights,
        scratch,
        #[inline(always)]
        |column, value| (value / units[column]).round_ties_even(),
    )?;
    panels.units = units.into_iter().map(f64::from).collect();
    Ok(panels)
}

fn largest_per_column<T: Float<Wide = f32>>(weights: &Matrices) -> Result<Vec<f32>> {
    let ((offsets, channels, columns), values) = (weights.dims()?, &*read::<T>(&weights.values)?);
    let per_offset = tasks::map(offsets, |offset| {
        let (matrix, mut largest) = (&values[offset * channels * columns..][..channels * columns], vec![0; columns]);
        vectorized(
            #[inline(always)]
            || {
                if weights.orientation.transposed {
                    for (largest, column) in largest.iter_mut().zip(matrix.chunks_exact(channels.max(1))) {
                        *largest = column.iter().map(magnitude).fold(0, u32::max);
                    }
                } else {
                    for row in matrix.chunks_exact(columns.max(1)) {
                        largest
                            .iter_mut()
                            .zip(row)
                            .for_each(|(largest, value)| *largest = magnitude(value).max(*largest));
                    }
                }
            },
        );
        largest
    });
    Ok((0..columns).map(|at| f32::from_bits(per_offset.iter().fold(0, |all, own| own[at].max(all)))).collect())
}

/// Each row of `x` as `depth` words and a tail.
pub(super) fn quantize_rows<I: Integers, T: Float<Wide = f32>>(x: &View, depth: usize) -> Result<Vec<[u8; 4]>> {
    let ((rows, channels), x) = (x.dims2()?, &*read::<T>(x)?);
    fill_rows(
        rows,
        depth + 2,
        #[inline(always)]
        |row, out| quantize::<I, T>(&x[row * channels..][..channels], out),
    )
}

/// Writes a row's words and its tail. A row that is not finite gets a scale that is not, so it cannot pass unseen.
#[inline(always)]
fn quantize<I: Integers, T: Float<Wide = f32>>(values: &[T], out: &mut [[u8; 4]]) {
    /// Adding this leaves the nearest whole number in the low bits of a float.
    const ROUNDER: f32 = 12_582_912.0;
    let largest = f32::from_bits(values.iter().fold(0, |largest, value| largest.max(magnitude(value))));
    let steps_per_unit = if largest > 1e-30 { LARGEST / largest } else { 0.0 };
    let (words, tail) = out.split_at_mut(out.len() - 2);
    let mut total = 0i32;
    for (bytes, value) in words.as_flattened_mut().chunks_exact_mut(4 / I::GROUP).zip(values) {
        let steps =
            ((value.widen() * steps_per_unit + ROUNDER).to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32);
        I::put(bytes, steps);
        total = total.wrapping_add(steps);
    }
    tail[0] = total.wrapping_mul(-I::WEIGHT_BIAS).to_le_bytes();
    tail[1] = (largest / LARGEST).to_le_bytes();
}
