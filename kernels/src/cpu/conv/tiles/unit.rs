//! What a matrix unit supplies, and its product of up to 2 x 2 tiles.

use crate::cpu::conv::format::{Bf16Pairs, Format, I8Quads};

/// The rows of a tile, and the words of each.
pub(super) const SIDE: usize = 16;
/// The words of a tile.
pub(super) const TILE: usize = SIDE * SIDE;

/// A format that a unit multiplies. Its words and accumulators have four bytes, and its sums start from zero.
pub(in crate::cpu::conv) trait TileFormat: Format {}

impl TileFormat for Bf16Pairs {}
impl TileFormat for I8Quads {}

/// Eight numbered tiles.
///
/// # Safety
/// `configured` needs `is_available` to have held. `W` has four bytes, and an address with a `row` must be valid for 16
/// rows of 16 words, which start that many words apart.
pub(in crate::cpu::conv) trait Unit: Sized + 'static {
    const NAME: &'static str;

    fn is_available() -> bool;
    /// Lends this thread's unit to `work`, and compiles what is inlined into that for the vectors that come with it.
    unsafe fn configured(work: impl FnOnce(&mut Self));

    fn zero<const T: usize>(&mut self);
    unsafe fn load<const T: usize, W>(&mut self, words: *const W, row: usize);
    unsafe fn store<const T: usize, W>(&mut self, words: *mut W, row: usize);
    /// Adds the product of the tiles `LEFT` and `RIGHT` to the tile `SUM`.
    fn multiply_add<F: TileFormat, const SUM: usize, const LEFT: usize, const RIGHT: usize>(&mut self);

    /// Writes 16 words: `len` from `words`, which are fewer, and then zeros.
    unsafe fn pad<W>(&self, words: *const W, len: usize, out: *mut W);
    /// Writes the transposed tile, with no gaps between its rows.
    unsafe fn transpose<W>(&self, words: *const W, row: usize, out: *mut W);
}

/// One or two tiles of an operand for each step of a product. Distances are in words.
#[derive(Clone, Copy)]
pub(super) struct Strip<W> {
    pub(super) start: *const W,
    pub(super) row: usize,
    pub(super) step: usize,
    /// From the first tile to the second, if there is one.
    pub(super) second: Option<usize>,
}

/// Up to 2 x 2 tiles of a matrix of sums, which the unit holds in its tiles 0 to 3.
#[derive(Clone, Copy)]
pub(super) struct Block<S> {
    pub(super) start: *mut S,
    pub(super) row: usize,
    pub(super) tall: bool,
    pub(super) wide: bool,
}

/// Calls a method of the unit on each tile of a block.
macro_rules! for_each_tile {
    ($block:expr, $unit:ident.$method:ident) => {{
        let Block { start, row, tall, wide } = $block;
        $unit.$method::<0, _>(start, row);
        if wide {
            $unit.$method::<1, _>(start.add(SIDE), row);
        }
        if tall {
            $unit.$method::<2, _>(start.add(SIDE * row), row);
        }
        if tall && wide {
            $unit.$method::<3, _>(start.add(SIDE * row + SIDE), row);
        }
    }};
}

impl<S> Block<S> {
    /// # Safety
    /// The block's addresses must be valid.
    #[inline(always)]
    pub(super) unsafe fn load(self, unit: &mut impl Unit) {
        // SAFETY: the caller's promise.
        unsafe { for_each_tile!(self, unit.load) }
    }

    /// # Safety
    /// The block's addresses must be valid.
    #[inline(always)]
    pub(super) unsafe fn store(self, unit: &mut impl Unit) {
        // SAFETY: the caller's promise.
        unsafe { for_each_tile!(self, unit.store) }
    }
}

/// Adds one step of the product of two strips to the unit's block.
///
/// # Safety
/// The strips' addresses must be valid for this step.
#[inline(always)]
pub(super) unsafe fn multiply<F: TileFormat>(
    unit: &mut impl Unit,
    left: Strip<F::Word>,
    right: Strip<F::Word>,
    step: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (rows, columns) = (left.start.add(step * left.step), right.start.add(step * right.step));
        unit.load::<4, _>(rows, left.row);
        unit.load::<6, _>(columns, right.row);
        unit.multiply_add::<F, 0, 4, 6>();
        if let Some(second) = right.second {
            unit.load::<7, _>(columns.add(second), right.row);
            unit.multiply_add::<F, 1, 4, 7>();
        }
        if let Some(second) = left.second {
            unit.load::<5, _>(rows.add(second), left.row);
            unit.multiply_add::<F, 2, 5, 6>();
            if right.second.is_some() {
                unit.multiply_add::<F, 3, 5, 7>();
            }
        }
    }
}
