// Sorting the rows of a kernel map by which offsets they have, so that a tile can skip most of the others.

// For more offsets than a key has `bits`: neighbouring ones share a bit. A warp takes a row.
KERNEL(row_keys)(const u32 *table, u64 rows, u64 offsets, u64 bits, u32 *keys) {
  u64 row = thread_index() / 32;
  if (row >= rows) return;
  u32 key = 0;
  for (u32 offset = threadIdx.x % 32; offset < offsets; offset += 32)
    if (table[row * offsets + offset] != MISSING) key |= 1u << offset * (u32)bits / (u32)offsets;
  key = __reduce_or_sync(ALL_LANES, key);
  if (threadIdx.x % 32 == 0) keys[row] = key;
}

// Writes the table in sorted order as [offsets, rows], and for each group of 32 rows the offsets that any of them has.
// A warp turns its group in shared memory. Block y takes 32 offsets, which are one word of the masks.
KERNEL(arrange)(const u32 *table, u64 rows, u64 offsets, const u32 *order, u32 *sorted, u32 *masks) {
  __shared__ u32 groups[THREADS / 32][32][33];
  auto &group = groups[threadIdx.x / 32];
  u32 lane = threadIdx.x % 32, first = blockIdx.y * 32, count = min(offsets - first, 32ull);
  u64 slot = thread_index();
  if (slot - lane >= rows) return;
  u32 own_row = slot < rows ? order[slot] : MISSING;
  bool is_used = false;
#pragma unroll 8
  for (int member = 0; member < 32; member++) {
    u32 row = __shfl_sync(ALL_LANES, own_row, member);
    u32 input = group[member][lane] = row != MISSING && lane < count ? table[row * offsets + first + lane] : MISSING;
    is_used |= input != MISSING;
  }
  u32 mask = __ballot_sync(ALL_LANES, is_used);
  __syncwarp();
  if (lane == 0) masks[slot / 32 * gridDim.y + blockIdx.y] = mask;
  if (slot < rows)
    for (u32 offset = 0; offset < count; offset++) sorted[(first + offset) * rows + slot] = group[lane][offset];
}
