// Hashing coordinates, deriving new ones, and finding the neighbours of a kernel map.
//
// A table has a power of two of slots, at most half full, with linear probing. A slot holds the complement of a row
// number, so that zero is empty and `atomicMax` keeps the first of equal rows whatever the order of the threads.

constexpr int MAX_WIDTH = 9;
constexpr i32 SKIPPED = -1, OUT_OF_RANGE = -2;

// Unrolled, so that coordinates stay in registers.
#define FOR_COLUMNS(c, first, width) _Pragma("unroll") for (int c = first; c < MAX_WIDTH; c++) if (c < width)

struct Coordinate {
  i32 at[MAX_WIDTH];

  __device__ Coordinate(const i32 *row, int width) : at{} { FOR_COLUMNS(c, 0, width) at[c] = row[c]; }

  __device__ u64 hash(int width) const {
    u64 hash = 0;
    FOR_COLUMNS(c, 0, width) {
      hash = (hash ^ (u32)at[c]) * 0x9e3779b97f4a7c15;
      hash ^= hash >> 32;
    }
    return hash;
  }

  __device__ bool equals(const i32 *row, int width) const {
    bool same = true;
    FOR_COLUMNS(c, 0, width) same &= at[c] == row[c];
    return same;
  }
};

struct Table {
  const u32 *slots;
  u64 mask;
  const i32 *rows;
  int width;

  __device__ u32 find(const Coordinate &wanted) const {
    for (u64 slot = wanted.hash(width) & mask;; slot = (slot + 1) & mask)
      if (u32 row = ~slots[slot]; row == MISSING || wanted.equals(rows + (u64)row * width, width)) return row;
  }
};

// How far `value` lies above a multiple of `step`. A step of 0 has the one multiple 0.
__device__ i64 remainder_of(i64 value, i64 step) {
  if ((step & (step - 1)) == 0) return value & (step - 1);
  i64 rest = value % step;
  return rest < 0 ? rest + step : rest;
}

// `invalid` ends as the complement of the first row that is not a coordinate of this stride.
KERNEL(insert)(const i32 *given, u64 rows, u64 width, Numbers<i64> stride, u64 may_skip, u32 *slots, u64 mask, u32 *invalid) {
  u64 row = thread_index();
  if (row >= rows || (may_skip && given[row * width] == SKIPPED)) return;
  Coordinate own(given + row * width, width);
  bool valid = own.at[0] >= 0;
  FOR_COLUMNS(c, 1, width) valid &= remainder_of(own.at[c], stride.at[c - 1]) == 0;
  if (!valid) {
    atomicMax(invalid, ~(u32)row);
    return;
  }
  for (u64 slot = own.hash(width) & mask;; slot = (slot + 1) & mask) {
    u32 other = ~atomicCAS(slots + slot, 0, ~(u32)row);
    if (other == MISSING) return;
    if (own.equals(given + (u64)other * width, width)) {
      atomicMax(slots + slot, ~(u32)row);
      return;
    }
  }
}

// With `flags`, also marks the queries that find themselves.
KERNEL(find)(const u32 *slots, u64 mask, const i32 *rows, u64 width, const i32 *queries, u64 count, u32 *found, u32 *flags) {
  u64 query = thread_index();
  if (query >= count) return;
  u32 row = found[query] = Table{slots, mask, rows, (int)width}.find(Coordinate(queries + query * width, width));
  if (flags) flags[query] = row == query;
}

// Renumbers the given rows by `before`, the scan of the flags: in `inverse`, which holds what `find` found, and in the slots.
KERNEL(compact)(const i32 *given, u64 rows, u64 width, const u32 *before, u32 *slots, u64 mask, u32 *inverse, u32 *first, i32 *distinct) {
  u64 at = thread_index();
  if (at <= mask && slots[at]) slots[at] = ~before[~slots[at]];
  if (at >= rows || inverse[at] == MISSING) return;
  u32 leader = inverse[at], row = inverse[at] = before[leader];
  if (leader != at) return;
  first[row] = at;
  FOR_COLUMNS(c, 0, width) distinct[row * width + c] = given[at * width + c];
}

// Writes a batch index and the coordinates that `axis` gives, or the mark that they do not fit.
template <class Axis> __device__ void store(i32 *out, i32 batch, int width, Axis axis) {
  FOR_COLUMNS(c, 1, width) {
    i64 value = axis(c);
    out[c] = value;
    if (value != (i32)value && batch != SKIPPED) batch = OUT_OF_RANGE;
  }
  out[0] = batch;
}

KERNEL(round_down)(const i32 *given, u64 rows, u64 width, Numbers<i64> stride, i32 *out) {
  u64 row = thread_index();
  if (row >= rows) return;
  Coordinate own(given + row * width, width);
  store(out + row * width, own.at[0], width, [&](int c) { return own.at[c] - remainder_of(own.at[c], stride.at[c - 1]); });
}

KERNEL(displace)(const i32 *given, u64 rows, u64 width, const i32 *offsets, u64 count, Numbers<i64> stride, u64 bounded,
                 Numbers<i64> end, i32 *out) {
  u64 at = thread_index();
  if (at >= rows * count) return;
  Coordinate own(given + at / count * width, width);
  auto axis = [&](int c) { return (i64)own.at[c] + offsets[at % count * (width - 1) + c - 1]; };
  bool kept = true;
  FOR_COLUMNS(c, 1, width) {
    i64 value = axis(c);
    kept &= remainder_of(value, stride.at[c - 1]) == 0 && (!bounded || (value >= 0 && value < end.at[c - 1]));
  }
  store(out + at * width, kept ? own.at[0] : SKIPPED, width, axis);
}

// Each row has `count` candidates, the first axis varying fastest. `first`, `step` and `size` are the fields of `Span`.
KERNEL(covering)(const i32 *given, u64 rows, u64 width, Numbers<i64> first, Numbers<i64> step, Numbers<i64> size, u64 count,
                 Numbers<i64> stride, u64 bounded, Numbers<i64> end, i32 *out, u32 *numbers) {
  u64 at = thread_index();
  if (at >= rows * count) return;
  Coordinate own(given + at / count * width, width);
  i64 values[MAX_WIDTH], rest = at % count, number = 0, below = 1;
  bool kept = true;
  FOR_COLUMNS(c, 1, width) {
    i64 spacing = stride.at[c - 1], reach = (size.at[c - 1] - 1) / (spacing / step.at[c - 1]) + 1;
    i64 highest = own.at[c] - first.at[c - 1], distance = remainder_of(highest, spacing) + rest % reach * spacing;
    i64 value = values[c] = highest - distance, position = distance / step.at[c - 1];
    kept &= position * step.at[c - 1] == distance && position < size.at[c - 1];
    kept &= !bounded || (value >= 0 && value < end.at[c - 1]);
    number += position * below;
    below *= size.at[c - 1];
    rest /= reach;
  }
  store(out + at * width, kept ? own.at[0] : SKIPPED, width, [&](int c) { return values[c]; });
  numbers[at] = kept ? number : MISSING;
}

template <class T>
__device__ void cells(const T *positions, u64 rows, int width, const Numbers<f64> &size, const Numbers<i64> &stride, i32 *out) {
  u64 row = thread_index();
  if (row >= rows) return;
  const T *own = positions + row * width;
  bool whole = own[0] >= 0 && (f64)(i32)own[0] == (f64)own[0];
  store(out + row * width, whole ? (i32)own[0] : OUT_OF_RANGE, width, [&](int c) {
    T cell = floor(own[c] / (T)size.at[c - 1]);
    return fabs(cell) < (T)4e9 ? (i64)cell * stride.at[c - 1] : 1ll << 32;
  });
}

KERNEL(cells_f32)(const f32 *positions, u64 rows, u64 width, Numbers<f64> size, Numbers<i64> stride, i32 *out) {
  cells(positions, rows, width, size, stride, out);
}

KERNEL(cells_f64)(const f64 *positions, u64 rows, u64 width, Numbers<f64> size, Numbers<i64> stride, i32 *out) {
  cells(positions, rows, width, size, stride, out);
}

KERNEL(corner_weights)(const f64 *positions, const i32 *lowest, u64 rows, u64 width, Numbers<i64> stride, f64 *out) {
  u64 at = thread_index(), row = at >> (width - 1);
  if (row >= rows) return;
  f64 weight = 1;
  FOR_COLUMNS(c, 1, width) {
    f64 fraction = (positions[row * width + c] - lowest[row * width + c]) / stride.at[c - 1];
    weight *= at >> (c - 1) & 1 ? fraction : 1 - fraction;
  }
  out[at] = weight;
}

// `table[output, offset]` is the input at that offset from that output.
KERNEL(neighbours)(const u32 *slots, u64 mask, const i32 *inputs, u64 width, Numbers<i64> stride, const i32 *outputs, u64 rows,
                   const i32 *offsets, u64 count, u32 *table) {
  u64 at = thread_index();
  if (at >= rows * count) return;
  Coordinate wanted(outputs + at / count * width, width);
  offsets += at % count * (width - 1);
  bool possible = true;
  FOR_COLUMNS(c, 1, width) {
    i64 value = (i64)wanted.at[c] + offsets[c - 1];
    wanted.at[c] = value;
    possible &= value == wanted.at[c] && remainder_of(value, stride.at[c - 1]) == 0;
  }
  table[at] = possible ? Table{slots, mask, inputs, (int)width}.find(wanted) : MISSING;
}
