//! How a convolution is cut into blocks. The rule is fixed, so that its sums have the same order on every GPU.

/// The multiprocessors of an H100, and the blocks that keep it busy.
pub(super) const MULTIPROCESSORS: usize = 132;
pub(super) const ENOUGH_BLOCKS: usize = 256;
/// The tiles of one launch that can be split: `TICKETS` in `common.cuh`.
pub(super) const TICKETS: usize = 1024;
/// The bytes of each row that a block multiplies at a time.
const DEPTH_BYTES: usize = 64;

/// The sizes of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Product {
    /// Output rows.
    pub rows: usize,
    /// The offsets of its window.
    pub offsets: usize,
    /// Input channels.
    pub channels: usize,
    /// Output channels.
    pub columns: usize,
}

/// The output of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Tile {
    Rows128Columns32,
    Rows128Columns64,
    Rows128Columns96,
    Rows64Columns64,
    Rows32Columns64,
}

/// A tile, and the most blocks that share the sums of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Tiling {
    pub tile: Tile,
    pub splits: usize,
}

impl Tile {
    /// Every tile that there is a kernel for.
    pub const ALL: [Self; 5] = [
        Self::Rows128Columns32,
        Self::Rows128Columns64,
        Self::Rows128Columns96,
        Self::Rows64Columns64,
        Self::Rows32Columns64,
    ];

    /// Its rows and columns.
    pub fn size(self) -> [usize; 2] {
        [[128, 32], [128, 64], [128, 96], [64, 64], [32, 64]][self as usize]
    }

    pub(super) fn counts(self, product: Product) -> [usize; 2] {
        [product.rows.div_ceil(self.size()[0]), product.columns.div_ceil(self.size()[1])]
    }
}

impl Product {
    fn steps(self, element_bytes: usize) -> usize {
        (self.channels * element_bytes).div_ceil(DEPTH_BYTES).max(1)
    }

    pub(super) fn tiling(self, element_bytes: usize) -> Tiling {
        let tiles = |tile: Tile| tile.counts(self).iter().product::<usize>();
        let large = match self.columns {
            ..=32 => Tile::Rows128Columns32,
            // The sums of the large tiles would not fit the registers in f64.
            _ if element_bytes == 8 || tiles(Tile::Rows128Columns64) < ENOUGH_BLOCKS => Tile::Rows64Columns64,
            columns if columns.next_multiple_of(96) <= columns.next_multiple_of(64) => Tile::Rows128Columns96,
            _ => Tile::Rows128Columns64,
        };
        let can_fill = tiles(large) * self.offsets * self.steps(element_bytes) >= MULTIPROCESSORS;
        let tile = if can_fill { large } else { Tile::Rows32Columns64 };
        let splits = if tiles(tile) >= MULTIPROCESSORS { 1 } else { ENOUGH_BLOCKS.div_ceil(tiles(tile).max(1)) };
        Tiling { tile, splits: splits.min(MOST_SPLITS) }
    }

    /// Into how many parts the channels and the offsets are split. Channels come first, since a tile may lack offsets.
    pub(super) fn parts(self, Tiling { tile, splits }: Tiling, element_bytes: usize) -> [usize; 2] {
        let splits = if tile.counts(self).iter().product::<usize>() > TICKETS { 1 } else { splits.max(1) };
        let of_channels = splits.min(self.steps(element_bytes));
        [of_channels, (splits / of_channels).clamp(1, self.offsets)]
    }
}

/// One block adds up all parts of a tile.
pub(super) const MOST_SPLITS: usize = 16;
