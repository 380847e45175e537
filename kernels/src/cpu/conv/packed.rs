//! Packed weights in any format, and the convolution of features with them.

use std::borrow::Cow;

use candle_core::{DType, Result, Tensor, bail};
use half::{bf16, f16};

use super::format::{Bf16Pairs, BiasedQuads, Format, I8Quads, I16Pairs, Integers, Plain};
use super::kernel::IntegerKernel;
use super::pack::Panels;
use super::pairs::PairLists;
use super::sink::with_sink;
use super::{forward, int8};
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
            DType::BF16 if !context.kernels.narrow().bf16.is_empty() => Self::Bf16,
            _ => Self::F32,
        }
    }
}

pub(crate) struct Packed(Formats);

enum Formats {
    F32(Panels<Plain<f32>>),
    F64(Panels<Plain<f64>>),
    Bf16(Panels<Bf16Pairs>),
    Signed(Panels<I8Quads>),
    Biased(Panels<BiasedQuads>),
    Widened(Panels<I16Pairs>),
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
        Ok(Self(match kind {
            Kind::F64 => Formats::F64(Panels::new::<f64>(kernels.f64.forward.clone(), weights, scratch)?),
            Kind::F32 => {
                Formats::F32(with_narrow!(dtype, T => Panels::new::<T>(kernels.f32.forward.clone(), weights, scratch)?))
            }
            Kind::Bf16 => Formats::Bf16(
                with_narrow!(dtype, T => Panels::new::<T>(kernels.narrow().bf16[0].clone(), weights, scratch)?),
            ),
            Kind::Int8 => with_narrow!(dtype, T => match &kernels.narrow().int8[0] {
                IntegerKernel::Signed(kernel) => Formats::Signed(int8::pack::<_, T>(kernel, weights, scratch)?),
                IntegerKernel::Biased(kernel) => Formats::Biased(int8::pack::<_, T>(kernel, weights, scratch)?),
                IntegerKernel::Widened(kernel) => Formats::Widened(int8::pack::<_, T>(kernel, weights, scratch)?),
            }),
        }))
    }

    pub(crate) fn recycle(self, context: &Context) {
        match self.0 {
            Formats::F32(panels) => context.scratch.give(panels.words.into_room()),
            Formats::F64(panels) => context.scratch.give(panels.words.into_room()),
            Formats::Bf16(panels) => context.scratch.give(panels.words.into_room()),
            Formats::Signed(Panels { words, .. })
            | Formats::Biased(Panels { words, .. })
            | Formats::Widened(Panels { words, .. }) => context.scratch.give(words.into_room()),
        }
    }

    /// The `[offsets, in, out]` weights of type `dtype` that were packed for features of that type.
    pub(crate) fn unpack(&self, dtype: DType) -> Result<Tensor> {
        match &self.0 {
            Formats::F32(panels) => with_narrow!(dtype, T => panels.unpack::<T>(|word, _| word)),
            Formats::F64(panels) => panels.unpack::<f64>(|word, _| word),
            Formats::Bf16(panels) => panels.unpack::<bf16>(|word, at| word[at].to_f32()),
            Formats::Signed(_) | Formats::Biased(_) | Formats::Widened(_) => bail!("int8 weights have been rounded"),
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
            Formats::Signed(panels) => with_narrow!(x.dtype(), T => job.integers::<_, T>(panels, out)),
            Formats::Biased(panels) => with_narrow!(x.dtype(), T => job.integers::<_, T>(panels, out)),
            Formats::Widened(panels) => with_narrow!(x.dtype(), T => job.integers::<_, T>(panels, out)),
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
        let x = if T::DTYPE == R::DTYPE { self.x.clone() } else { View::temporary(cast(self.x, R::DTYPE)?) };
        self.run::<_, T>(&read::<R>(&x)?, weights, out)
    }

    fn bf16<'a>(&self, weights: &Panels<Bf16Pairs>, out: Out<'a>) -> Result<View<'a>> {
        let ((rows, channels), x) = (self.x.dims2()?, &*read::<bf16>(self.x)?);
        let pad = |at: usize, out: &mut [bf16]| out[..channels].copy_from_slice(&x[at * channels..][..channels]);
        let padded = if channels == 2 * weights.depth {
            Cow::Borrowed(x)
        } else {
            fill_rows(rows, 2 * weights.depth, pad)?.into()
        };
        self.run::<_, bf16>(padded.as_chunks().0, weights, out)
    }

    fn integers<'a, I: Integers, T: Float<Wide = f32>>(&self, weights: &Panels<I>, out: Out<'a>) -> Result<View<'a>> {
        self.run::<I, T>(&int8::quantize_rows::<I, T>(self.x, weights.depth)?, weights, out)
    }

    fn run<'a, F: Format, T: Float<Wide = F::Sum>>(
        &self,
        rows: &[F::Word],
        weights: &Panels<F>,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        let shape = [self.pairs.order().len(), weights.columns];
        // SAFETY: the convolution stores every row and column.
        unsafe {
            with_sink::<T>(self.epilogue, &weights.units, shape, out, &|sink| {
                forward::convolve(self.scratch, self.pairs, rows, weights, sink)
            })
        }
    }
}
