//! Inference on 8-bit integers: one scale per output channel for the weights, and one per row for the features.

use candle_core::{DType, Result, Tensor, bail};
use half::{bf16, f16};

use super::format::{I8Quads, I16Pairs, Integers};
use super::forward::{self, PackedWeights, Rows};
use super::microkernel::Microkernel;
use super::{PairLists, native, portable};
use crate::conv::Weights;
use crate::cpu::float::Float;
use crate::cpu::memory::{fill_rows, read};
use crate::norm::Epilogue;
use crate::rows::cast;

const LARGEST: f32 = 127.0;
/// More channels could overflow the 32-bit sum of one offset.
const MAX_CHANNELS: usize = i32::MAX as usize / (127 * 127);

/// The weights of a convolution, rounded and packed for this CPU.
pub struct Int8Weights {
    packed: Packed,
    /// The value of one step, per output channel.
    units: Vec<f64>,
    dims: (usize, usize, usize),
}

enum Packed {
    Words(PackedWeights<I16Pairs>),
    Bytes(PackedWeights<I8Quads>),
}

/// Which integer instructions to use.
#[derive(Clone, Copy)]
pub(super) enum IntegerKernel {
    Words(Microkernel<I16Pairs>),
    Bytes(Microkernel<I8Quads>),
}

impl Int8Weights {
    /// Rounds `weights`, which must be on the CPU and finite.
    pub fn new(weights: Weights) -> Result<Self> {
        let native = native();
        let words = native.i16.first().copied().unwrap_or(portable::kernel::<_, 4, 2>());
        Self::for_kernel(native.i8.first().copied().map_or(IntegerKernel::Words(words), IntegerKernel::Bytes), weights)
    }

    pub(super) fn for_kernel(kernel: IntegerKernel, weights: Weights) -> Result<Self> {
        let dims @ (offsets, channels, columns) = weights.dims()?;
        if !weights.tensor.device().is_cpu() {
            bail!("int8 runs on the CPU only; on a GPU use f16 or bf16")
        }
        if channels > MAX_CHANNELS {
            bail!("int8: {channels} input channels are more than the limit of {MAX_CHANNELS}")
        }
        let stored = if weights.transposed { weights.tensor.transpose(1, 2)? } else { weights.tensor.clone() };
        let stored = cast(&stored, DType::F32)?;
        let values = &*read::<f32>(&stored)?;
        if values.iter().any(|value| !value.is_finite()) {
            bail!("int8: the weights are not all finite")
        }
        let mut largest = vec![0f32; columns];
        for row in values.chunks_exact(columns.max(1)) {
            largest.iter_mut().zip(row).for_each(|(largest, value)| *largest = largest.max(value.abs()));
        }
        // The epilogue divides by a unit, so a dead channel must not have a vanishing one.
        let units: Vec<_> = largest.iter().map(|&largest| (largest / LARGEST).max(1e-20)).collect();
        let steps = fill_rows(offsets * channels, columns, |row, out: &mut [f32]| {
            for ((out, value), unit) in out.iter_mut().zip(&values[row * columns..]).zip(&units) {
                *out = (value / unit).round_ties_even();
            }
        })?;
        let steps = crate::cpu::memory::tensor(steps, dims)?;
        let steps = Weights { tensor: &steps, transposed: false, ..weights };
        let packed = match kernel {
            IntegerKernel::Words(kernel) => Packed::Words(PackedWeights::new::<f32>(kernel, steps)?),
            IntegerKernel::Bytes(kernel) => Packed::Bytes(PackedWeights::new::<f32>(kernel, steps)?),
        };
        Ok(Self { packed, units: units.into_iter().map(f64::from).collect(), dims })
    }

    pub(crate) fn dims(&self) -> (usize, usize, usize) {
        self.dims
    }

    pub(crate) fn convolve(&self, pairs: &PairLists, x: &Tensor, epilogue: &Epilogue) -> Result<Tensor> {
        with_types!(x.dtype(), T => match &self.packed {
            Packed::Words(weights) => convolve::<_, T>(pairs, x, weights, &self.units, epilogue),
            Packed::Bytes(weights) => convolve::<_, T>(pairs, x, weights, &self.units, epilogue),
        }, F32: f32, BF16: bf16, F16: f16)
    }
}

fn convolve<I: Integers, T: Float<Wide = f32>>(
    pairs: &PairLists,
    x: &Tensor,
    weights: &PackedWeights<I>,
    units: &[f64],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ((rows, channels), x, depth) = (x.dims2()?, &*read::<T>(x)?, weights.depth());
    let words = fill_rows(
        rows,
        depth + 2,
        #[inline(always)]
        |row, out| quantize::<I, T>(&x[row * channels..][..channels], out),
    )?;
    forward::convolve::<I, T>(pairs, Rows { words: &words, stride: depth + 2 }, weights, Some(units), epilogue)
}

/// Writes a row's words and its tail. A row that is not finite gets a scale that is not, so it cannot pass unseen.
#[inline(always)]
fn quantize<I: Integers, T: Float<Wide = f32>>(values: &[T], out: &mut [[u8; 4]]) {
    /// Adding this leaves the nearest whole number in the low bits of a float.
    const ROUNDER: f32 = 12_582_912.0;
    let magnitude = |value: &T| value.widen().to_bits() & !(1 << 31);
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
