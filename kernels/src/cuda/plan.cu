// Sorting the rows of a kernel map by which offsets they have, so that a tile can skip most of the others.

// A key has `bits` bits; where there are more offsets than that, neighbouring ones share a bit.
KERNEL(row_keys)(const u32 *table, u64 rows, u64 offsets, u64 inputs, u64 bits, u32 *keys) {
  u64 row = thread_index();
  if (row >= rows) return;
  u32 key = 0;
  for (u32 offset = 0; offset < offsets; offset++)
    if (table[row * offsets + offset] < inputs) key |= 1u << offset * (u32)bits / (u32)offsets;
  keys[row] = key;
}

// Writes the table in sorted order as [offsets, rows], and for each group of 32 rows the offsets that any of them has.
// Block y takes 32 offsets, which are one word of the masks.
KERNEL(arrange)(const u32 *table, u64 rows, u64 offsets, u64 inputs, const u32 *order, u32 *sorted, u32 *masks) {
  u64 slot = thread_index(), first = blockIdx.y * 32;
  u32 mask = 0;
  if (slot < rows) {
    const u32 *own = table + order[slot] * offsets;
    for (u64 offset = first; offset < min(first + 32, offsets); offset++) {
      bool present = own[offset] < inputs;
      sorted[offset * rows + slot] = present ? own[offset] : MISSING;
      mask |= (u32)present << offset % 32;
    }
  }
  mask = __reduce_or_sync(ALL_LANES, mask);
  if (slot < rows && slot % 32 == 0) masks[slot / 32 * gridDim.y + blockIdx.y] = mask;
}

KERNEL(unsort)(const u32 *sorted, const u32 *order, u64 rows, u64 offsets, u32 *table) {
  u64 at = thread_index();
  if (at < rows * offsets) table[order[at % rows] * offsets + at / rows] = sorted[at];
}
