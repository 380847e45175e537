//! Each dense kernel against a naive attention in `f64`. The suite of the convolution calls these with its kernels.

use candle_core::{DType, Device, Error, Result, Tensor, Var};

use super::{backward, forward};
use crate::coordinates::CoordinateSet;
use crate::cpu::conv::{Dense, Format, Plain};
use crate::cpu::float::Float;
use crate::curves::{Cells, Curve, Patches};
use crate::types::curves::Heads;

/// Rows, the size of a patch and the width of a head, around every tile and block.
const SIZES: [(usize, usize, usize); 5] = [(1, 4, 1), (70, 16, 7), (333, 200, 16), (131, 1024, 18), (40, 33, 70)];
const HEADS: usize = 2;

/// Values that `bf16` holds exactly.
fn values(rows: usize, columns: usize) -> Result<Tensor> {
    let value = |at: usize| (at * at % 251) as f64 / 64.0 - 2.0;
    Tensor::from_iter((rows..).take(rows * columns).map(value), &Device::Cpu)?.reshape((rows, columns))
}

/// The patches of a line of voxels, its `qkv`, and their output.
fn case((rows, size, width): (usize, usize, usize)) -> Result<(Patches, Tensor, Tensor)> {
    let line = Tensor::from_iter((0..rows as i32).flat_map(|z| [0, 0, 0, z]), &Device::Cpu)?.reshape((rows, 4))?;
    let patches = Cells::of(&CoordinateSet::new("test", &line, &[1; 3])?.0)?.order(Curve::Z, 9)?.patches(size)?;
    let qkv = Var::from_tensor(&values(rows, 3 * HEADS * width)?)?.into_inner();
    let parts = qkv.reshape((rows, 3, HEADS, width))?.permute((1, 2, 0, 3))?;
    let outputs = patches.list().iter().map(|patch| {
        let part = |at, rows: &std::ops::Range<usize>| parts.get(at)?.narrow(1, rows.start, rows.len())?.contiguous();
        let weights = (part(0, &patch.queries)?.matmul(&part(1, &patch.keys)?.t()?)? / (width as f64).sqrt())?.exp()?;
        weights
            .broadcast_div(&weights.sum_keepdim(2)?)?
            .matmul(&part(2, &patch.keys)?)?
            .transpose(0, 1)?
            .flatten_from(1)
    });
    let output = Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?;
    Ok((patches, qkv, output))
}

fn heads<'a>(patches: &'a Patches, qkv: &Tensor, dtype: DType) -> Result<Heads<'a>> {
    let (qkv, width) = (qkv.to_dtype(dtype)?.into(), qkv.dim(1)? / (3 * HEADS));
    Ok(Heads { patches, qkv, count: HEADS, width, table: None, reach: 0 })
}

fn assert_near(got: &Tensor, want: &Tensor, bound: f64) -> Result<()> {
    let errors = (got.to_dtype(DType::F64)? - want)?.flatten_all()?.to_vec1::<f64>()?;
    let bound = bound * want.abs()?.max_all()?.to_scalar::<f64>()?;
    assert!(errors.iter().all(|error| error.abs() <= bound), "for {:?}", want.dims());
    Ok(())
}

pub(crate) fn check_forward<F: Format, T: Float<Wide = F::Sum>>(kernel: &Dense<F>, bound: f64) -> Result<()> {
    SIZES.into_iter().try_for_each(|sizes| {
        let (patches, qkv, output) = case(sizes)?;
        let attend =
            |qkv: &Tensor| Ok::<_, Error>(forward::run::<F, T>(kernel, &heads(&patches, qkv, T::DTYPE)?)?.output);
        // A NaN in the first query, key or value must show.
        let spoil = |third: usize| {
            let at = third * HEADS * sizes.2;
            qkv.slice_assign(&[0..1, at..at + 1], &Tensor::new(&[[f64::from_bits(!0)]], &Device::Cpu)?)
        };
        for spoilt in &[spoil(0)?, spoil(1)?, spoil(2)?] {
            assert!(attend(spoilt)?.to_dtype(DType::F64)?.to_vec2::<f64>()?[0][0].is_nan());
        }
        assert_near(&attend(&qkv)?, &output, bound)
    })
}

pub(crate) fn check_backward(kernel: &Dense<Plain<f32>>) -> Result<()> {
    SIZES.into_iter().try_for_each(|sizes| {
        let (patches, qkv, output) = case(sizes)?;
        let (heads, gradient) = (heads(&patches, &qkv, DType::F32)?, values(output.dim(0)?, output.dim(1)?)?);
        let attended = forward::run::<_, f32>(kernel, &heads)?;
        let (got, _) = backward::run::<_, f32>(kernel, &heads, &attended, &gradient.to_dtype(DType::F32)?.into())?;
        assert_near(&got, (output * gradient)?.backward()?.get(&qkv).expect("it is a variable"), 1e-5)
    })
}
