//! Packed weights in any format, and the convolution of features with them.

use std::borrow::Cow;

use candle_core::{DType, Result, Tensor, bail};
use half::{bf16, f16};

use super::format::{Bf16Pairs, I8Quads, I16Pairs, Integers, Plain};
use super::forward::{self, Rows};
use super::int8;
use super::pack::Panels;
use super::pairs::PairLists;
use crate::cpu::context::{Context, Scratch};
use crate::cpu::float::{Float, Real};
use crate::cpu::memory::{fill_rows, read};
use crate::cpu::rows::cast;
use crate::types::conv::{Matrices, Precision};
use crate::types::norm::Epilogue;
use crate::{Out, View};

/// The numbers that a microkernel multiplies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    F32,
    F64,
    Bf16,
    Int8,
}

impl Kind {
    pub(crate) fn for_features(context: &Context, dtype: DType, precision: Precision) -> Self {
        match dtype {
            _ if precision == Precision::Int8 => Self::Int8,
            DType::F64 => Self::F64,
            DType::BF16 if context.kernels.bf16.is_some() => Self::Bf16,
            _ => Self::F32,
        }
    }
}

pub(crate) struct Packed(Formats);

enum Formats {
    F32(Panels<Plain<f32>>),
    F64(Panels<Plain<f64>>),
    Bf16(Panels<Bf16Pairs>),
    Words(Panels<I16Pairs>),
    Bytes(Panels<I8Quads>),
}

/// Evaluates `$body` with `$T` standing for `$dtype`, a type that is computed in `f32`.
macro_rules! with_narrow {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_types!($dtype, $T => $body, F32: f32, BF16: bf16, F16: f16)
    };
}

impl Packed {
    /// Weights for one product are packed in `scratch` memory, to which [`recycle`](Self::recycle) returns it.
    pub(crate) fn new(context: &Context, weights: &Matrices, kind: Kind, scratch: bool) -> Result<Self> {
        let (kernels, scratch, dtype) = (&context.kernels, scratch.then_some(&context.scratch), weights.values.dtype());
        Ok(Self(match (kind, kernels.bf16, kernels.i8) {
            (Kind::F64, ..) => Formats::F64(Panels::new::<f64>(kernels.f64, weights, scratch, |_, value| value)?),
            (Kind::Bf16, Some(kernel), _) => {
                Formats::Bf16(with_narrow!(dtype, T => Panels::new::<T>(kernel, weights, scratch, |_, value| value)?))
            }
            (Kind::F32 | Kind::Bf16, ..) => Formats::F32(
                with_narrow!(dtype, T => Panels::new::<T>(kernels.f32, weights, scratch, |_, value| value)?),
            ),
            (Kind::Int8, _, Some(kernel)) => {
                Formats::Bytes(with_narrow!(dtype, T => int8::pack::<_, T>(kernel, weights, scratch)?))
            }
            (Kind::Int8, _, None) => {
                Formats::Words(with_narrow!(dtype, T => int8::pack::<_, T>(kernels.i16, weights, scratch)?))
            }
        }))
    }

    pub(crate) fn recycle(self, context: &Context) {
        match self.0 {
            Formats::F32(panels) => context.scratch.give(panels.words.into_room()),
            Formats::F64(panels) => context.scratch.give(panels.words.into_room()),
            Formats::Bf16(panels) => context.scratch.give(panels.words.into_room()),
            Formats::Words(panels) => context.scratch.give(panels.words.into_room()),
            Formats::Bytes(panels) => context.scratch.give(panels.words.into_room()),
        }
    }

    /// The `[offsets, in, out]` weights of type `dtype` that were packed for features of that type.
    pub(crate) fn unpack(&self, dtype: DType) -> Result<Tensor> {
        match &self.0 {
            Formats::F32(panels) => with_narrow!(dtype, T => panels.unpack::<T>(|word, _| word)),
            Formats::F64(panels) => panels.unpack::<f64>(|word, _| word),
            Formats::Bf16(panels) => panels.unpack::<bf16>(|word, at| word[at].to_f32()),
            Formats::Words(_) | Formats::Bytes(_) => bail!("int8 weights have been rounded"),
        }
    }

    pub(crate) fn convolve<'a>(
        &self,
        context: &Context,
        pairs: &PairLists,
        x: &View,
        epilogue: &Epilogue,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        let job = Job { scratch: &context.scratch, pairs, x, epilogue };
        match &self.0 {
            Formats::F32(panels) => with_narrow!(x.dtype(), T => job.plain::<f32, T>(panels, out)),
            Formats::F64(panels) => job.plain::<f64, f64>(panels, out),
            Formats::Bf16(panels) => job.bf16(panels, out),
            Formats::Words(panels) => with_narrow!(x.dtype(), T => job.integers::<_, T>(panels, out)),
            Formats::Bytes(panels) => with_narrow!(x.dtype(), T => job.integers::<_, T>(panels, out)),
        }
    }
}

/// A convolution whose features have yet to become the words of a format.
struct Job<'a> {
    scratch: &'a Scratch,
    pairs: &'a PairLists,
    x: &'a View<'a>,
    epilogue: &'a Epilogue<'a>,
}

impl Job<'_> {
    /// Features of type `T` through a kernel for its wide type `R`.
    fn plain<'a, R: Real, T: Float<Wide = R>>(&self, weights: &Panels<Plain<R>>, out: Out<'a>) -> Result<View<'a>> {
        let x = if T::DTYPE == R::DTYPE { self.x.clone() } else { cast(self.x, R::DTYPE)?.into() };
        let rows = Rows { words: &read::<R>(&x)?, stride: x.dim(1)? };
        forward::convolve::<_, T>(self.scratch, self.pairs, rows, weights, self.epilogue, out)
    }

    fn bf16<'a>(&self, weights: &Panels<Bf16Pairs>, out: Out<'a>) -> Result<View<'a>> {
        let ((rows, channels), x) = (self.x.dims2()?, &*read::<bf16>(self.x)?);
        let even = if channels % 2 == 0 {
            Cow::Borrowed(x)
        } else {
            fill_rows(rows, channels + 1, |at, out| out[..channels].copy_from_slice(&x[at * channels..][..channels]))?
                .into()
        };
        let rows = Rows { words: even.as_chunks().0, stride: channels.div_ceil(2) };
        forward::convolve::<_, bf16>(self.scratch, self.pairs, rows, weights, self.epilogue, out)
    }

    fn integers<'a, I: Integers, T: Float<Wide = f32>>(&self, weights: &Panels<I>, out: Out<'a>) -> Result<View<'a>> {
        let rows = Rows { words: &int8::quantize_rows::<I, T>(self.x, weights.depth)?, stride: weights.depth + 2 };
        forward::convolve::<I, T>(self.scratch, self.pairs, rows, weights, self.epilogue, out)
    }
}
