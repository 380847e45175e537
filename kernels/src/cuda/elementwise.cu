// types: f32 f64 bf16 f16
// Arithmetic on one element at a time.

// In the order of `Operator`.
enum Operator { ADD, SUB, MUL, DIV };

KERNEL(combine)(const T *a, u64 a_count, u64 op, const T *b, u64 b_count, const u32 *b_rows, u64 rows, u64 width, T *out) {
  u64 column = tile_column();
  if (column >= width) return;
  FOR_TILE_ROWS(row, rows) {
    Wide value = row < a_count ? (Wide)a[row * width + column] : 0;
    if (u64 other = b_rows ? b_rows[row] : row; other < b_count) {
      Wide right = b[other * width + column];
      value = op == ADD ? value + right : op == SUB ? value - right : op == MUL ? value * right : value / right;
    }
    out[row * width + column] = value;
  }
}

KERNEL(rectifier_gradient)(const T *gradient, const T *output, f64 slope, u64 len, T *out) {
  if (u64 at = thread_index(); at < len) out[at] = leak((Wide)output[at] > 0, (Wide)gradient[at], (Wide)slope);
}

// Output `index` of the SplitMix64 generator, as on the CPU.
__device__ u64 split_mix(u64 seed, u64 index) {
  u64 state = seed + (index + 1) * 0x9e3779b97f4a7c15;
  state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
  state = (state ^ state >> 27) * 0x94d049bb133111eb;
  return state ^ state >> 31;
}

KERNEL(dropout)(const T *x, u64 run, u64 threshold, f64 scale, u64 seed, u64 len, T *out) {
  if (u64 at = thread_index(); at < len) out[at] = split_mix(seed, at / run) >> 32 >= threshold ? (Wide)x[at] * (Wide)scale : 0;
}
