//! A result that does not fit in memory is an error. The limit covers the whole process, so this test is alone in it.

mod common;

use std::alloc::System;

use candle_core::{DType, Device, Result};
use candle_minkowski::points::*;
use cap::Cap;
use common::{assert_error, random};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

/// Runs `work` with so many MiB to spare.
fn within<R>(mebibytes: usize, work: impl FnOnce() -> R) -> R {
    ALLOCATOR.set_limit(ALLOCATOR.allocated() + (mebibytes << 20)).expect("the limit is above what is in use");
    let result = work();
    ALLOCATOR.set_limit(usize::MAX).expect("there is no limit");
    result
}

/// Only `work` is limited, because printing an error's backtrace takes much memory.
#[track_caller]
fn assert_refused<R>(mebibytes: usize, op: &str, work: impl FnOnce() -> Result<R>) {
    assert_error(within(mebibytes, work), &[op, "out of memory"]);
}

#[test]
fn what_does_not_fit_is_an_error_and_what_fits_is_found() -> Result<()> {
    // Each thread has rows under way, so their number is part of what fits.
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global().expect("the pool is not started yet");
    // Point `i` is on the spot `i % 10`. Queries on one spot share their work, which keeps this test short.
    let cloud = |len: usize| Points::new(&random(&[10, 3], 1, DType::F32, &Device::Cpu)?.repeat((len / 10, 1))?);
    let config = &SearchConfig::default();

    // Every point is a neighbour of every other, which makes 1.5 GiB.
    let points = &cloud(20_000)?;
    let table = SpatialHashTable::new(points, 9.0, &HashTableConfig::default())?;
    let radii = random(&[20_000], 2, DType::F32, &Device::Cpu)?.affine(1.0, 9.0)?;
    for spare in [4, 30, 500] {
        assert_refused(spare, "fixed_radius_search", || fixed_radius_search(points, points, 9.0, config));
        assert_refused(spare, "fixed_radius_search", || table.fixed_radius_search(points, points, 9.0, config));
        assert_refused(spare, "radius_search", || radius_search(points, points, &radii, config));
        assert_refused(spare, "knn_search", || knn_search(points, points, 20_000, config));
    }

    // These 580 MiB would not fit twice.
    let points = &cloud(13_000)?;
    let list = within(1050, || fixed_radius_search(points, points, 9.0, &config.ignore_query_point(true)))?.list;
    assert_eq!(list.num_edges(), 13_000 * 11_700);
    for query in (0..13_000).step_by(97) {
        let row = list.index().narrow(0, query * 11_700, 11_700)?.to_vec1::<u32>()?;
        assert!(row.into_iter().eq((0..13_000).filter(|&point| point as usize % 10 != query % 10)));
    }

    let (bytes, row) = (vec![0u8; list.num_edges()], vec![0u32; 1 << 20]);
    assert_refused(100, "", || list.inverse());
    assert_refused(100, "invert_neighbors_list", || list.invert_attribute_slice(&bytes, 1));
    assert_refused(100, "to_rows", || list.to_rows());
    for dtype in [DType::U32, DType::I32, DType::I64] {
        assert_refused(100, "", || list.to_tensors(dtype));
    }
    assert_refused(100, "", || NeighborList::new(list.index(), list.row_splits(), 13_000));
    assert_refused(100, "NeighborList", || NeighborList::from_rows(&[&row; 100], 1, &Device::Cpu));
    assert_refused(100, "", || reduce_subarrays_sum(list.index(), list.row_splits()));
    assert_refused(100, "", || SpatialHashTable::new(points, 1.0, &HashTableConfig::default().size_factor(1e4)));
    Ok(())
}
