// types: i32 i64
// Sums of integers over lists of rows.

// The two halves of the terms are summed apart. Fewer than 2^32 terms overflow neither, so the sum is exact.
KERNEL(sum_integers)(const u32 *splits, u64 lists, const u32 *index, u64 entries, const T *x, u64 sources, u64 width,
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
