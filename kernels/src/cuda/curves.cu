// Positions along curves, as in cpu/curves.rs.

__device__ u64 spread(u64 bits) {
  bits = (bits | bits << 32) & 0x001f00000000ffff;
  bits = (bits | bits << 16) & 0x001f0000ff0000ff;
  bits = (bits | bits << 8) & 0x100f00f00f00f00f;
  bits = (bits | bits << 4) & 0x10c30c30c30c30c3;
  return (bits | bits << 2) & 0x1249249249249249;
}

// `keys` has three rows to sort by: the low and the high half of each position, and the batch index.
KERNEL(positions)(const i32 *cells, u64 rows, u64 is_transposed, u64 is_hilbert, u64 depth, i64 *out, u32 *keys) {
  u64 row = thread_index();
  if (row >= rows) return;
  const i32 *cell = cells + 4 * row;
  u32 axes[3] = {(u32)cell[1 + is_transposed], (u32)cell[2 - is_transposed], (u32)cell[3]};
  for (int bit = is_hilbert ? (int)depth - 1 : 0; bit > 0; bit--) {
    u32 below = (1u << bit) - 1;
    for (int axis = 0; axis < 3; axis++) {
      u32 mirrored = (axes[axis] >> bit & 1) * below, exchanged = (axes[0] ^ axes[axis]) & below & ~mirrored;
      axes[0] ^= mirrored | exchanged;
      axes[axis] ^= exchanged;
    }
  }
  u64 position = spread(axes[0]) << 2 | spread(axes[1]) << 1 | spread(axes[2]);
  for (int shift = 1; is_hilbert && shift < 64; shift *= 2) position ^= position >> shift;
  out[row] = position;
  keys[row] = position, keys[rows + row] = position >> 32, keys[2 * rows + row] = cell[0];
}
