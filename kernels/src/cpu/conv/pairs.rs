//! A kernel map as the CPU wants it: per offset, a compact list of pairs, so that nothing is multiplied by zero.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use candle_core::{Result, Tensor};

use crate::cpu::memory::{Scattered, reserve, tensor};
use crate::cpu::rows::vector;
use crate::cpu::tasks;
use crate::{MISSING, check};

/// About how many output rows a block has.
pub(crate) const BLOCK_ROWS: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pair {
    pub(crate) input: u32,
    /// The place of the output row in the order of work.
    pub(crate) slot: u32,
}

/// Output rows are worked on in an order of the map's choosing, cut into blocks. A task takes a run of blocks.
pub(crate) struct PairLists {
    inputs: usize,
    /// The output row of each slot.
    order: Arc<[u32]>,
    /// The first slot of each block, and the number of slots.
    starts: Vec<u32>,
    offsets: Vec<OffsetPairs>,
}

struct OffsetPairs {
    pairs: Vec<Pair>,
    /// The first pair of each block, and the number of pairs.
    starts: Vec<u32>,
}

/// The pairs of one block, offset by offset.
pub(crate) struct BlockPairs {
    pub(crate) pairs: Vec<Pair>,
    /// The first pair of each offset, and the number of pairs.
    pub(crate) starts: Vec<usize>,
}

impl BlockPairs {
    /// Empties a list per offset, keeping their room.
    pub(crate) fn take(lists: &mut [Vec<Pair>]) -> Self {
        let block = Self { pairs: lists.concat(), starts: running_totals(lists.iter().map(Vec::len)) };
        lists.iter_mut().for_each(Vec::clear);
        block
    }
}

impl PairLists {
    /// Joins the `blocks`, whose first slots are `starts`.
    ///
    /// # Safety
    /// `order` must be a permutation, and `starts` rise from 0 to its length. Every pair must have an input below
    /// `inputs` and a slot of its block, and no slot may occur twice for an offset. The convolution relies on this in
    /// place of bounds checks.
    pub(crate) unsafe fn join(
        inputs: usize,
        order: Arc<[u32]>,
        starts: Vec<u32>,
        offsets: usize,
        blocks: &[BlockPairs],
    ) -> Result<Self> {
        let offsets = tasks::map(offsets, |offset| {
            let parts = || blocks.iter().map(|block| &block.pairs[block.starts[offset]..block.starts[offset + 1]]);
            let starts: Vec<_> = running_totals(parts().map(<[_]>::len)).iter().map(|&at| at as u32).collect();
            let mut pairs = reserve(starts[blocks.len()] as usize)?;
            parts().for_each(|part| pairs.extend_from_slice(part));
            Ok(OffsetPairs { pairs, starts })
        });
        Ok(Self { inputs, order, starts, offsets: offsets.into_iter().collect::<Result<_>>()? })
    }

    #[cfg(test)]
    pub(super) fn from_table(table: &Tensor, inputs: usize) -> Result<Self> {
        let ((rows, offsets), table) = (table.dims2()?, &*crate::cpu::memory::read::<u32>(table)?);
        let (starts, lists) = (even_blocks(rows), || vec![Vec::new(); offsets]);
        let blocks = tasks::map_with(starts.len() - 1, lists, |lists, block| {
            for slot in starts[block]..starts[block + 1] {
                for (&input, list) in table[slot as usize * offsets..].iter().zip(&mut *lists) {
                    if (input as usize) < inputs {
                        list.push(Pair { input, slot });
                    }
                }
            }
            BlockPairs::take(lists)
        });
        // SAFETY: the order is the identity, and the loop checks each input and visits each slot of its block once.
        unsafe { Self::join(inputs, (0..rows as u32).collect(), starts, offsets, &blocks) }
    }

    pub(crate) fn identity(rows: usize) -> Self {
        let (pairs, starts) = ((0..rows as u32).map(|row| Pair { input: row, slot: row }).collect(), even_blocks(rows));
        let offsets = vec![OffsetPairs { pairs, starts: starts.clone() }];
        Self { inputs: rows, order: (0..rows as u32).collect(), starts, offsets }
    }

    pub(crate) fn table(&self) -> Result<Tensor> {
        let (rows, width) = (self.order.len(), self.offsets());
        let table = Scattered::new(rows * width)?;
        tasks::for_each(self.blocks(), |block| {
            // SAFETY: the rows of a block are in no other block, and one is borrowed at a time.
            let row = |slot: usize| unsafe { table.part(self.order[slot] as usize * width, width) };
            self.slots(block..block + 1).for_each(|slot| row(slot).fill(MaybeUninit::new(MISSING)));
            for offset in 0..width {
                for pair in self.pairs(offset, block..block + 1) {
                    row(pair.slot as usize)[offset].write(pair.input);
                }
            }
        });
        // SAFETY: each row is in some block, which filled it.
        tensor(unsafe { table.finish() }, (rows, width))
    }

    /// The splits and the index of each output's inputs, in the order of the offsets.
    pub(crate) fn lists(&self) -> Result<(Tensor, Tensor)> {
        let entries = check::count("kernel_map", "pairs", &[self.pair_count()])?;
        let pairs_of = |block: usize| {
            let first = self.starts[block];
            let pairs = (0..self.offsets()).flat_map(move |offset| self.pairs(offset, block..block + 1));
            pairs.map(move |pair| ((pair.slot - first) as usize, pair.input))
        };
        let rows_of = |block: usize| &self.order[self.slots(block..block + 1)];
        let lengths = tasks::map(self.blocks(), |block| {
            let mut lengths = vec![0u32; rows_of(block).len()];
            pairs_of(block).for_each(|(slot, _)| lengths[slot] += 1);
            lengths
        });
        let mut splits = vec![0; self.order.len() + 1];
        self.order.iter().zip(lengths.iter().flatten()).for_each(|(&row, &length)| splits[row as usize + 1] = length);
        (1..splits.len()).for_each(|at| splits[at] += splits[at - 1]);
        let index = Scattered::new(entries)?;
        tasks::for_each(self.blocks(), |block| {
            let mut next: Vec<_> = rows_of(block).iter().map(|&row| splits[row as usize] as usize).collect();
            pairs_of(block).for_each(|(slot, input)| {
                // SAFETY: the lengths counted this pair, which reserved this place for it.
                unsafe { index.part(next[slot], 1)[0].write(input) };
                next[slot] += 1;
            });
        });
        // SAFETY: each pair has been written to a place of its own.
        Ok((vector(splits)?, vector(unsafe { index.finish() })?))
    }

    pub(super) fn inputs(&self) -> usize {
        self.inputs
    }

    pub(super) fn offsets(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn blocks(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn order(&self) -> &[u32] {
        &self.order
    }

    pub(super) fn slots(&self, blocks: Range<usize>) -> Range<usize> {
        self.starts[blocks.start] as usize..self.starts[blocks.end] as usize
    }

    #[inline]
    pub(super) fn pairs(&self, offset: usize, blocks: Range<usize>) -> &[Pair] {
        let OffsetPairs { pairs, starts } = &self.offsets[offset];
        &pairs[starts[blocks.start] as usize..starts[blocks.end] as usize]
    }

    pub(super) fn pair_count(&self) -> usize {
        self.offsets.iter().map(|offset| offset.pairs.len()).sum()
    }
}

fn even_blocks(rows: usize) -> Vec<u32> {
    (0..rows).step_by(BLOCK_ROWS).chain([rows]).map(|start| start as u32).collect()
}

/// 0, then the sum after each of `counts`.
fn running_totals(counts: impl Iterator<Item = usize>) -> Vec<usize> {
    let add = |total: &mut usize, count| {
        *total += count;
        Some(*total)
    };
    std::iter::once(0).chain(counts).scan(0, add).collect()
}
