// types: f32 f64 i64
// Arithmetic on one value per channel, and the last step of a split sum.

KERNEL(sum_partials)(const T *partials, u64 count, u64 len, T *out) {
  u64 at = thread_index();
  if (at >= len) return;
  T sum = 0;
#pragma unroll 8
  for (u64 part = 0; part < count; part++) sum += partials[part * len + at];
  out[at] = sum;
}

KERNEL(blend)(T *running, f64 keep, const T *batch, f64 gain, u64 len) {
  if (u64 at = thread_index(); at < len) running[at] = keep * running[at] + gain * batch[at];
}
