//! Choosing points that are far from each other, and rows that are near each other in any number of channels.
//!
//! Squared distances are summed channel by channel without fusing, so every device makes the same choice.

use candle_core::{Device, Result, Tensor, bail};

use super::search::{Cloud, item_splits};
use super::values;
use crate::check;
use crate::lists::RowLists;
use crate::rows::cast;
use crate::types::points::search::Batch;

impl Cloud {
    /// A list per batch item of up to `count` points: its first, and then each time the farthest from those so far.
    pub fn farthest_points(&self, count: usize) -> Result<RowLists> {
        let lengths = self.batch.items.windows(2).map(|item| count.min((item[1] - item[0]) as usize));
        let (splits, device) = (splits_of(lengths), self.batch.positions.device());
        let index = on_device!(device, points::sampling::farthest(&self.batch, &splits))?;
        lists(splits, &index, self.rows(), device)
    }
}

/// For each query, the `k` nearest rows of its batch item, by ascending distance and then index.
pub fn nearest_rows(op: &str, rows: (&Tensor, &[usize]), queries: (&Tensor, &[usize]), k: usize) -> Result<RowLists> {
    let checked = |name, (values, splits): (&Tensor, &[usize])| {
        let items = item_splits(op, splits, check::matrix(op, name, values)?.0)?;
        check::float(op, name, values)?;
        let positions = cast(values, check::wide(values.dtype()))?;
        values::finite(op, name, &positions).map(|()| Batch { positions, items })
    };
    let (rows, queries) = (checked("the features", rows)?, checked("the queries", queries)?);
    let (features, device) = (&rows.positions, rows.positions.device());
    check::shape(op, "the queries", &queries.positions, &[queries.positions.dim(0)?, features.dim(1)?])?;
    check::dtype(op, "the queries", &queries.positions, features.dtype())?;
    check::device(op, "the queries", &queries.positions, device)?;
    let [own, other] = [&rows, &queries].map(|batch| batch.items.len() - 1);
    if own != other {
        bail!("{op}: the features have {own} batch items, but the queries have {other}")
    }
    if k == 0 || features.dim(1)? == 0 {
        bail!("{op}: k and the number of channels must be at least 1")
    }
    check::count(op, "neighbours", &[queries.positions.dim(0)?, k.min(features.dim(0)?)])?;
    let of_item = |(rows, queries): (&[u32], &[u32])| {
        std::iter::repeat_n(k.min((rows[1] - rows[0]) as usize), (queries[1] - queries[0]) as usize)
    };
    let splits = splits_of(rows.items.windows(2).zip(queries.items.windows(2)).flat_map(of_item));
    let index = on_device!(device, points::sampling::nearest(&rows, &queries, &splits))?;
    lists(splits, &index, features.dim(0)?, device)
}

fn splits_of(lengths: impl Iterator<Item = usize>) -> Vec<u32> {
    let ends = lengths.scan(0, |end, len| {
        *end += len as u32;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

fn lists(splits: Vec<u32>, index: &Tensor, sources: usize, device: &Device) -> Result<RowLists> {
    RowLists::new(&Tensor::new(splits, device)?, index, sources)
}
