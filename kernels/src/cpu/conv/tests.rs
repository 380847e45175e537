//! Every microkernel that this CPU can run, and a portable one with the tiles of each that it may not, against a
//! naive sum in `f64`.

use candle_core::Device;

use super::int8::IntegerKernel;
use super::*;
use crate::MISSING;

/// Output rows, offsets, input channels and output channels around every tile, panel, chunk and block size.
const SIZES: [(usize, usize, usize, usize); 12] = [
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

fn assert_exact(got: &Tensor, want: &[f64], kernel: &str) -> Result<()> {
    let want = cast(&Tensor::new(want, &Device::Cpu)?.to_dtype(DType::F32)?, got.dtype())?;
    let values = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
    assert!(values(got)? == values(&want)?, "{kernel} is wrong for {got:?}");
    Ok(())
}

type Convolve<F> = fn(Microkernel<F>, &PairLists, &Tensor, Weights, &Epilogue) -> Result<Tensor>;

fn check_floats<F: Format, T: Float<Wide = F::Sum>>(kernels: &[Microkernel<F>], convolve: Convolve<F>) -> Result<()> {
    for size in SIZES {
        let case = case(size)?;
        let (x, upstream) = (case.x.to_dtype(T::DTYPE)?, case.upstream.to_dtype(T::DTYPE)?);
        let stored = case.weights.to_dtype(T::DTYPE)?;
        let backwards: Vec<_> = (0..size.1 as u32).rev().collect();
        let turned = crate::rows::gather(&stored.transpose(1, 2)?, &Tensor::new(backwards, &Device::Cpu)?)?;
        for &kernel in kernels {
            for weights in
                [Weights::new(&stored), Weights { transposed: true, mirrored: true, ..Weights::new(&turned) }]
            {
                assert_exact(
                    &convolve(kernel, &case.pairs, &x, weights, &Epilogue::default())?,
                    &case.output,
                    kernel.name,
                )?;
            }
            let got = gradient::weight_gradient::<F, T>(kernel, &case.pairs, &x, &upstream)?;
            assert_exact(&got, &case.weight_gradient, kernel.name)?;
        }
    }
    Ok(())
}

#[test]
fn f32_kernels_match_the_reference() -> Result<()> {
    let kernels = [native().f32, vec![portable::kernel::<_, 4, 2>(), portable::kernel::<_, 16, 4>()]].concat();
    println!("f32 kernels: {:?}", kernels.iter().map(|kernel| kernel.name).collect::<Vec<_>>());
    check_floats::<_, f32>(&kernels, convolve_plain::<f32, f32>)
}

#[test]
fn f64_kernel_matches_the_reference() -> Result<()> {
    check_floats::<_, f64>(&[best_f64()], convolve_plain::<f64, f64>)
}

#[test]
fn bf16_kernels_match_the_reference() -> Result<()> {
    check_floats::<_, bf16>(&[native().bf16, vec![portable::kernel::<_, 16, 4>()]].concat(), convolve_bf16)?;
    check_floats::<_, bf16>(&[best_f32()], convolve_plain::<f32, bf16>)
}

#[test]
fn int8_kernels_match_the_reference() -> Result<()> {
    let words = [native().i16, vec![portable::kernel::<_, 4, 2>()]].concat().into_iter().map(IntegerKernel::Words);
    let bytes = [native().i8, vec![portable::kernel::<_, 16, 4>()]].concat().into_iter().map(IntegerKernel::Bytes);
    for kernel in words.chain(bytes) {
        for size in SIZES {
            let case = case(size)?;
            let weights = Int8Weights::for_kernel(kernel, Weights::new(&case.weights))?;
            let got = weights.convolve(&case.pairs, &case.x.to_dtype(DType::F32)?, &Epilogue::default())?;
            assert_exact(&got, &case.output, "int8")?;
        }
    }
    Ok(())
}

#[test]
fn int8_does_not_saturate_on_extreme_values() -> Result<()> {
    let (x, weights) =
        (Tensor::full(-127f32, (1, 512), &Device::Cpu)?, Tensor::full(127f32, (1, 512, 1), &Device::Cpu)?);
    let got = Int8Weights::new(Weights::new(&weights))?.convolve(
        &PairLists::identity(1),
        &x.contiguous()?,
        &Epilogue::default(),
    )?;
    assert_exact(&got, &[-127.0 * 127.0 * 512.0], "int8")
}
