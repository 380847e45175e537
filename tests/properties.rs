//! Ops against brute force, over random dimensions, windows, strides, duplicates and extreme coordinates.

mod common;

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::*;
use common::{devices, random, relative_error, values};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A batch index and coordinates, wide enough that the reference cannot overflow.
type Site = Vec<i64>;
/// Rows in order, with two channels each.
type Rows = Vec<(Site, [f64; 2])>;

#[derive(Clone, Debug)]
struct Scene {
    /// With repeats.
    sites: Vec<Site>,
    tensor_stride: Vec<usize>,
    sizes: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
}

fn scenes() -> impl Strategy<Value = Scene> {
    (1..=8usize).prop_flat_map(|dimension| {
        let per_axis = |largest: usize| prop::collection::vec(1..=largest, dimension);
        let (reach, largest) = if dimension <= 3 { (4i64, 4) } else { (1, 2) };
        let centres = prop::collection::vec(
            prop::sample::select(vec![0, 0, -1000, (1 << 24) + 1, i64::from(i32::MAX) - 99, i64::from(i32::MIN) + 99]),
            dimension,
        );
        let cells = prop::collection::vec(
            (
                prop::sample::select(vec![0, 0, 3, i64::from(i32::MAX)]),
                prop::collection::vec(-reach..=reach, dimension),
            ),
            0..40,
        );
        (cells, centres, per_axis(3), per_axis(largest), per_axis(3), per_axis(2)).prop_map(
            |(cells, centres, tensor_stride, sizes, strides, dilations)| {
                let site = |(batch, cell): (i64, Vec<i64>)| {
                    let axes = cell
                        .iter()
                        .zip(&centres)
                        .zip(&tensor_stride)
                        .map(|((cell, centre), &step)| (centre / step as i64 + cell) * step as i64);
                    std::iter::once(batch).chain(axes).collect()
                };
                Scene { sites: cells.into_iter().map(site).collect(), tensor_stride, sizes, strides, dilations }
            },
        )
    })
}

fn for_scenes(check: impl Fn(&Scene, &Device) -> Result<()>) {
    for device in devices() {
        let cases = if device.is_cpu() { 150 } else { 12 };
        let mut runner = TestRunner::new(Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        runner
            .run(&scenes(), |scene| check(&scene, &device).map_err(|error| TestCaseError::fail(error.to_string())))
            .unwrap();
    }
}

fn distinct(sites: impl IntoIterator<Item = Site>) -> Vec<Site> {
    let mut seen = std::collections::HashSet::new();
    sites.into_iter().filter(|site| seen.insert(site.clone())).collect()
}

fn moved(site: &Site, offset: &[i64], sign: i64) -> Site {
    std::iter::once(site[0]).chain(site[1..].iter().zip(offset).map(|(value, by)| value + sign * by)).collect()
}

fn floored(site: &Site, stride: &[usize]) -> Site {
    std::iter::once(site[0])
        .chain(site[1..].iter().zip(stride).map(|(value, &step)| value - value.rem_euclid(step as i64)))
        .collect()
}

fn rows_of(x: &SparseTensor) -> Result<Rows> {
    let (sites, features) = (values(&x.coordinates()?)?, values(x.features())?);
    let sites = sites.chunks(1 + x.dimension()).map(|site| site.iter().map(|&value| value as i64).collect());
    Ok(sites.zip(features.as_chunks().0.iter().copied()).collect())
}

#[track_caller]
fn assert_rows(got: &SparseTensor, want: Rows) -> Result<()> {
    let [(got_sites, got), (sites, want)]: [(Vec<_>, Vec<_>); 2] =
        [rows_of(got)?, want].map(|rows| rows.into_iter().unzip());
    assert_eq!(got_sites, sites);
    assert!(relative_error(got.as_flattened(), want.as_flattened()) < 1e-12, "{got:?} is not {want:?}");
    Ok(())
}

fn reduced(pooling: Pooling, rows: impl Iterator<Item = [f64; 2]>) -> [f64; 2] {
    let rows: Vec<_> = rows.collect();
    [0, 1].map(|channel| {
        let column = rows.iter().map(|row| row[channel]);
        match pooling {
            Pooling::Max => column.reduce(f64::max).unwrap_or(0.0),
            Pooling::Average => column.sum::<f64>() / rows.len().max(1) as f64,
            _ => column.sum(),
        }
    })
}

impl Scene {
    fn given(&self, device: &Device) -> Result<(Tensor, Tensor)> {
        let flat = self.sites.concat().iter().map(|&value| value as i32).collect();
        Ok((
            random(&[self.sites.len(), 2], 1, DType::F64, device)?,
            Tensor::from_vec(flat, (self.sites.len(), 1 + self.sizes.len()), device)?,
        ))
    }

    fn tensor(&self, duplicates: Reduction, device: &Device) -> Result<SparseTensor> {
        let ((features, coordinates), manager) = (self.given(device)?, CoordinateMapManager::new(self.sizes.len())?);
        SparseTensor::insert(
            features,
            &coordinates,
            &manager,
            &MapConfig::default().tensor_stride(&self.tensor_stride[..]),
            duplicates,
        )
    }

    fn window(&self) -> Window {
        Window::cube(&self.sizes[..]).stride(&self.strides[..]).dilation(&self.dilations[..])
    }

    fn coarse_stride(&self) -> Vec<usize> {
        self.tensor_stride.iter().zip(&self.strides).map(|(own, factor)| own * factor).collect()
    }

    /// Written from the definition, not with `Window::offsets`.
    fn offsets(&self) -> Vec<Vec<i64>> {
        let offset = |mut index: usize| {
            let along = |axis: usize| {
                let size = self.sizes[axis];
                let position = (index % size) as i64 - if size % 2 == 1 { size as i64 / 2 } else { 0 };
                index /= size;
                position * (self.dilations[axis] * self.tensor_stride[axis]) as i64
            };
            (0..self.sizes.len()).map(along).collect()
        };
        (0..self.sizes.iter().product()).map(offset).collect()
    }

    /// The features at each offset from `site` that exists, with the offset's number.
    fn around(&self, site: &Site, sign: i64, rows: &Rows) -> Vec<(usize, [f64; 2])> {
        let lookup: HashMap<_, _> = rows.iter().map(|(site, features)| (site, *features)).collect();
        self.offsets()
            .iter()
            .enumerate()
            .filter_map(|(at, offset)| Some((at, *lookup.get(&moved(site, offset, sign))?)))
            .collect()
    }
}

#[test]
fn duplicates_merge_in_order_of_first_occurrence() {
    for_scenes(|scene, device| {
        let features = values(&scene.given(device)?.0)?;
        let own = |site: Site| {
            scene
                .sites
                .iter()
                .zip(features.as_chunks().0)
                .filter(move |(other, _)| **other == site)
                .map(|(_, row)| *row)
        };
        for (reduction, pooling, count) in [
            (Reduction::First, Pooling::Sum, 1),
            (Reduction::Sum, Pooling::Sum, 99),
            (Reduction::Average, Pooling::Average, 99),
            (Reduction::Max, Pooling::Max, 99),
        ] {
            let want = distinct(scene.sites.clone())
                .into_iter()
                .map(|site| (site.clone(), reduced(pooling, own(site).take(count))));
            assert_rows(&scene.tensor(reduction, device)?, want.collect())?;
        }
        Ok(())
    });
}

#[test]
fn convolutions() {
    for_scenes(|scene, device| {
        let (x, offsets, coarse) = (scene.tensor(Reduction::First, device)?, scene.offsets(), scene.coarse_stride());
        let filter = Filter::new(random(&[offsets.len(), 2, 2], 2, DType::F64, device)?, None)?;
        let (kernel, fine) = (values(filter.kernel())?, rows_of(&x)?);
        let convolved = |sites: Vec<Site>, sign, rows: &Rows| {
            let product = |(at, [a, b]): (usize, [f64; 2])| {
                [0, 1].map(|column| a * kernel[4 * at + column] + b * kernel[4 * at + 2 + column])
            };
            let row = |site: Site| {
                (site.clone(), reduced(Pooling::Sum, scene.around(&site, sign, rows).into_iter().map(product)))
            };
            sites.into_iter().map(row).collect()
        };
        let reached = |rows: &Rows, sign| {
            distinct(rows.iter().flat_map(|(site, _)| offsets.iter().map(move |offset| moved(site, offset, sign))))
        };

        let y = x.conv(&filter, &scene.window(), &Target::Natural)?;
        assert_rows(&y, convolved(distinct(fine.iter().map(|(site, _)| floored(site, &coarse))), 1, &fine))?;
        let back = y.conv_transpose(&filter, &scene.window(), &Target::Natural)?;
        assert_rows(&back, convolved(fine.iter().map(|(site, _)| site.clone()).collect(), -1, &rows_of(&y)?))?;
        if offsets.len() <= 16 {
            let on_grid = reached(&fine, -1).into_iter().filter(|site| floored(site, &coarse) == *site).collect();
            assert_rows(&x.conv(&filter, &scene.window(), &Target::Expanded)?, convolved(on_grid, 1, &fine))?;
            let generated = y.conv_transpose(&filter, &scene.window(), &Target::Expanded)?;
            assert_rows(&generated, convolved(reached(&rows_of(&y)?, 1), -1, &rows_of(&y)?))?;
        }

        let diagonal = random(&[offsets.len(), 2], 3, DType::F64, device)?;
        let weights = values(&diagonal)?;
        let scaled = |(at, [a, b]): (usize, [f64; 2])| [a * weights[2 * at], b * weights[2 * at + 1]];
        let want = rows_of(&y)?.into_iter().map(|(site, _)| {
            (site.clone(), reduced(Pooling::Sum, scene.around(&site, 1, &fine).into_iter().map(scaled)))
        });
        assert_rows(&x.channelwise_conv(&diagonal, None, &scene.window(), &Target::Natural)?, want.collect())
    });
}

#[test]
fn pooling_and_broadcast() {
    for_scenes(|scene, device| {
        let (x, coarse) = (scene.tensor(Reduction::First, device)?, scene.coarse_stride());
        let fine = rows_of(&x)?;
        let inputs = |site: &Site| -> Vec<[f64; 2]> {
            match scene.sizes == scene.strides {
                true => fine.iter().filter(|(own, _)| floored(own, &coarse) == *site).map(|row| row.1).collect(),
                false => scene.around(site, 1, &fine).into_iter().map(|found| found.1).collect(),
            }
        };
        for pooling in [Pooling::Sum, Pooling::Average, Pooling::Max] {
            let sites = distinct(fine.iter().map(|(site, _)| floored(site, &coarse))).into_iter();
            let want = sites.map(|site| (site.clone(), reduced(pooling, inputs(&site).into_iter())));
            assert_rows(&x.pool(pooling, &scene.window(), &Target::Natural)?, want.collect())?;

            let of_item =
                |batch: i64| reduced(pooling, fine.iter().filter(|(site, _)| site[0] == batch).map(|row| row.1));
            let mut origins = distinct(fine.iter().map(|(site, _)| moved(site, &site[1..], -1)));
            origins.sort();
            let global = x.global_pool(pooling)?;
            assert_rows(&global, origins.into_iter().map(|site| (site.clone(), of_item(site[0]))).collect())?;
            let want = fine.iter().map(|(site, own)| (site.clone(), [0, 1].map(|at| own[at] * of_item(site[0])[at])));
            assert_rows(&x.broadcast(Broadcast::Mul, &global)?, want.collect())?;
        }
        Ok(())
    });
}

#[test]
fn pruning_and_arithmetic() {
    for_scenes(|scene, device| {
        let x = scene.tensor(Reduction::First, device)?;
        let every =
            |nth: usize| x.prune(&Tensor::from_iter((0..x.rows()).map(|row| u8::from(row % nth == 0)), device)?);
        let [a, b] = [2, 3].map(|nth| rows_of(&x).map(|rows| rows.into_iter().step_by(nth).collect::<Rows>()));
        let (a, b) = (a?, b?);
        assert_rows(&every(3)?, b.clone())?;
        let at = |rows: &Rows, site: &Site| rows.iter().find(|row| row.0 == *site).map_or([0.0; 2], |row| row.1);
        let sites = || distinct(a.iter().chain(&b).map(|row| row.0.clone())).into_iter();
        let combined = |sign: f64| {
            sites().map(|site| (site.clone(), [0, 1].map(|c| at(&a, &site)[c] + sign * at(&b, &site)[c]))).collect()
        };
        assert_rows(&(every(2)? - every(3)?)?, combined(-1.0))?;
        assert_rows(&SparseTensor::union(&[&every(2)?, &every(3)?])?, combined(1.0))
    });
}

#[test]
fn interpolation_and_slicing() {
    for_scenes(|scene, device| {
        let x = scene.tensor(Reduction::First, device)?;
        let (fine, width) = (rows_of(&x)?, 1 + x.dimension());
        let jitter = values(&random(&[fine.len(), width], 4, DType::F64, device)?)?;
        let flat = fine.iter().flat_map(|row| &row.0).zip(jitter).enumerate();
        let flat: Vec<_> =
            flat.map(|(at, (&value, jitter))| value as f64 + if at % width == 0 { 0.0 } else { jitter }).collect();
        let positions = Tensor::from_slice(&flat, (fine.len(), width), device)?;

        let interpolated = |point: &[f64]| {
            let weight = |site: &Site| {
                (1..width)
                    .map(|at| (1.0 - (point[at] - site[at] as f64).abs() / scene.tensor_stride[at - 1] as f64).max(0.0))
                    .product::<f64>()
            };
            reduced(
                Pooling::Sum,
                fine.iter()
                    .filter(|row| row.0[0] as f64 == point[0])
                    .map(|(site, own)| own.map(|value| value * weight(site))),
            )
        };
        let want: Vec<_> = flat.chunks(width).flat_map(interpolated).collect();
        assert!(relative_error(&values(&x.interpolate(&positions, MissingCorners::Zero)?)?, &want) < 1e-12);

        let voxel =
            |point: &[f64]| floored(&point.iter().map(|value| value.floor() as i64).collect(), &scene.tensor_stride);
        let want: Vec<_> = flat
            .chunks(width)
            .flat_map(|point| fine.iter().find(|row| row.0 == voxel(point)).map_or([0.0; 2], |row| row.1))
            .collect();
        assert_eq!(values(TensorField::new(x.features().clone(), &positions)?.slice(&x)?.features())?, want);
        Ok(())
    });
}
