//! Farthest points and nearest rows, against brute force.

use candle_core::{DType, Result, Tensor};
use candle_minkowski::points::{Points, farthest_point_sampling, feature_knn_search};

use crate::common::{assert_error, on_each_device, random};

const SPLITS: [usize; 4] = [0, 5, 5, 700];

/// Whole numbers, so that many distances tie and some rows are equal.
fn on_a_grid(channels: usize, device: &candle_core::Device) -> Result<(Tensor, Vec<Vec<f32>>)> {
    let values = (random(&[SPLITS[3], channels], 1, DType::F32, device)? * 4.0)?.round()?;
    Ok((values.clone(), values.to_vec2()?))
}

fn distance(a: &[f32], b: &[f32]) -> u32 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2) as u32).sum()
}

#[test]
fn each_sample_is_the_farthest_of_the_rest() -> Result<()> {
    on_each_device(|device| {
        let (positions, rows) = on_a_grid(3, device)?;
        let points = Points::batched(&positions, &SPLITS)?;
        for count in [0, 60] {
            for (samples, ends) in farthest_point_sampling(&points, count)?.to_rows()?.iter().zip(SPLITS.windows(2)) {
                assert_eq!(samples.len(), count.min(ends[1] - ends[0]));
                for (at, &sample) in samples.iter().enumerate() {
                    let gap = |point: &u32| {
                        samples[..at].iter().map(|&old| distance(&rows[old as usize], &rows[*point as usize])).min()
                    };
                    let rest = (ends[0] as u32..ends[1] as u32).rev().filter(|point| !samples[..at].contains(point));
                    assert_eq!(Some(sample), rest.max_by_key(gap));
                }
            }
        }
        let copies = Points::new(&Tensor::ones((3, 3), DType::F32, device)?)?;
        assert_eq!(farthest_point_sampling(&copies, 3)?.to_rows()?, [[0, 1, 2]]);
        Ok(())
    })
}

#[test]
fn nearest_rows_come_by_distance_and_then_index() -> Result<()> {
    on_each_device(|device| {
        let ((features, rows), asking) = (on_a_grid(7, device)?, [0, 2, 4, 23]);
        let queries = features.narrow(0, 100, 23)?;
        for (query, found) in
            feature_knn_search(&features, &SPLITS, &queries, &asking, 9)?.to_rows()?.iter().enumerate()
        {
            let item = asking.partition_point(|&start| start <= query) - 1;
            let mut all: Vec<u32> = (SPLITS[item] as u32..SPLITS[item + 1] as u32).collect();
            all.sort_by_key(|&row| distance(&rows[row as usize], &rows[100 + query]));
            assert_eq!(found, &all[..all.len().min(9)]);
        }
        assert_error(feature_knn_search(&features, &SPLITS, &queries, &[0, 23], 9), &["3 batch items"]);
        assert_error(feature_knn_search(&features, &SPLITS, &queries.narrow(1, 0, 2)?, &asking, 9), &["the queries"]);
        assert_error(feature_knn_search(&(&features / 0.0)?, &SPLITS, &queries, &asking, 9), &["finite"]);
        Ok(())
    })
}
