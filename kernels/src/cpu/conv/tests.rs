//! Every microkernel that this CPU can run, and a portable one with the tiles of each that it may not, against a
//! naive sum in `f64`.

use candle_core::{Device, Tensor};

use super::choice::{Wanted, native};
use super::format::I8Quads;
use super::kernel::{IntegerKernel, Narrow};
use super::registers::portable::Portable;
use super::registers::{OuterProducts, Registers, Wide, blocks};
use super::tiles::Tiles;
use super::tiles::emulated::Emulated;
use super::*;
use crate::MISSING;
use crate::cpu::attention::tests as attention;
use crate::types::conv::{Matrices, Orientation, Precision};
use crate::types::norm::Epilogue;

/// Output rows, offsets, input channels and output channels around every tile, panel, chunk and block size.
const SIZES: [(usize, usize, usize, usize); 17] = [
    (0, 2, 3, 4),
    (1, 1, 1, 1),
    (5, 3, 0, 2),
    (7, 2, 2, 7),
    (8, 27, 3, 17),
    (13, 5, 17, 33),
    (50, 2, 65, 49),
    (257, 3, 5, 64),
    (300, 1, 33, 65),
    (90, 2, 100, 130),
    (1100, 2, 8, 24),
    (5000, 1, 7, 9),
    (70, 3, 96, 96),
    (40, 9, 200, 290),
    (9000, 3, 16, 32),
    (700, 2, 5, 128),
    (400, 1, 150, 129),
];

struct Case {
    pairs: PairLists,
    x: Tensor,
    weights: Tensor,
    upstream: Tensor,
    output: Vec<f64>,
    weight_gradient: Vec<f64>,
}

/// Values are small whole numbers, and each row of `x` and column of the weights reaches 127, so that every format
/// holds them exactly and every sum is exact.
fn case((rows, offsets, channels, columns): (usize, usize, usize, usize)) -> Result<Case> {
    let mut state = (rows * 31 + columns) as u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let inputs = rows / 2 + 3;
    let table: Vec<_> =
        (0..rows * offsets).map(|_| if below(3) == 0 { MISSING } else { below(inputs) as u32 }).collect();
    let mut values = |len: usize, limit: usize| (0..len).map(|_| below(2 * limit + 1) as f64 - limit as f64).collect();
    let (mut x, mut weights): (Vec<f64>, Vec<f64>) =
        (values(inputs * channels, 127), values(offsets * channels * columns, 127));
    let upstream: Vec<f64> = values(rows * columns, 9);
    x.iter_mut().step_by(channels.max(1)).for_each(|value| *value = -127.0);
    weights.iter_mut().take(columns).for_each(|value| *value = 127.0);

    let (mut output, mut weight_gradient) = (vec![0.0; rows * columns], vec![0.0; weights.len()]);
    for (at, &input) in table.iter().enumerate().filter(|&(_, &input)| input != MISSING) {
        let (row, offset) = (at / offsets, at % offsets);
        for (channel, column) in (0..channels).flat_map(|channel| (0..columns).map(move |column| (channel, column))) {
            let (value, weight) =
                (x[input as usize * channels + channel], (offset * channels + channel) * columns + column);
            output[row * columns + column] += value * weights[weight];
            weight_gradient[weight] += value * upstream[row * columns + column];
        }
    }
    Ok(Case {
        pairs: PairLists::from_table(&Tensor::from_vec(table, (rows, offsets), &Device::Cpu)?, inputs)?,
        x: Tensor::from_vec(x, (inputs, channels), &Device::Cpu)?,
        weights: Tensor::from_vec(weights, (offsets, channels, columns), &Device::Cpu)?,
        upstream: Tensor::from_vec(upstream, (rows, columns), &Device::Cpu)?,
        output,
        weight_gradient,
    })
}

fn assert_exact(got: &View, want: &[f64], kernel: &str) -> Result<()> {
    let want = Tensor::new(want, &Device::Cpu)?.to_dtype(DType::F32)?.to_dtype(got.dtype())?;
    let values = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
    assert!(values(&got.to_tensor()?)? == values(&want)?, "{kernel} is wrong for {got:?}");
    Ok(())
}

fn convolve(
    context: &Context,
    pairs: &PairLists,
    x: &View,
    weights: &Matrices,
    how: Precision,
) -> Result<View<'static>> {
    let packed = Packed::new(context, weights, Kind::for_features(context, x.dtype(), how), true)?;
    if how == Precision::Native && weights.orientation == Orientation::default() {
        let given = weights.values.to_tensor()?.flatten_all()?.to_dtype(DType::F64)?.to_vec1()?;
        assert_exact(&packed.unpack(x.dtype())?.into(), &given, "unpacking")?;
    }
    let output = packed.convolve(context, pairs, x, &Epilogue::default(), Out::fresh());
    packed.recycle(context);
    output
}

/// One context serves every size, so that each finds the scratch memory of the last.
fn check(name: &str, kernels: Microkernels, dtype: DType, precision: Precision) -> Result<()> {
    println!("{name} for {dtype:?} at {precision:?}");
    let context = Context { kernels, ..Context::default() };
    for size in SIZES {
        let case = case(size)?;
        let (x, upstream) = (case.x.to_dtype(dtype)?.into(), case.upstream.to_dtype(dtype)?.into());
        let stored = case.weights.to_dtype(dtype)?;
        let backwards: Vec<_> = (0..size.1 as u32).rev().collect();
        let turned = crate::rows::gather(&stored.transpose(1, 2)?, &Tensor::new(backwards, &Device::Cpu)?)?;
        for (values, turned) in [(stored, false), (turned, true)] {
            let orientation = Orientation { transposed: turned, mirrored: turned };
            let weights = Matrices { values: values.into(), orientation };
            assert_exact(&convolve(&context, &case.pairs, &x, &weights, precision)?, &case.output, name)?;
        }
        if precision != Precision::Int8 {
            let got = weight_gradient(&context, &case.pairs, &x, &upstream, Out::fresh())?;
            assert_exact(&got, &case.weight_gradient, name)?;
        }
    }
    Ok(())
}

fn with_narrow(narrow: Narrow) -> Microkernels {
    Microkernels { narrow: narrow.into(), ..Default::default() }
}

#[test]
fn f32_kernels_match_the_reference() -> Result<()> {
    let portable = [Wide::of::<Portable<_, 4, 2>>(), Wide::of::<Portable<_, 16, 4>>()];
    native::f32().into_iter().chain(portable.into_iter().flatten()).try_for_each(|f32| {
        attention::check_forward::<_, f32>(&f32.dense, 1e-5)?;
        attention::check_backward(&f32.dense)?;
        check(f32.forward.name(), Microkernels { f32, ..Default::default() }, DType::F32, Precision::Native)
    })
}

#[test]
fn f64_kernel_matches_the_reference() -> Result<()> {
    attention::check_forward::<_, f64>(Microkernels::default().dense_f64(), 1e-13)?;
    check("portable", Microkernels::default(), DType::F64, Precision::Native)
}

#[test]
fn bf16_kernels_match_the_reference() -> Result<()> {
    let Narrow { mut bf16, mut bf16_gradient, bf16_dense, .. } = native::narrow(Wanted::All);
    for kernel in bf16_dense.into_iter().chain(Dense::of::<Portable<_, 16, 4>>()) {
        attention::check_forward::<_, half::bf16>(&kernel, 1e-2)?;
    }
    bf16.push(Registers::of::<Portable<_, 16, 4>>().unwrap());
    bf16.push(Tiles::<Emulated>::new().unwrap());
    bf16.push(Registers::of_blocks::<blocks::Portable<_>>().unwrap());
    bf16_gradient.push(OuterProducts::of::<Portable<_, 16, 4>>().unwrap());
    bf16_gradient.push(Tiles::<Emulated>::new().unwrap());
    // Each kernel of either list comes first once. In the end both are empty, and the features are widened.
    (0..=bf16.len()).try_for_each(|first| {
        let bf16_gradient = bf16_gradient.iter().skip(first).cloned().collect();
        let narrow = Narrow { bf16: bf16[first..].to_vec(), bf16_gradient, ..Default::default() };
        let name = narrow.bf16.first().map_or("widened", |kernel| kernel.name());
        check(name, with_narrow(narrow), DType::BF16, Precision::Native)
    })
}

#[test]
fn int8_kernels_match_the_reference() -> Result<()> {
    let portable = [
        IntegerKernel::Widened(Registers::of::<Portable<_, 4, 2>>().unwrap()),
        IntegerKernel::Biased(Registers::of::<Portable<_, 16, 4>>().unwrap()),
        IntegerKernel::Signed(Registers::of::<Portable<_, 4, 4>>().unwrap()),
        IntegerKernel::Signed(Registers::of_blocks::<blocks::Portable<I8Quads>>().unwrap()),
        IntegerKernel::Signed(Tiles::<Emulated>::new().unwrap()),
    ];
    native::narrow(Wanted::All).int8.into_iter().chain(portable).try_for_each(|kernel| {
        let name = match &kernel {
            IntegerKernel::Signed(kernel) => kernel.name(),
            IntegerKernel::Biased(kernel) => kernel.name(),
            IntegerKernel::Widened(kernel) => kernel.name(),
        };
        check(name, with_narrow(Narrow { int8: vec![kernel], ..Default::default() }), DType::F32, Precision::Int8)
    })
}

#[test]
fn int8_does_not_saturate_on_extreme_values() -> Result<()> {
    let (x, values) = (View::of(&[-127f32; 512], (1, 512))?, View::of(&[127f32; 512], (1, 512, 1))?);
    let weights = Matrices { values, orientation: Orientation::default() };
    let got = convolve(&Context::default(), &PairLists::identity(1), &x, &weights, Precision::Int8)?;
    assert_exact(&got, &[-127.0 * 127.0 * 512.0], "int8")
}
