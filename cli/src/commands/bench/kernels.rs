//! The times of a workload's CUDA kernels, as JSON lines. Each launch counts with the least of its times.

use std::collections::BTreeMap;

use anyhow::Result;
use candle_minkowski::tuning::{KernelTime, Product, Tile, Tiling, time_kernels};
use serde_json::{Value, json};

const SPLITS: [usize; 5] = [1, 2, 4, 8, 16];

type Run<'a> = &'a mut dyn FnMut() -> Result<()>;

/// A line for each kernel, the slowest first.
pub fn by_kernel(run: Run, repeat: u32) -> Result<Vec<Value>> {
    let mut totals = BTreeMap::<String, (usize, f64)>::new();
    for KernelTime { kernel, milliseconds, .. } in launches(run, None, repeat)? {
        let (count, sum) = totals.entry(kernel).or_default();
        (*count, *sum) = (*count + 1, *sum + milliseconds);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let line = |(kernel, (count, sum))| json!({"kernel": kernel, "launches": count, "us": microseconds(sum)});
    Ok(totals.into_iter().map(line).collect())
}

/// A line for each shape of convolution, with the rule's tiling and the best.
pub fn by_tiling(run: Run, repeat: u32) -> Result<Vec<Value>> {
    let candidates = Tile::ALL.into_iter().flat_map(|tile| SPLITS.map(|splits| Tiling { tile, splits }));
    let candidates = candidates.map(|tiling| of_products(run, Some(tiling), repeat)).collect::<Result<Vec<_>>>()?;
    let line = |(product, (rule, by_rule)): (Product, (Tiling, f64))| {
        let times = candidates.iter().filter_map(|times| times.get(&product));
        let best = times.clone().min_by(|a, b| a.1.total_cmp(&b.1));
        json!({
            "rows": product.rows,
            "offsets": product.offsets,
            "in": product.channels,
            "out": product.columns,
            "rule": name(rule),
            "rule_us": microseconds(by_rule),
            "best": best.map(|best| name(best.0)),
            "us": BTreeMap::from_iter(times.map(|&(tiling, time)| (name(tiling), microseconds(time)))),
        })
    };
    Ok(of_products(run, None, repeat)?.into_iter().map(line).collect())
}

/// The time of all launches of each shape.
fn of_products(run: Run, tiling: Option<Tiling>, repeat: u32) -> Result<BTreeMap<Product, (Tiling, f64)>> {
    let mut times = BTreeMap::new();
    for KernelTime { product, milliseconds, .. } in launches(run, tiling, repeat)? {
        product
            .into_iter()
            .for_each(|(product, tiling)| times.entry(product).or_insert((tiling, 0.0)).1 += milliseconds);
    }
    Ok(times)
}

fn launches(run: Run, tiling: Option<Tiling>, repeat: u32) -> Result<Vec<KernelTime>> {
    let mut timed = || time_kernels(tiling, || run().map_err(candle_core::Error::msg));
    let mut least = timed()?;
    for _ in 1..repeat {
        least
            .iter_mut()
            .zip(timed()?)
            .for_each(|(least, next)| least.milliseconds = least.milliseconds.min(next.milliseconds));
    }
    Ok(least)
}

fn name(Tiling { tile, splits }: Tiling) -> String {
    format!("{}x{}/{splits}", tile.size()[0], tile.size()[1])
}

fn microseconds(milliseconds: f64) -> f64 {
    (1e4 * milliseconds).round() / 10.0
}
