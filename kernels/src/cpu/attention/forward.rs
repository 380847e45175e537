//! The forward pass: a softmax that is rescaled as each block of keys raises its maximum.

use std::f64::consts::LOG2_E;
use std::mem::MaybeUninit;
use std::ops::Range;

use candle_core::Result;

use super::operands::{AHEAD, KEYS, LANES, Operands, Part, RUN, pieces, tiling};
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::{Dense, Format, Left};
use crate::cpu::float::{Float, Real};
use crate::cpu::lanes::{each, in_lanes, put, run as lanes};
use crate::cpu::memory::{Scattered, tensor};
use crate::cpu::tasks::{self, widest};
use crate::types::curves::{Attended, Heads};

/// The most queries of a tile.
const MOST: usize = 64;

pub(super) fn run<F: Format, T: Float<Wide = F::Sum>>(kernel: &Dense<F>, heads: &Heads) -> Result<Attended> {
    let (operands, patches) = (Operands::<T>::read(heads)?, &heads.patches.list);
    let (rows, count, width) = (operands.rows(), heads.count, heads.width);
    let (output, divisors) = (Scattered::<T>::new(rows * count * width)?, Scattered::new(count * rows)?);
    let most_keys = patches.iter().map(|patch| patch.keys.len()).max().unwrap_or(0);
    tasks::share(patches.len() * count, &|claimed| {
        let mut room = Room::new(kernel, width, most_keys);
        for (patch, head) in claimed.map(|task| (&patches[task / count], task % count)) {
            room.pack(&operands, &patch.keys, head);
            for queries in pieces(&patch.queries, room.tile) {
                operands.ask_for_like_output(output.address(), &queries, head);
                room.attend(&operands, &queries, &patch.keys, head);
                widest(
                    #[inline(always)]
                    || {
                        for (query, place) in queries.enumerate() {
                            // SAFETY: each place is a query of one patch, and the order is a permutation.
                            let (out, divisor) = unsafe {
                                (
                                    output.part(operands.in_output(place, head), width),
                                    divisors.part(head * rows + place, 1),
                                )
                            };
                            divisor[0].write(room.finish(query, operands.scale, out));
                        }
                    },
                );
            }
        }
    });
    // SAFETY: the patches' queries cover every place.
    let (output, divisors) = unsafe { (output.finish(), divisors.finish()) };
    Ok(Attended { output: tensor(output, (rows, count * width))?, divisors: tensor(divisors, (count, rows))? })
}

/// A thread's operands and sums. A word holds adjacent channels of a key or query, or adjacent keys of the others.
struct Room<'a, F: Format> {
    kernel: &'a Dense<F>,
    tile: usize,
    block: usize,
    /// `[keys, words]`.
    keys: Aligned<F::Word>,
    /// `[keys / GROUP, width]`.
    values: Aligned<F::Word>,
    /// `[words, tile]`.
    queries: Aligned<F::Word>,
    /// `[block, tile]`.
    scores: Aligned<F::Sum>,
    /// `[block / GROUP, tile]`.
    weights: Aligned<F::Word>,
    /// `[width, tile]`.
    sums: Aligned<F::Sum>,
    maxima: [F::Sum; MOST],
    totals: [F::Sum; MOST],
}

/// Calls `take` with each word of a row, which is padded with zeros, and its place.
#[inline(always)]
fn for_each_word<F: Format, T: Float<Wide = F::Sum>>(row: &[T], mut take: impl FnMut(usize, F::Word)) {
    for (at, values) in row.chunks_exact(F::GROUP).enumerate() {
        take(at, F::quick_word(|part| values[part].widen()));
    }
    let rest = row.chunks_exact(F::GROUP).remainder();
    if !rest.is_empty() {
        take(row.len() / F::GROUP, F::quick_word(|part| rest.get(part).copied().unwrap_or_default().widen()));
    }
}

impl<'a, R: Real, F: Format<Sum = R>> Room<'a, F> {
    fn new(kernel: &'a Dense<F>, width: usize, keys: usize) -> Self {
        let ((tile, block), words) = (tiling(kernel, LANES), width.div_ceil(F::GROUP));
        Self {
            kernel,
            tile,
            block,
            keys: Aligned::zeros(keys * words),
            values: Aligned::zeros(keys.div_ceil(F::GROUP) * width),
            queries: Aligned::zeros(words * tile),
            scores: Aligned::zeros(block * tile),
            weights: Aligned::zeros(block / F::GROUP * tile),
            sums: Aligned::zeros(width * tile),
            maxima: [R::zero(); MOST],
            totals: [R::zero(); MOST],
        }
    }

    fn pack<T: Float<Wide = R>>(&mut self, operands: &Operands<T>, keys: &Range<usize>, head: usize) {
        let (width, words) = (operands.width, operands.width.div_ceil(F::GROUP));
        let zeros = vec![T::default(); width];
        widest(
            #[inline(always)]
            || {
                for (key, place) in keys.clone().enumerate() {
                    operands.ask_for(place + AHEAD..place + AHEAD + 1, head, Part::Key);
                    operands.ask_for(place + AHEAD..place + AHEAD + 1, head, Part::Value);
                    let out = &mut self.keys[key * words..][..words];
                    for_each_word::<F, T>(operands.row(place, head, Part::Key), |at, word| out[at] = word);
                }
                for (first, out) in keys.clone().step_by(F::GROUP).zip(self.values.chunks_exact_mut(width)) {
                    let row = |place| if place < keys.end { operands.row(place, head, Part::Value) } else { &zeros };
                    let rows = each::<KEYS, _>(|key| row(first + key % F::GROUP));
                    in_lanes!(width, |at, N| {
                        let values = each::<KEYS, [T; N]>(|key| lanes(rows[key], at));
                        put::<N, _>(out, at, |lane| F::quick_word(|key| values[key][lane].widen()));
                    });
                }
            },
        );
    }

    /// Writes a query's output, and returns the logarithm of its softmax's divisor, in the units of a score.
    #[inline(always)]
    fn finish<T: Float<Wide = R>>(&self, query: usize, scale: R, out: &mut [MaybeUninit<T>]) -> R {
        let (total, sums) = (self.totals[query], &self.sums[query..]);
        in_lanes!(out.len(), |at, N| {
            let sums = each::<N, _>(|lane| sums[(at + lane) * self.tile]);
            out[at..at + N].write_copy_of_slice(&each::<N, _>(|lane| T::narrow(sums[lane] / total)));
        });
        self.maxima[query] + total.ln() * R::from_f64(LOG2_E) / scale
    }

    /// Leaves the queries' weighted sums of the values, with the maxima and the totals of their weights.
    fn attend<T: Float<Wide = R>>(
        &mut self,
        operands: &Operands<T>,
        queries: &Range<usize>,
        keys: &Range<usize>,
        head: usize,
    ) {
        let (tile, width, words) = (self.tile, operands.width, operands.width.div_ceil(F::GROUP));
        operands.gather(queries.clone(), head, Part::Query, |lane, row| {
            for_each_word::<F, T>(row, |at, word| self.queries[at * tile + lane] = word);
        });
        operands.ask_for(queries.end..queries.end + tile, head, Part::Query);
        let nothing = R::from_f64(f64::NEG_INFINITY);
        (self.maxima, self.totals) = ([nothing; MOST], [R::zero(); MOST]);
        self.sums.fill(R::zero());
        for block in pieces(keys, self.block) {
            let (first, len, steps) = (block.start - keys.start, block.len(), block.len().div_ceil(F::GROUP));
            let left = Left { values: &self.keys[first * words..], row: words, step: 1, depth: words };
            self.kernel.set(&mut self.scores[..len * tile], left, &self.queries, tile);
            operands.add_bias(head, (queries, &block), tile, &mut self.scores);
            self.scores[len * tile..len.next_multiple_of(KEYS) * tile].fill(nothing);
            self.weigh(len, operands.scale);
            let left = Left { values: &self.values[first / F::GROUP * width..], row: 1, step: width, depth: steps };
            self.kernel.add(&mut self.sums, left, &self.weights, tile);
        }
    }

    /// From the scores of `len` keys to their weights.
    fn weigh(&mut self, len: usize, scale: R) {
        let (tile, scores, weights, sums) = (self.tile, &*self.scores, &mut *self.weights, &mut *self.sums);
        let (maxima, totals) = (&mut self.maxima, &mut self.totals);
        let larger = |a: R, b: R| if a > b { a } else { b };
        widest(
            #[inline(always)]
            || {
                let (scores, weights) = (&scores[..len.next_multiple_of(KEYS) * tile], weights);
                for at in (0..tile).step_by(LANES) {
                    let before = lanes::<LANES, _>(maxima, at);
                    let mut tops = each::<RUN, _>(|lane| before[lane % LANES]);
                    for scores in scores.chunks_exact(KEYS * tile) {
                        let scores = of_keys(scores, tile, at);
                        tops = each(|lane| larger(tops[lane], scores[lane]));
                    }
                    let top = each::<LANES, _>(|lane| {
                        (1..KEYS).fold(tops[lane], |top, key| larger(top, tops[key * LANES + lane]))
                    });
                    let kept = powers(before, top, scale);
                    for row in sums.chunks_exact_mut(tile) {
                        let sums = lanes::<LANES, _>(row, at);
                        put::<LANES, _>(row, at, |lane| sums[lane] * kept[lane]);
                    }
                    let mut total = [R::zero(); LANES];
                    for (scores, out) in
                        scores.chunks_exact(KEYS * tile).zip(weights.chunks_exact_mut(KEYS / F::GROUP * tile))
                    {
                        let parts = powers(of_keys(scores, tile, at), top, scale);
                        // A NaN reaches the output through the total.
                        for row in 0..KEYS / F::GROUP {
                            put::<LANES, _>(out, row * tile + at, |lane| {
                                F::quick_word(|key| parts[(row * F::GROUP + key) * LANES + lane])
                            });
                        }
                        for key in 0..KEYS {
                            total = each(|lane| total[lane] + parts[key * LANES + lane]);
                        }
                    }
                    let earlier = lanes::<LANES, _>(totals, at);
                    put::<LANES, _>(totals, at, |lane| earlier[lane] * kept[lane] + total[lane]);
                    put::<LANES, _>(maxima, at, |lane| top[lane]);
                }
            },
        );
    }
}

/// The lanes from `at` on, of [`KEYS`] rows of scores.
#[inline(always)]
pub(super) fn of_keys<R: Real>(scores: &[R], tile: usize, at: usize) -> [R; RUN] {
    let rows = each::<KEYS, _>(|key| lanes::<LANES, _>(scores, key * tile + at));
    each(|lane| rows[lane / LANES][lane % LANES])
}

/// `2^((scores - top) * scale)`.
#[inline(always)]
pub(super) fn powers<const N: usize, R: Real>(scores: [R; N], top: [R; LANES], scale: R) -> [R; N] {
    R::exp2_of_negative(each(|lane| (scores[lane] - top[lane % LANES]) * scale))
}
