//! What the integration tests share.
#![allow(dead_code)]

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::Window;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

/// The CPU, and with the `cuda` feature the first GPU.
pub fn devices() -> Vec<Device> {
    let gpu = cfg!(feature = "cuda").then(|| Device::new_cuda(0).expect("the cuda feature needs a GPU to test on"));
    std::iter::once(Device::Cpu).chain(gpu).collect()
}

/// Runs a test body on each of the [`devices`].
pub fn on_each_device(test: impl Fn(&Device) -> Result<()>) -> Result<()> {
    devices()
        .iter()
        .try_for_each(|device| test(device).map_err(|error| error.context(format!("on {:?}", device.location()))))
}

pub fn halving() -> Window {
    Window::cube([2; 3]).stride(2)
}

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// Uniform values from -1 to 1, the same for a seed on every device.
pub fn random(shape: &[usize], seed: u64, dtype: DType, device: &Device) -> Result<Tensor> {
    let mut rng = rng(seed);
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.0)).collect();
    Tensor::from_vec(values, shape, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

/// Every element, in row-major order.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.detach().to_device(&Device::Cpu)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// The largest difference over the largest wanted magnitude; infinite if the lengths differ or anything is NaN.
pub fn relative_error(got: &[f64], want: &[f64]) -> f64 {
    let differences = got.iter().zip(want).map(|(got, want)| (got - want).abs());
    let worst = differences
        .fold(0f64, |worst, difference| if difference.is_nan() { f64::INFINITY } else { worst.max(difference) });
    if got.len() == want.len() {
        worst / want.iter().fold(1e-30, |top: f64, value| top.max(value.abs()))
    } else {
        f64::INFINITY
    }
}

#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) -> Result<()> {
    assert_eq!(got.dims(), want.dims());
    let error = relative_error(&values(got)?, &values(want)?);
    assert!(error <= tolerance, "the error is {error:e}, above {tolerance:e}, for {got:?}");
    Ok(())
}

/// Requires an error whose message holds each of `parts`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("there was no error about {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} are not all in: {error}");
}

/// Checks the gradients of `op` for `f64` inputs against central differences along random directions.
///
/// Each input is tracked alone, then all together; matrices are passed as strided, offset views.
pub fn check_gradients(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    let device = inputs[0].device();
    let score = |inputs: &[Tensor]| {
        let output = op(&inputs.iter().map(awkward_view).collect::<Result<Vec<_>>>()?)?;
        (&output * random(output.dims(), 99, DType::F64, device)?)?.sum_all()
    };
    let variables = inputs.iter().map(Var::from_tensor).collect::<Result<Vec<_>>>()?;
    let together =
        score(&variables.iter().map(|variable| variable.as_tensor().clone()).collect::<Vec<_>>())?.backward()?;
    for (index, variable) in variables.iter().enumerate() {
        let with = |input: Tensor| score(&[&inputs[..index], &[input], &inputs[index + 1..]].concat());
        let alone = with(variable.as_tensor().clone())?.backward()?;
        let [alone, together] =
            [&alone, &together].map(|all| all.get(variable).unwrap_or_else(|| panic!("input {index} has no gradient")));
        assert_close(alone, together, 1e-12)?;
        for seed in 0..2 {
            let step = (random(variable.dims(), 7 + seed, DType::F64, device)? * 1e-7)?;
            let [above, below] =
                [&inputs[index] + &step, &inputs[index] - &step].map(|moved| with(moved?)?.to_scalar::<f64>());
            let (measured, predicted) =
                ((above? - below?) / 2e-7, (alone * step)?.sum_all()?.to_scalar::<f64>()? / 1e-7);
            assert!(
                (measured - predicted).abs() <= 1e-5 * measured.abs().max(1.0),
                "input {index}: the slope is {measured}, not {predicted}"
            );
        }
    }
    Ok(())
}

/// The same matrix, stored by columns and after other data.
pub fn awkward_view(tensor: &Tensor) -> Result<Tensor> {
    let &[_, columns] = tensor.dims() else { return Ok(tensor.clone()) };
    if tensor.elem_count() == 0 {
        return Ok(tensor.clone());
    }
    let turned = tensor.t()?.contiguous()?;
    Tensor::cat(&[&turned.detach(), &turned], 0)?.narrow(0, columns, columns)?.t()
}

/// About `rows` distinct coordinates in two batch items, filling a third of a box around the origin, in random order.
pub fn cloud(rows: usize, dimension: usize, seed: u64, device: &Device) -> Result<Tensor> {
    let (mut rng, side) = (rng(seed), (1.5 * rows as f64).powf(1.0 / dimension as f64).ceil() as i32);
    let mut seen = std::collections::HashSet::new();
    let row = |_| {
        (0..=dimension)
            .map(|axis| if axis == 0 { 2 * rng.random_range(0..2) } else { rng.random_range(0..side) - side / 2 })
            .collect()
    };
    let rows: Vec<Vec<i32>> = (0..rows).map(row).filter(|row: &Vec<i32>| seen.insert(row.clone())).collect();
    Tensor::from_vec(rows.concat(), (rows.len(), 1 + dimension), device)
}

/// The sum of all elements. candle cannot start a backward pass from an empty tensor on a GPU, so this adds a zero.
pub fn total(tensor: &Tensor) -> Result<Tensor> {
    Tensor::cat(&[tensor.flatten_all()?, Tensor::zeros(1, tensor.dtype(), tensor.device())?], 0)?.sum_all()
}

pub fn assert_same_on_any_threads(what: &str, work: impl Fn() -> Result<Vec<u64>> + Sync) -> Result<()> {
    let on =
        |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads start").install(&work);
    let single = on(1)?;
    assert!(!single.is_empty() && on(2)? == single && on(5)? == single, "{what} depends on the threads");
    Ok(())
}
