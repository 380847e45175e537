// Kernels on integers: cutting lists, and sort keys.
#include "points.cuh"

KERNEL(prefix_runs)(const u32 *splits, u64 lists, u64 entries, const u32 *chosen, u64 count, u64 limit, u32 *starts,
                    u32 *lengths) {
  u64 at = thread_index();
  if (at >= count) return;
  u64 list = chosen[at], end = list < lists ? min((u64)splits[list + 1], entries) : 0;
  u64 start = list < lists ? min((u64)splits[list], end) : 0;
  starts[at] = start;
  lengths[at] = min(end - start, limit);
}

// Run `r` of the output is `splits[r]..splits[r + 1]`, and comes from `index + starts[r]`.
KERNEL(copy_runs)(const u32 *index, u64 entries, const u32 *starts, const u32 *splits, u64 runs, u64 total, u32 *out) {
  u64 at = thread_index();
  if (at >= total) return;
  u64 run = row_of(splits, runs, at), source = run < runs ? starts[run] + (at - splits[run]) : entries;
  out[at] = source < entries ? index[source] : MISSING;
}

// A column in the given order of the rows, as keys that sort like its values.
KERNEL(column_keys)(const i32 *matrix, u64 rows, u64 width, u64 column, const u32 *order, u32 *keys) {
  if (u64 at = thread_index(); at < rows) keys[at] = matrix[(order ? order[at] : at) * width + column] ^ 0x80000000;
}

KERNEL(look_up)(const u32 *table, u64 size, const u32 *index, u64 len, u32 *out) {
  if (u64 at = thread_index(); at < len) out[at] = index[at] < size ? table[index[at]] : MISSING;
}
