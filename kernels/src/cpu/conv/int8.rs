//! Inference on 8-bit integers: one scale per output channel for the weights, and one per row for the features.

use std::mem::MaybeUninit;
use std::sync::Arc;

use candle_core::{Result, bail};

use super::format::Integers;
use super::kernel::Microkernel;
use super::pack::Panels;
use crate::View;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::lanes::each;
use crate::cpu::memory::{read, write_rows};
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
    kernel: &Arc<dyn Microkernel<I>>,
    weights: &Matrices,
    scratch: Option<&Scratch>,
) -> Result<Panels<I>> {
    let largest = largest_per_column::<T>(weights)?;
    if largest.iter().any(|value| !value.is_finite()) {
        bail!("int8: the weights are not all finite")
    }
    // The epilogue divides by a unit, so a dead channel must not have a vanishing one.
    let units = largest.iter().map(|&largest| (largest / LARGEST).max(1e-20)).collect();
    Panels::in_units::<T>(
        kernel.clone(),
        weights,
        scratch,
        units,
        #[inline(always)]
        |value, unit| (value / unit).round_ties_even(),
    )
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
    // SAFETY: `quantize` writes the whole row.
    unsafe {
        write_rows(
            rows,
            depth + 2,
            #[inline(always)]
            |row, out| quantize::<I, T>(&x[row * channels..][..channels], out),
        )
    }
}

/// Writes all of a row's words and its tail. A row that is not finite gets a scale that is not, so it cannot pass unseen.
#[inline(always)]
pub(super) fn quantize<I: Integers, T: Float<Wide = f32>>(values: &[T], out: &mut [MaybeUninit<[u8; 4]>]) {
    const LANES: usize = 16;
    /// Adding this leaves the nearest whole number in the low bits of a float.
    const ROUNDER: f32 = 12_582_912.0;
    let (whole, rest) = values.as_chunks::<LANES>();
    let last = (!rest.is_empty()).then(|| each::<LANES, T>(|lane| rest.get(lane).copied().unwrap_or_default()));
    let largest = f32::from_bits(values.iter().map(magnitude).fold(0, u32::max));
    let steps_per_unit = if largest > 1e-30 { LARGEST / largest } else { 0.0 };

    let (mut totals, (words, tail)) = ([0i32; LANES], out.split_at_mut(out.len() - 2));
    let mut round = |values: &[T; LANES]| {
        let rounded = |lane: usize| (values[lane].widen() * steps_per_unit + ROUNDER).to_bits() as i32;
        let (steps, mut words) =
            (each::<LANES, _>(|lane| rounded(lane).wrapping_sub(ROUNDER.to_bits() as i32)), [[0; 4]; LANES / 2]);
        totals = each(|lane| totals[lane].wrapping_add(steps[lane]));
        for (lane, steps) in steps.into_iter().enumerate() {
            I::put(&mut words.as_flattened_mut()[lane * (4 / I::GROUP)..][..4 / I::GROUP], steps);
        }
        words
    };
    let (first, padding) = words.split_at_mut(whole.len() * LANES / I::GROUP);
    for (at, values) in whole.iter().enumerate() {
        first[at * LANES / I::GROUP..][..LANES / I::GROUP].write_copy_of_slice(&round(values)[..LANES / I::GROUP]);
    }
    if !padding.is_empty() {
        padding.write_copy_of_slice(&round(&last.unwrap_or_default())[..padding.len()]);
    }
    let total = totals.into_iter().fold(0, i32::wrapping_add);
    tail.write_copy_of_slice(&[total.wrapping_mul(-I::WEIGHT_BIAS).to_le_bytes(), (largest / LARGEST).to_le_bytes()]);
}
