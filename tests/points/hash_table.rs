use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::points::*;

use crate::common::{assert_error, on_each_device, random, values};
use crate::{positions, random_points};

const METRICS: [Metric; 3] = [Metric::L1, Metric::L2, Metric::Linf];

/// The number of edges, which the table and the tree must agree on, with their order and their distances.
fn agrees_with_the_tree(table: &SpatialHashTable, points: &Points, queries: &Points, metric: Metric) -> Result<usize> {
    let config = SearchConfig::default().metric(metric).distances(Distances::Normalized);
    let got = table.fixed_radius_search(points, queries, table.radius(), &config)?;
    let want = fixed_radius_search(points, queries, table.radius(), &config)?;
    assert!(got.list.to_rows()? == want.list.to_rows()?, "{table:?} with {metric:?}");
    let bits = |found: &Neighbors| -> Result<Vec<_>> {
        Ok(values(found.distances.as_ref().unwrap())?.into_iter().map(f64::to_bits).collect())
    };
    assert!(bits(&got)? == bits(&want)?);
    Ok(got.list.num_edges())
}

fn table(points: &Points, radius: f64, size_factor: f64) -> Result<SpatialHashTable> {
    SpatialHashTable::new(points, radius, &HashTableConfig::default().size_factor(size_factor))
}

/// On a lattice, many queries reach exactly to a cell's face. Open3D loses pairs here.
#[test]
fn rounding_at_the_faces_of_cells_loses_no_neighbour() -> Result<()> {
    on_each_device(|device| {
        let side = if device.is_cpu() { 30 } else { 6 };
        for (dtype, start) in [(DType::F32, -2.0), (DType::F32, 1e6), (DType::F64, -2.0)] {
            let site =
                |at: i32| [at % side, at / side % side, at / side / side].map(|step| (start + f64::from(step)) * 0.05);
            let points = Points::new(&positions(&(0..side.pow(3)).map(site).collect::<Vec<_>>(), dtype, device)?)?;
            for (radius, metric) in [(0.15, Metric::Linf), (0.1, Metric::L2), (0.05, Metric::L1)] {
                assert!(agrees_with_the_tree(&table(&points, radius, 2.0)?, &points, &points, metric)? > points.len());
            }
        }
        Ok(())
    })
}

#[test]
fn a_bucket_that_several_cells_share_gives_its_points_once() -> Result<()> {
    on_each_device(|device| {
        let points = random_points(300, 1, DType::F32, device)?;
        for buckets in [1, 2, 9, 32] {
            let config = HashTableConfig::default().size_factor(1.0).max_size(buckets);
            let table = SpatialHashTable::new(&points, 0.3, &config)?;
            assert!(agrees_with_the_tree(&table, &points, &points, Metric::Linf)? > 300);
        }
        Ok(())
    })
}

#[test]
fn squares_that_overflow_or_vanish_and_cells_beyond_i32_change_nothing() -> Result<()> {
    on_each_device(|device| {
        for (scale, radius) in [(1e30, 1e20), (1e-24, 1e-30), (1e30, 1.0), (2e9, 0.5)] {
            let points = Points::new(&(random(&[60, 3], 1, DType::F32, device)? * scale)?)?;
            let table = table(&points, radius, 3.0)?;
            for metric in METRICS {
                let everything = metric == Metric::L2 && !(0.5..=1.0).contains(&radius);
                assert_eq!(agrees_with_the_tree(&table, &points, &points, metric)?, if everything { 3600 } else { 60 });
            }
        }
        Ok(())
    })
}

/// Looking into every bucket would take this search hours.
#[test]
fn a_search_probes_only_the_buckets_nearby() -> Result<()> {
    let points = random_points(2_000_000, 1, DType::F32, &Device::Cpu)?;
    assert!(agrees_with_the_tree(&table(&points, 0.005, 0.25)?, &points, &points, Metric::L2)? > points.len());
    Ok(())
}

#[test]
fn a_table_from_three_tensors_is_searched_if_it_is_right_and_refused_if_not() -> Result<()> {
    on_each_device(|device| {
        let points = Points::batched(&random(&[200, 3], 1, DType::F32, device)?, &[0, 80, 80, 200])?;
        let built = table(&points, 0.2, 0.25)?;
        let backwards = built.buckets().to_rows()?.into_iter().flat_map(|bucket| bucket.into_iter().rev());
        let right: [Vec<i32>; 3] = [
            backwards.map(|point| point as i32).collect(),
            values(built.buckets().row_splits())?.iter().map(|&split| split as i32).collect(),
            built.bucket_splits().iter().map(|&split| split as i32).collect(),
        ];
        let given = |points: &Points, radius, change: fn(&mut [Vec<i32>; 3])| {
            let mut parts = right.clone();
            change(&mut parts);
            let [index, cell_splits, splits] = parts;
            let (index, cell_splits) = (Tensor::new(index, device)?, Tensor::new(cell_splits, device)?);
            SpatialHashTable::from_tensors(points, radius, &index, &cell_splits, &Tensor::new(splits, &Device::Cpu)?)
        };
        assert!(agrees_with_the_tree(&given(&points, 0.2, |_| ())?, &points, &points, Metric::L2)? > 200);

        assert_error(given(&points, 0.1, |_| ()), &["SpatialHashTable", "another radius than 0.1"]);
        assert_error(given(&points.translated([0.1; 3])?, 0.2, |_| ()), &["other points"]);
        let changed = |change| given(&points, 0.2, change);
        assert_error(changed(|[index, ..]| index.swap(0, 199)), &["is in bucket"]);
        assert_error(changed(|[index, ..]| index[1] = index[0]), &["twice"]);
        assert_error(changed(|[index, ..]| index[7] = 200), &["hash_table_index", "[7] is 200"]);
        assert_error(changed(|[index, ..]| index[7] = -1), &["hash_table_index", "[7] is -1"]);
        assert_error(changed(|[index, ..]| index.truncate(9)), &["hash_table_index", "[200]", "[9]"]);
        assert_error(changed(|[_, cells, _]| cells[3] = 999), &["hash_table_cell_splits", "[3] is 999"]);
        assert_error(changed(|[_, cells, _]| cells.push(200)), &["hash_table_splits", "end with 52"]);
        assert_error(changed(|[.., splits]| splits.truncate(3)), &["hash_table_splits", "[4]", "[3]"]);
        assert_error(changed(|[.., splits]| splits[2] = splits[1]), &["needs a bucket"]);
        Ok(())
    })
}
