// types: u8 u32 i32 i64 f32 f64
// Finding the first element that breaks a rule.

// `last` starts at 0 and counts from the end, so that 0 can stand for no fault.
KERNEL(first_fault)(const T *values, u64 len, f64 low, f64 high, u64 ascending, u64 *last) {
  u64 at = thread_index();
  if (at >= len) return;
  f64 value = values[at];
  if (!(value >= low && value <= high) || (ascending && at > 0 && values[at] < values[at - 1])) atomicMax(last, len - at);
}
