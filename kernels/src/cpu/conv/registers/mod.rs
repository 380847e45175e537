//! Kernels that keep a tile of sums in vector registers, and read their input rows in place.

#[cfg(target_arch = "aarch64")]
pub(super) mod aarch64;
mod arithmetic;
#[cfg(any(test, target_arch = "aarch64"))]
pub(super) mod blocks;
mod dense;
mod multiplier;
mod outer;
pub(super) mod portable;
mod product;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86_64;

use std::sync::Arc;

use self::arithmetic::Arithmetic;
pub(crate) use self::dense::Dense;
pub(crate) use self::multiplier::{Left, Multiplier};
pub(super) use self::outer::OuterProducts;
use self::product::Product;
use super::format::{Format, Plain};
use super::kernel::{Layout, Microkernel, Tile};
use crate::cpu::float::Real;

pub(super) struct Registers<F: Format> {
    name: &'static str,
    lanes: usize,
    /// The most vectors in a row of a register tile.
    vectors: usize,
    /// The [`Layout::run`].
    run: usize,
    /// Needs only that every address of the product is valid, and that nothing else touches its sums meanwhile.
    multiply: unsafe fn(&Product<F>),
}

impl<F: Format> Registers<F> {
    /// The kernel for these instructions, if this CPU has them.
    pub(super) fn of<A: Arithmetic<Format = F>>() -> Option<Arc<Self>> {
        let multiply = product::multiply::<A>;
        A::is_available()
            .then(|| Arc::new(Self { name: A::NAME, lanes: A::LANES, vectors: A::VECTORS, run: 1, multiply }))
    }
}

impl<F: Format> Microkernel<F> for Registers<F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn layout(&self, columns: usize) -> Layout {
        let (&Self { lanes, run, .. }, panel) = (self, even_panel(columns, self.lanes, self.vectors));
        Layout { lanes, panel, steps: run, run, task_columns: panel, tile_sums: 1 << 15 }
    }

    unsafe fn accumulate(&self, tile: &Tile<F>, sums: &mut [F::Sum], _: &mut Vec<F::Word>) {
        let (columns, panel) = (tile.columns.clone(), tile.layout.panel);
        let out = sums.as_mut_ptr().wrapping_sub(tile.pairs.slots(tile.blocks.clone()).start * columns.len());
        let panels = |(offset, pairs)| {
            columns.clone().step_by(panel).map(move |first| {
                let own = first..tile.columns.end.min(first + panel);
                (pairs, tile.panels(offset, own.clone()), own)
            })
        };
        let mut products = tile.offsets().flat_map(panels).peekable();
        while let Some((pairs, weights, own)) = products.next() {
            let product = Product {
                pairs,
                left: tile.rows.as_ptr(),
                left_row: tile.depth + F::TAIL,
                left_step: 1,
                depth: tile.depth,
                cold: own.start == columns.start,
                right: weights.as_ptr(),
                width: own.len(),
                out: out.wrapping_add(own.start - columns.start),
                out_row: columns.len(),
                upcoming: products.peek().filter(|_| tile.streams_weights()).map_or(&[], |next| next.1),
            };
            // SAFETY: the tile has a row for each input, and `PairLists` keeps slots within their blocks.
            unsafe { (self.multiply)(&product) };
        }
    }
}

/// The width of the fewest panels that hold these columns, as equal as they can be: a narrow one runs slowly.
fn even_panel(columns: usize, lanes: usize, most_vectors: usize) -> usize {
    let vectors = columns.div_ceil(lanes).max(1);
    vectors.div_ceil(vectors.div_ceil(most_vectors)) * lanes
}

/// The kernels for `f32` or `f64`.
#[derive(Clone)]
pub(super) struct Wide<R: Real> {
    pub(super) forward: Arc<Registers<Plain<R>>>,
    pub(super) gradient: Arc<OuterProducts<Plain<R>>>,
    pub(super) dense: Arc<Dense<Plain<R>>>,
}

impl<R: Real> Wide<R> {
    pub(super) fn of<A: Arithmetic<Format = Plain<R>>>() -> Option<Self> {
        Some(Self { forward: Registers::of::<A>()?, gradient: OuterProducts::of::<A>()?, dense: Dense::of::<A>()? })
    }
}
