//! The backward pass, which computes each block's weights again from the softmax's divisors.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::forward::{of_keys, powers};
use super::operands::{AHEAD, KEYS, LANES, Operands, Part, pieces, tiling};
use crate::View;
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::{Dense, Left, Plain};
use crate::cpu::float::{Float, Real};
use crate::cpu::lanes::{put, run as lanes};
use crate::cpu::memory::{Scattered, read, tensor};
use crate::cpu::tasks::{self, widest};
use crate::types::curves::{Attended, Heads, Patch};

/// The keys' sums are loaded and stored once per tile of queries.
const LEAST_TILE: usize = 2 * LANES;

struct Pass<'a, T: Float> {
    kernel: &'a Dense<Plain<T::Wide>>,
    operands: Operands<'a, T>,
    output: &'a [T],
    divisors: &'a [T::Wide],
    gradient: &'a [T],
    result: Scattered<T>,
}

pub(super) fn run<R: Real, T: Float<Wide = R>>(
    kernel: &Dense<Plain<R>>,
    heads: &Heads,
    attended: &Attended,
    gradient: &View,
) -> Result<(Tensor, Option<Tensor>)> {
    let (output, divisors, gradient) = (&*read(&attended.output)?, &*read(&attended.divisors)?, &*read(gradient)?);
    let (operands, result) = (Operands::<T>::read(heads)?, Scattered::new(heads.qkv.elem_count())?);
    let (count, entries) = (heads.count, operands.entries());
    let (pass, mut of_table) =
        (Pass { kernel, operands, output, divisors, gradient, result }, vec![0.0; entries * count]);
    let most_keys = heads.patches.list.iter().map(|patch| patch.keys.len()).max().unwrap_or(0);
    // A patch that borrows keys adds to their gradients, so it waits for their own.
    let (whole, borrowing): (Vec<_>, Vec<_>) = heads.patches.list.iter().partition(|patch| patch.keys == patch.queries);
    for patches in [whole, borrowing] {
        let room = || Room::new(kernel, heads.width, most_keys);
        // SAFETY: the patches of one round share no keys, and the whole ones come first.
        let task = |room: &mut Room<R>, task: usize| unsafe { pass.patch(room, patches[task / count], task % count) };
        for (task, sums) in tasks::map_with(patches.len() * count, room, task).into_iter().enumerate() {
            of_table.iter_mut().skip(task % count).step_by(count).zip(sums).for_each(|(sum, part)| *sum += part);
        }
    }
    // SAFETY: each place is a query of one patch, which writes all three parts of it.
    let of_qkv = tensor(unsafe { pass.result.finish() }, heads.qkv.shape())?;
    Ok((of_qkv, (entries > 0).then(|| tensor(of_table, (entries, count))).transpose()?))
}

/// A thread's operands and sums. Each pair is for the keys and the values, or for the queries and the output.
struct Room<R> {
    /// The width of a head in whole vectors.
    padded: usize,
    /// `[keys, width]`.
    keys: [Aligned<R>; 2],
    /// `[keys, padded]`.
    of_keys: [Aligned<R>; 2],
    /// The queries and the output's gradient as `[width, tile]`, and as `[tile, padded]`.
    columns: [Aligned<R>; 2],
    rows: [Aligned<R>; 2],
    /// `[width, tile]`.
    of_queries: Aligned<R>,
    /// `[block, tile]`: the weights, and the gradients of their logarithms.
    scores: [Aligned<R>; 2],
    /// Per query: the divisor, and the mean of the weights' gradients.
    levels: [Aligned<R>; 2],
}

impl<R: Real> Room<R> {
    fn new(kernel: &Dense<Plain<R>>, width: usize, keys: usize) -> Self {
        let ((tile, block), padded) = (tiling(kernel, LEAST_TILE), width.next_multiple_of(kernel.lanes()));
        let two = |len| [Aligned::zeros(len), Aligned::zeros(len)];
        Self {
            padded,
            keys: two(keys * width),
            of_keys: two(keys * padded),
            columns: two(width * tile),
            rows: two(tile * padded),
            of_queries: Aligned::zeros(width * tile),
            scores: two(block * tile),
            levels: two(tile),
        }
    }
}

impl<R: Real, T: Float<Wide = R>> Pass<'_, T> {
    /// Writes the gradients of a head's places, adds to those of the keys that it borrows, and returns the table's.
    ///
    /// # Safety
    /// Nothing else may touch this head of the patch's keys meanwhile, and the borrowed ones must have been written.
    unsafe fn patch(&self, room: &mut Room<R>, patch: &Patch, head: usize) -> Vec<f64> {
        let (operands, width, (tile, _)) = (&self.operands, self.operands.width, tiling(self.kernel, LEAST_TILE));
        let (unit, mut of_table) = (R::from_f64((width as f64).sqrt().recip()), vec![0.0; operands.entries()]);
        // SAFETY: the caller's promise.
        let result = |place, part| unsafe { self.result.part(operands.in_input(place, head, part), width) };
        for (packed, part) in room.keys.iter_mut().zip([Part::Key, Part::Value]) {
            operands.gather(patch.keys.clone(), head, part, |key, row| {
                packed[key * width..].iter_mut().zip(row).for_each(|(out, value)| *out = value.widen());
            });
        }
        room.of_keys.iter_mut().for_each(|sums| sums[..patch.keys.len() * room.padded].fill(R::zero()));
        for queries in pieces(&patch.queries, tile) {
            self.pack(room, &queries, head);
            self.ask_for(&queries, head);
            self.tile(room, &queries, &patch.keys, head, &mut of_table);
            for (lane, place) in queries.enumerate() {
                for (out, sums) in result(place, Part::Query).iter_mut().zip(room.of_queries.chunks_exact(tile)) {
                    out.write(T::narrow(sums[lane] * unit));
                }
            }
        }
        for (sums, (part, factor)) in room.of_keys.iter().zip([(Part::Key, unit), (Part::Value, R::one())]) {
            for (place, sums) in patch.keys.clone().zip(sums.chunks_exact(room.padded)) {
                operands.ask_for_like_input(self.result.address(), place + AHEAD..place + AHEAD + 1, head, part);
                let out = result(place, part);
                if place < patch.queries.start {
                    // SAFETY: the caller's promise.
                    let out = unsafe { out.assume_init_mut() };
                    out.iter_mut().zip(sums).for_each(|(out, &sum)| *out = T::narrow(out.widen() + sum * factor));
                } else {
                    out.iter_mut().zip(sums).for_each(|(out, &sum)| _ = out.write(T::narrow(sum * factor)));
                }
            }
        }
        of_table
    }

    /// Starts loading what these `queries` write, and what the next ones read.
    fn ask_for(&self, queries: &Range<usize>, head: usize) {
        let (operands, next) = (&self.operands, queries.end..queries.end + queries.len());
        operands.ask_for_like_input(self.result.address(), queries.clone(), head, Part::Query);
        [self.gradient, self.output].iter().for_each(|all| operands.ask_for_like_output(all.as_ptr(), &next, head));
        operands.ask_for(next, head, Part::Query);
    }

    fn pack(&self, room: &mut Room<R>, queries: &Range<usize>, head: usize) {
        let (operands, width, tile) = (&self.operands, self.operands.width, room.levels[0].len());
        operands.gather(queries.clone(), head, Part::Query, |lane, query| {
            let (place, zero) = (queries.start + lane, R::zero());
            let [gradient, output] =
                [self.gradient, self.output].map(|all| &all[operands.in_output(place, head)..][..width]);
            for (which, row) in [query, gradient].into_iter().enumerate() {
                let wide = &mut room.rows[which][lane * room.padded..][..width];
                wide.iter_mut().zip(row).for_each(|(out, value)| *out = value.widen());
                room.columns[which][lane..].iter_mut().step_by(tile).zip(wide).for_each(|(out, value)| *out = *value);
            }
            room.levels[0][lane] = self.divisors[head * operands.rows() + place];
            room.levels[1][lane] = gradient.iter().zip(output).fold(zero, |sum, (a, b)| sum + a.widen() * b.widen());
        });
    }

    /// Lanes past the last query hold what an earlier tile left, which reaches no sum that is read.
    fn tile(&self, room: &mut Room<R>, queries: &Range<usize>, keys: &Range<usize>, head: usize, of_table: &mut [f64]) {
        let (Self { kernel, operands, .. }, (tile, block), padded) =
            (self, tiling(self.kernel, LEAST_TILE), room.padded);
        let width = operands.width;
        room.of_queries.fill(R::zero());
        for block in pieces(keys, block) {
            let (first, len) = (block.start - keys.start, block.len());
            for which in 0..2 {
                let left = Left { values: &room.keys[which][first * width..], row: width, step: 1, depth: width };
                kernel.set(&mut room.scores[which][..len * tile], left, &room.columns[which], tile);
            }
            operands.add_bias(head, (queries, &block), tile, &mut room.scores[0]);
            through_softmax(
                room.scores.each_mut().map(|all| &mut all[..len.next_multiple_of(KEYS) * tile]),
                &room.levels,
                operands.scale,
            );
            let [weights, slopes] = &room.scores;
            operands.for_each_pair((queries, &block), tile, |at, entries| {
                entries.into_iter().for_each(|entry| of_table[entry] += slopes[at].to_f64());
            });
            let left = Left { values: &room.keys[0][first * width..], row: 1, step: width, depth: len };
            kernel.add(&mut room.of_queries, left, slopes, tile);
            for (which, values) in [slopes, weights].into_iter().enumerate() {
                let left = Left { values, row: tile, step: 1, depth: queries.len() };
                kernel.add(&mut room.of_keys[which][first * padded..][..len * padded], left, &room.rows[which], padded);
            }
        }
    }
}

/// From the scores and the weights' gradients to the weights and the gradients of their logarithms.
fn through_softmax<R: Real>([scores, slopes]: [&mut [R]; 2], [divisors, means]: &[Aligned<R>; 2], scale: R) {
    let tile = divisors.len();
    widest(
        #[inline(always)]
        || {
            for at in (0..tile).step_by(LANES) {
                let (divisor, mean) = (lanes(divisors, at), lanes::<LANES, _>(means, at));
                for (scores, slopes) in scores.chunks_exact_mut(KEYS * tile).zip(slopes.chunks_exact_mut(KEYS * tile)) {
                    let weights = powers(of_keys(scores, tile, at), divisor, scale);
                    for key in 0..KEYS {
                        let (at, weights) = (key * tile + at, lanes::<LANES, _>(&weights, key * LANES));
                        let slope = lanes::<LANES, _>(slopes, at);
                        put::<LANES, _>(scores, at, |lane| weights[lane]);
                        put::<LANES, _>(slopes, at, |lane| weights[lane] * (slope[lane] - mean[lane]));
                    }
                }
            }
        },
    );
}
