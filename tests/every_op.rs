//! What must hold for every op in the catalogue.

#[allow(dead_code)]
#[path = "../cli/src/commands/check/catalogue/mod.rs"]
mod catalogue;
mod common;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::Precision;
use catalogue::{Check, Trial, checks};
use common::*;

fn trial(voxels: usize, dtype: DType, device: &Device) -> Trial<'_> {
    Trial::new(voxels, dtype, Precision::Native, device)
}

fn for_each_check(test: impl Fn(&Check) -> Result<()>) -> Result<()> {
    checks().try_for_each(|check| {
        println!("{}", check.name);
        test(check).map_err(|error| error.context(check.name))
    })
}

/// With strided inputs, and with only some of them tracked.
#[test]
fn gradients_match_finite_differences() -> Result<()> {
    on_each_device(|device| {
        for_each_check(|check| {
            let mut first = trial(40, DType::F64, device);
            if !(check.op)(&mut first)?.track_op() {
                return Ok(());
            }
            // The catalogue's own values tie, and there a maximum has no slope.
            let untied = |(seed, variable): (u64, &Tensor)| {
                variable.detach() + (random(variable.dims(), seed, DType::F64, device)? / 200.0)?
            };
            check_gradients(&(0..).zip(&first.variables).map(untied).collect::<Result<Vec<_>>>()?, |given| {
                let mut trial = trial(40, DType::F64, device);
                trial.given = given;
                (check.op)(&mut trial)
            })
        })
    })
}

#[test]
fn no_rows_give_no_rows_and_gradients_of_zero() -> Result<()> {
    on_each_device(|device| {
        for_each_check(|check| {
            let (full, mut none) = ((check.op)(&mut trial(40, DType::F32, device))?, trial(0, DType::F32, device));
            let empty = (check.op)(&mut none)?;
            if !full.track_op() {
                return Ok(());
            }
            match full.dims() {
                [] => assert_eq!(values(&empty)?, [0.0]),
                [_, channels] => assert_eq!(empty.dims(), [0, *channels]),
                _ => assert_eq!((empty.rank(), empty.elem_count()), (full.rank(), 0)),
            }
            let gradients = total(&empty)?.backward()?;
            for variable in none.variables.iter().filter(|variable| variable.elem_count() > 0) {
                assert_eq!(values(gradients.get(variable).expect("a gradient"))?, vec![0.0; variable.elem_count()]);
            }
            Ok(())
        })
    })
}

fn bits(check: &Check, voxels: usize, device: &Device) -> Result<Vec<u64>> {
    Ok(trial(voxels, DType::F32, device).run(check)?.concat().into_iter().map(f64::to_bits).collect())
}

#[test]
fn the_same_bits_on_1_2_and_5_threads() -> Result<()> {
    for_each_check(|check| assert_same_on_any_threads(check.name, || bits(check, 12_000, &Device::Cpu)))
}

#[test]
#[cfg(feature = "cuda")]
fn the_same_bits_twice_on_a_gpu() -> Result<()> {
    let gpu = &devices()[1];
    for_each_check(|check| {
        assert!(bits(check, 700, gpu)? == bits(check, 700, gpu)?);
        Ok(())
    })
}
