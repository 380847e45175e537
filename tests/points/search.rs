use candle_core::{DType, Device, Result, Tensor, WithDType};
use candle_minkowski::points::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::common::{assert_error, awkward_view, on_each_device, random, values};
use crate::{cases, on_threads, positions, random_points};

/// The points and the queries of one batch item.
type Item = (Vec<[f64; 3]>, Vec<[f64; 3]>);

/// Mostly a coarse lattice, so that duplicates, ties and points on the radius are common, with some far outliers.
fn point() -> impl Strategy<Value = [f64; 3]> {
    prop_oneof![
        20 => [-4..4, -4..4, -1..1].prop_map(|cell| cell.map(|step| f64::from(step) / 4.0)),
        20 => [-1.0..1.0, -1.0..1.0, -1.0..1.0],
        5 => Just([0.25, -0.0, 0.0]),
        1 => [-1e30..1e30, -1e6..1e6, -1.0..1.0],
    ]
}

fn items() -> impl Strategy<Value = Vec<Item>> {
    let item = |points, queries| (vec(point(), points), vec(point(), queries));
    vec(prop_oneof![3 => item(0..400, 0..80), 1 => item(0..3, 0..3)], 1..4)
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    metric: Metric,
    ignore_query_point: bool,
}

const PLAIN: Rules = Rules { metric: Metric::L2, ignore_query_point: false };

fn rules() -> impl Strategy<Value = Rules> {
    (prop_oneof![Just(Metric::L1), Just(Metric::L2), Just(Metric::Linf)], any::<bool>())
        .prop_map(|(metric, ignore_query_point)| Rules { metric, ignore_query_point })
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fixed(f64),
    /// A radius, in a hash table with this many buckets per point.
    Hashed(f64, f64),
    /// Query `i` has this radius times `1 + i % 3`.
    PerQuery(f64),
    Nearest(usize),
}

fn kind() -> impl Strategy<Value = Kind> {
    let radius = || prop_oneof![Just(0.25), Just(0.5), 0.01..1.0, Just(1e7)];
    let hashed = (radius(), prop_oneof![0.001..0.5, 0.5..4.0]).prop_map(|(radius, size)| Kind::Hashed(radius, size));
    prop_oneof![
        radius().prop_map(Kind::Fixed),
        hashed,
        radius().prop_map(Kind::PerQuery),
        (1..70usize).prop_map(Kind::Nearest)
    ]
}

fn own_radius(radius: f64, query: usize) -> f64 {
    radius * (1 + query % 3) as f64
}

/// Every pair, in the arithmetic of `T`.
fn brute_force<T: WithDType>(items: &[Item], kind: Kind, rules: Rules) -> Vec<Vec<(f64, u32)>> {
    let round = |value: f64| T::from_f64(value).to_f64();
    let distance = |a: [f64; 3], b: [f64; 3]| {
        let [x, y, z] = [0, 1, 2].map(|axis| T::from_f64((round(a[axis]) - round(b[axis])).abs()));
        match rules.metric {
            Metric::L1 => (x + y + z).to_f64(),
            Metric::L2 => (x * x + y * y + z * z).to_f64(),
            _ => x.to_f64().max(y.to_f64()).max(z.to_f64()),
        }
    };
    let threshold = |radius| distance([radius, 0.0, 0.0], [0.0; 3]);
    let (mut rows, mut first) = (Vec::new(), 0);
    for (points, queries) in items {
        for &query in queries {
            let mut row: Vec<_> = points.iter().map(|&point| distance(point, query)).zip(first..).collect();
            match kind {
                Kind::Fixed(radius) | Kind::Hashed(radius, _) => row.retain(|found| found.0 <= threshold(radius)),
                Kind::PerQuery(radius) => row.retain(|found| found.0 < threshold(own_radius(radius, rows.len()))),
                Kind::Nearest(k) => {
                    row.sort_by(|a, b| a.0.total_cmp(&b.0));
                    row.truncate(k);
                }
            }
            let on_query = |point: u32| points[(point - first) as usize].map(round) == query.map(round);
            row.retain(|found| !(rules.ignore_query_point && on_query(found.1)));
            rows.push(row);
        }
        first += points.len() as u32;
    }
    rows
}

fn agrees_with_brute_force<T: WithDType>(items: &[Item], kind: Kind, rules: Rules, device: &Device) -> Result<()> {
    let batch = |part: fn(&Item) -> &Vec<[f64; 3]>| {
        let (mut rows, mut splits) = (Vec::new(), vec![0]);
        for item in items {
            rows.extend(part(item));
            splits.push(rows.len());
        }
        Points::batched(&awkward_view(&positions(&rows, T::DTYPE, device)?)?, &splits)
    };
    let (points, queries) = (batch(|item| &item.0)?, batch(|item| &item.1)?);
    let config = SearchConfig::default()
        .metric(rules.metric)
        .ignore_query_point(rules.ignore_query_point)
        .distances(Distances::Plain);
    let found = match kind {
        Kind::Hashed(radius, size) => {
            SpatialHashTable::new(&points, radius, &HashTableConfig::default().size_factor(size))?
                .fixed_radius_search(&points, &queries, radius, &config)?
        }
        Kind::Fixed(radius) => fixed_radius_search(&points, &queries, radius, &config)?,
        Kind::PerQuery(radius) => {
            let radii =
                Tensor::from_iter((0..queries.len()).map(|query| T::from_f64(own_radius(radius, query))), device)?;
            radius_search(&points, &queries, &radii, &config)?
        }
        Kind::Nearest(k) => knn_search(&points, &queries, k, &config)?,
    };
    let want = brute_force::<T>(items, kind, rules);
    let indices: Vec<Vec<_>> = want.iter().map(|row| row.iter().map(|found| found.1).collect()).collect();
    assert_eq!(found.list.to_rows()?, indices);
    assert_eq!(values(&found.distances.unwrap())?, want.iter().flatten().map(|found| found.0).collect::<Vec<_>>());
    Ok(())
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn searches_give_the_bits_of_brute_force(items in items(), kind in kind(), rules in rules(), wide: bool) {
        let check = if wide { agrees_with_brute_force::<f64> } else { agrees_with_brute_force::<f32> };
        on_each_device(|device| check(&items, kind, rules, device)).unwrap();
    }
}

#[test]
fn a_few_scattered_queries_find_their_neighbours_in_a_dense_cloud() -> Result<()> {
    let rows = |len, seed| {
        Ok::<_, candle_core::Error>(values(&random(&[len, 3], seed, DType::F64, &Device::Cpu)?)?.as_chunks().0.to_vec())
    };
    let items = [(rows(5000, 1)?, rows(40, 2)?)];
    on_each_device(|device| agrees_with_brute_force::<f32>(&items, Kind::PerQuery(0.1), PLAIN, device))
}

/// On the CPU, testing every pair would take these searches hours.
#[test]
fn identical_points_and_an_outlier_cost_no_more_than_their_output() -> Result<()> {
    on_each_device(|device| {
        let len = if device.is_cpu() { 400_000 } else { 2000 };
        let mut rows = vec![[0.5, 0.5, 0.5]; len];
        rows[len / 2] = [1e30, -1e30, 0.0];
        let points = Points::new(&positions(&rows, DType::F32, device)?)?;
        let others = SearchConfig::default().ignore_query_point(true);
        assert_eq!(fixed_radius_search(&points, &points, 1.0, &others)?.list.num_edges(), 0);

        let nearest = knn_search(&points, &points, 2, &SearchConfig::default())?.list.to_rows()?;
        assert!(nearest.iter().enumerate().all(|(query, row)| query == len / 2 || row == &[0, 1]));
        assert_eq!(nearest[len / 2], [len as u32 / 2, 0]);

        // Each query is just out of reach of the cluster, although the box around a few of them is not.
        let on_circle = |step: usize| [0.5 + 1.01 * (step as f64).cos(), 0.5 + 1.01 * (step as f64).sin(), 0.5];
        let ring = Points::new(&positions(&(0..len / 4).map(on_circle).collect::<Vec<_>>(), DType::F32, device)?)?;
        assert_eq!(fixed_radius_search(&points, &ring, 1.0, &SearchConfig::default())?.list.num_edges(), 0);
        Ok(())
    })
}

/// On the CPU, testing every pair would take these searches most of an hour.
#[test]
fn distances_that_all_round_to_one_value_cost_no_more_than_others() -> Result<()> {
    on_each_device(|device| {
        let len = if device.is_cpu() { 400_000 } else { 1000 };
        let noise =
            |seed, scale, shift| Points::new(&random(&[len, 3], seed, DType::F32, device)?.affine(scale, shift)?);
        let (far_away, overflowing, vanishing) = ((1.0, 1e12), (1e30, 3e30), (1e-30, 0.0));
        for (scale, shift) in [far_away, overflowing, vanishing] {
            let found = knn_search(&noise(1, scale, 0.0)?, &noise(2, scale, shift)?, 3, &SearchConfig::default())?;
            assert!(found.list.to_rows()?.iter().all(|row| row == &[0, 1, 2]), "at the scale {scale}");
        }
        Ok(())
    })
}

#[test]
fn a_result_past_the_limit_is_refused_before_it_fills_the_memory() -> Result<()> {
    let points = Points::new(&Tensor::zeros((100_000, 3), DType::F32, &Device::Cpu)?)?;
    assert_error(
        fixed_radius_search(&points, &points, 1.0, &SearchConfig::default()),
        &["fixed_radius_search", "limit"],
    );
    assert_error(knn_search(&points, &points, 50_000, &SearchConfig::default()), &["knn_search", "100000 x 50000"]);
    Ok(())
}

#[test]
fn the_number_of_threads_changes_no_list() -> Result<()> {
    let lists = || {
        let points = random_points(20_000, 3, DType::F32, &Device::Cpu)?;
        let within = fixed_radius_search(&points, &points, 0.1, &SearchConfig::default())?.list;
        let nearest = knn_search(&points, &points, 5, &SearchConfig::default())?.list;
        let table = SpatialHashTable::new(&points, 0.1, &HashTableConfig::default())?;
        let probed = table.fixed_radius_search(&points, &points, 0.1, &SearchConfig::default())?.list;
        [&within, &probed, &nearest, nearest.inverse()?]
            .map(NeighborList::to_rows)
            .into_iter()
            .collect::<Result<Vec<_>>>()
    };
    assert!(on_threads(1, lists)? == on_threads(5, lists)?);
    Ok(())
}
