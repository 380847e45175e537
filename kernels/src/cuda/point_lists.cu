// Kernels on integers: cutting lists, exact sums and sort keys.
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

// The two halves of the terms are summed apart. Fewer than 2^32 terms overflow neither, so the sum is exact.
template <class T>
__device__ void sum_integers(const u32 *splits, u64 lists, const u32 *index, u64 entries, const T *x, u64 sources, u64 width,
                             u64 mean, T *out, u32 *overflowed) {
  u64 at = thread_index();
  if (at >= lists * width) return;
  u64 list = at / width, end = min((u64)splits[list + 1], entries), start = min((u64)splits[list], end), low = 0;
  i64 high = 0;
  for (u64 entry = start; entry < end; entry++)
    if (u64 source = index[entry]; source < sources) {
      i64 value = x[source * width + at % width];
      high += value >> 32;
      low += (u32)value;
    }
  high += low >> 32;
  low = (u32)low;
  if (mean && end > start) {
    // Long division rounds down, and a negative mean must round up.
    i64 count = end - start, carried = (high % count + count) % count;
    high = high / count - (high % count < 0);
    low |= (u64)carried << 32;
    low = low / count + (high < 0 && low % count != 0);
    high += low >> 32;
    low = (u32)low;
  }
  i64 result = (u64)high << 32 | low;
  if (high != (i32)high || result != (T)result) atomicOr(overflowed, 1);
  out[at] = result;
}

#define SUM_INTEGERS(T)                                                                                               \
  KERNEL(sum_integers_##T)(const u32 *splits, u64 lists, const u32 *index, u64 entries, const T *x, u64 sources,      \
                           u64 width, u64 mean, T *out, u32 *overflowed) {                                            \
    sum_integers(splits, lists, index, entries, x, sources, width, mean, out, overflowed);                            \
  }
SUM_INTEGERS(i32)
SUM_INTEGERS(i64)

// A column in the given order of the rows, as keys that sort like its values.
KERNEL(column_keys)(const i32 *matrix, u64 rows, u64 width, u64 column, const u32 *order, u32 *keys) {
  if (u64 at = thread_index(); at < rows) keys[at] = matrix[(order ? order[at] : at) * width + column] ^ 0x80000000;
}

KERNEL(look_up)(const u32 *table, u64 size, const u32 *index, u64 len, u32 *out) {
  if (u64 at = thread_index(); at < len) out[at] = index[at] < size ? table[index[at]] : MISSING;
}
