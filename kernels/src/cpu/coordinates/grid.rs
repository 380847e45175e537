//! Cutting space into bricks of 64 cells.

/// A batch index and coordinates, padded with zeros.
pub(super) type Key<const W: usize> = [i32; W];

#[inline(always)]
pub(super) fn padded<const W: usize>(row: &[i32]) -> Key<W> {
    row.try_into().unwrap_or_else(|_| std::array::from_fn(|column| row.get(column).copied().unwrap_or(0)))
}

/// 64 cells, with a mask of those that are occupied.
#[derive(Clone, Copy, Default)]
pub(super) struct Brick {
    pub(super) mask: u64,
    /// The place of the brick's first occupied cell among those of all bricks.
    pub(super) start: u32,
}

impl Brick {
    #[inline(always)]
    pub(super) fn has(self, cell: u32) -> bool {
        self.mask >> cell & 1 == 1
    }

    /// The place of an occupied cell.
    #[inline(always)]
    pub(super) fn place(self, cell: u32) -> u32 {
        self.start + (self.mask & ((1 << cell) - 1)).count_ones()
    }

    /// The occupied cells, in order.
    #[inline(always)]
    pub(super) fn cells(self) -> impl Iterator<Item = u32> {
        let masks = std::iter::successors(Some(self.mask), |mask| Some(mask & mask.wrapping_sub(1)));
        masks.take_while(|&mask| mask != 0).map(u64::trailing_zeros)
    }
}

/// How coordinates split into a brick's key and a cell, per column. The batch column has a stride of 1 and no bits.
#[derive(Clone, PartialEq)]
pub(super) struct Grid<const W: usize> {
    pub(super) stride: [i32; W],
    /// The bits of the cell number that each column gets, and the lowest of them.
    pub(super) bits: [u32; W],
    pub(super) lowest_bit: [u32; W],
    /// The logarithms of the strides, if all are powers of two.
    shifts: Option<[u32; W]>,
}

impl<const W: usize> Grid<W> {
    /// The bits go to the axes in turn, from axis `first` on.
    pub(super) fn new(axes: &[i32], first: usize) -> Self {
        let (mut stride, mut bits, mut lowest_bit) = ([1; W], [0; W], [0; W]);
        stride[1..].iter_mut().zip(axes).for_each(|(stride, &given)| *stride = given.max(1));
        (first..first + 6).for_each(|bit| bits[1 + bit % axes.len()] += 1);
        (1..W).for_each(|column| lowest_bit[column] = lowest_bit[column - 1] + bits[column - 1]);
        let shifts = stride.iter().all(|step| step.count_ones() == 1).then(|| stride.map(i32::trailing_zeros));
        Self { stride, bits, lowest_bit, shifts }
    }

    /// The brick and cell of a coordinate, unless it lies between the multiples of the stride.
    #[inline(always)]
    pub(super) fn locate(&self, coordinate: Key<W>) -> Option<(Key<W>, u32)> {
        let steps: Key<W> = match &self.shifts {
            Some(shifts) => std::array::from_fn(|at| coordinate[at] >> shifts[at]),
            None => std::array::from_fn(|at| coordinate[at] / self.stride[at]),
        };
        let remainders = (0..W).fold(0, |any, at| any | (coordinate[at] ^ steps[at].wrapping_mul(self.stride[at])));
        if remainders == 0 { Some(self.split(steps)) } else { None }
    }

    /// The brick and cell that lie this many strides from the origin.
    #[inline(always)]
    pub(super) fn split(&self, steps: Key<W>) -> (Key<W>, u32) {
        let within = |at: usize| (steps[at] as u32 & ((1 << self.bits[at]) - 1)) << self.lowest_bit[at];
        (std::array::from_fn(|at| steps[at] >> self.bits[at]), (0..W).fold(0, |cell, at| cell | within(at)))
    }

    /// The inverse of [`locate`](Self::locate).
    #[inline(always)]
    pub(super) fn coordinate(&self, key: Key<W>, cell: u32) -> Key<W> {
        let within = |at: usize| (cell >> self.lowest_bit[at]) & ((1 << self.bits[at]) - 1);
        std::array::from_fn(|at| (key[at] << self.bits[at] | within(at) as i32).wrapping_mul(self.stride[at]))
    }
}

#[inline(always)]
pub(super) fn checked_sum<const W: usize>(a: &Key<W>, b: &Key<W>) -> Option<Key<W>> {
    let sum: Key<W> = std::array::from_fn(|at| a[at].wrapping_add(b[at]));
    let overflows = (0..W).fold(0, |any, at| any | ((a[at] ^ sum[at]) & (b[at] ^ sum[at])));
    (overflows >= 0).then_some(sum)
}
