//! Farthest-point sampling, and nearest rows by brute force.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use candle_core::{Result, Tensor};

use super::scalar::Scalar;
use crate::cpu::lanes::each;
use crate::cpu::memory::{fill_rows, read, reserve, tensor};
use crate::cpu::tasks::{self, widest};
use crate::types::points::search::Batch;

/// The points that are skipped together when a new sample is too far from their box to matter.
const BUCKET_POINTS: usize = 128;
/// The rows and the queries whose distances are summed in registers.
const LANES: usize = 16;
const QUERIES: usize = 8;

struct Candidate<R> {
    position: [R; 3],
    index: u32,
    /// To the nearest sample, or negative for a sample.
    distance: R,
}

struct Bucket<'a, R> {
    points: &'a mut [Candidate<R>],
    corners: [[R; 3]; 2],
    /// The place of its farthest point.
    best: usize,
}

fn square_length<R: Scalar>([x, y, z]: [R; 3]) -> R {
    x * x + y * y + z * z
}

impl<R: Scalar> Candidate<R> {
    fn rank(&self) -> (R, Reverse<u32>) {
        (self.distance, Reverse(self.index))
    }
}

impl<'a, R: Scalar> Bucket<'a, R> {
    /// Halves the points along their longest side until they are few.
    fn cut(points: &'a mut [Candidate<R>], buckets: &mut Vec<Self>) {
        let bound = |pick: fn(R, R) -> R| {
            points
                .iter()
                .fold(points[0].position, |corner, point| each(|axis| pick(corner[axis], point.position[axis])))
        };
        let corners @ [low, high] = [bound(R::at_most), bound(R::at_least)];
        if points.len() <= BUCKET_POINTS {
            return buckets.push(Self { points, corners, best: 0 });
        }
        let axis =
            (1..3).fold(0, |best, axis| if high[axis] - low[axis] > high[best] - low[best] { axis } else { best });
        let middle = points.len() / 2;
        points.select_nth_unstable_by(middle, |a, b| a.position[axis].to_f64().total_cmp(&b.position[axis].to_f64()));
        let (lower, upper) = points.split_at_mut(middle);
        Self::cut(lower, buckets);
        Self::cut(upper, buckets);
    }

    /// Rounding is monotonic, so no point is nearer to the sample than the box is.
    fn add_sample(&mut self, sample: [R; 3], index: u32) {
        let [low, high] = self.corners;
        let gap = each(|axis| (low[axis] - sample[axis]).at_least(sample[axis] - high[axis]).at_least(R::zero()));
        if square_length(gap) > self.points[self.best].distance {
            return;
        }
        for point in self.points.iter_mut() {
            let distance = square_length(each(|axis| point.position[axis] - sample[axis]));
            point.distance = if point.index == index { R::of(-1.0) } else { point.distance.at_most(distance) };
        }
        let farther =
            |best: usize, at: usize| if self.points[at].rank() > self.points[best].rank() { at } else { best };
        self.best = (1..self.points.len()).fold(0, farther);
    }
}

pub(crate) fn farthest(batch: &Batch, splits: &[u32]) -> Result<Tensor> {
    with_real!(batch.positions.dtype(), R => {
        let positions = read::<R>(&batch.positions)?;
        let positions = positions.as_chunks::<3>().0;
        let per_item = tasks::map(splits.len() - 1, |item| {
            let (first, count) = (batch.items[item], (splits[item + 1] - splits[item]) as usize);
            let candidate = |index| Candidate { position: positions[index as usize], index, distance: R::INFINITY };
            let (mut points, mut buckets): (Vec<_>, _) = ((first..batch.items[item + 1]).map(candidate).collect(), Vec::new());
            if count > 0 {
                Bucket::cut(&mut points, &mut buckets);
            }
            let next = |&last: &u32| {
                buckets.iter_mut().for_each(|bucket| bucket.add_sample(positions[last as usize], last));
                let best = buckets.iter().map(|bucket| bucket.points[bucket.best].rank());
                best.reduce(|a, b| if b > a { b } else { a }).map(|(_, Reverse(index))| index)
            };
            std::iter::successors(Some(first), next).take(count).collect::<Vec<_>>()
        });
        tensor(per_item.concat(), splits[splits.len() - 1] as usize)
    })
}

pub(crate) fn nearest(rows: &Batch, queries: &Batch, splits: &[u32]) -> Result<Tensor> {
    let (channels, edges) = (rows.positions.dim(1)?, splits[splits.len() - 1] as usize);
    let mut index = reserve::<u32>(edges)?;
    index.resize(edges, 0);
    with_real!(rows.positions.dtype(), R => {
        let (features, wanted) = (&*read::<R>(&rows.positions)?, &*read::<R>(&queries.positions)?);
        for (own, asking) in rows.items.windows(2).zip(queries.items.windows(2)) {
            let [own, asking] = [own, asking].map(|ends| ends[0] as usize..ends[1] as usize);
            let out = &mut index[splits[asking.start] as usize..splits[asking.end] as usize];
            if out.is_empty() {
                continue;
            }
            let blocks = fill_rows(own.len().div_ceil(LANES), channels, |block, out: &mut [[R; LANES]]| {
                for (lane, row) in own.clone().skip(block * LANES).take(LANES).enumerate() {
                    out.iter_mut().zip(&features[row * channels..]).for_each(|(lanes, &value)| lanes[lane] = value);
                }
            })?;
            let k = out.len() / asking.len();
            tasks::for_each_item(out.chunks_mut(QUERIES * k), |task, out| {
                let wanted = &wanted[(asking.start + task * QUERIES) * channels..][..out.len() / k * channels];
                widest(#[inline(always)] || nearest_in_blocks(&blocks, own.start as u32..own.end as u32, wanted, k, out));
            });
        }
    });
    tensor(index, edges)
}

/// Writes `k` of the `rows` for each of up to [`QUERIES`] queries.
#[inline(always)]
fn nearest_in_blocks<R: Scalar>(
    blocks: &[[R; LANES]],
    rows: std::ops::Range<u32>,
    queries: &[R],
    k: usize,
    out: &mut [u32],
) {
    let (count, channels) = (out.len() / k, queries.len() * k / out.len());
    let by_channel = |channel: usize| each(|query| queries[query.min(count - 1) * channels + channel]);
    let queries: Vec<[R; QUERIES]> = (0..channels).map(by_channel).collect();
    let mut found: Vec<_> = (0..count).map(|_| (BinaryHeap::with_capacity(k + 1), R::INFINITY)).collect();
    for (first, block) in rows.clone().step_by(LANES).zip(blocks.chunks_exact(channels)) {
        let mut sums = [[R::zero(); LANES]; QUERIES];
        for (lanes, values) in block.iter().zip(&queries) {
            for query in 0..QUERIES {
                let gaps: [R; LANES] = each(|lane| lanes[lane] - values[query]);
                sums[query] = each(|lane| sums[query][lane] + gaps[lane] * gaps[lane]);
            }
        }
        for ((heap, worst), sums) in found.iter_mut().zip(sums) {
            if sums.iter().fold(true, |all, sum| all & (sum > worst)) {
                continue;
            }
            for (row, sum) in (first..rows.end).zip(sums) {
                if heap.len() < k || sum < *worst {
                    heap.push(sum.rank(row));
                    if heap.len() > k {
                        heap.pop();
                    }
                    *worst = heap.peek().filter(|_| heap.len() == k).map_or(*worst, |&rank| R::unrank(rank).0);
                }
            }
        }
    }
    for ((heap, _), out) in found.into_iter().zip(out.chunks_exact_mut(k)) {
        out.iter_mut().zip(heap.into_sorted_vec()).for_each(|(out, rank)| *out = R::unrank(rank).1);
    }
}
