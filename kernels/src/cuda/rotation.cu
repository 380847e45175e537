// types: f32 f64 bf16 f16
// Rotary positions. A thread takes one pair of one axis in all heads of a row.

KERNEL(rotate)(const T *x, const i32 *cells, u64 rows, u64 heads, u64 turned, const f64 *half_turns, u64 pairs, T *out) {
  u64 row = thread_index() / (3 * pairs), axis = thread_index() / pairs % 3, pair = thread_index() % pairs;
  if (row >= rows) return;
  f64 sine, cosine;
  sincospi(cells[4 * row + 1 + axis] * half_turns[pair], &sine, &cosine);
  for (u64 head = 0; head < heads; head++) {
    u64 at = ((row * heads + head) * 3 + axis) * 2 * pairs + pair;
    Wide u = x[at], v = x[at + pairs];
    out[at] = head < turned ? u * (Wide)cosine - v * (Wide)sine : u;
    out[at + pairs] = head < turned ? v * (Wide)cosine + u * (Wide)sine : v;
  }
}
