// Hashing coordinates, deriving new ones, and finding the neighbours of a kernel map.
//
// A table has a power of two of slots, at most half full, with linear probing. A slot holds half of a row's hash,
// which spares most probes a look at the row, over the complement of its number. So zero is empty, and `atomicMax` keeps
// the first of equal rows whatever the order of the threads.

constexpr int MAX_WIDTH = 9;
constexpr i32 SKIPPED = -1, OUT_OF_RANGE = -2;

// Unrolled, so that coordinates stay in registers.
#define FOR_COLUMNS(c, first, width) _Pragma("unroll") for (int c = first; c < MAX_WIDTH; c++) if (c < width)

struct Coordinate {
  i32 at[MAX_WIDTH];

  __device__ Coordinate() : at{} {}

  __device__ Coordinate(const i32 *row, int width) : at{} {
    if (width == 4 && (u64)row % 16 == 0) {
      auto all = *(const Values<i32, 4> *)row;
      for (int c = 0; c < 4; c++) at[c] = all.at[c];
    } else {
      FOR_COLUMNS(c, 0, width) at[c] = row[c];
    }
  }

  // `row` is aligned like an allocation's rows.
  __device__ void store(i32 *row, int width) const {
    if (width == 4) *(Values<i32, 4> *)row = {at[0], at[1], at[2], at[3]};
    else FOR_COLUMNS(c, 0, width) row[c] = at[c];
  }

  __device__ u64 hash(int width) const {
    u64 hash = 0;
    FOR_COLUMNS(c, 0, width) {
      hash = (hash ^ (u32)at[c]) * 0x9e3779b97f4a7c15;
      hash ^= hash >> 32;
    }
    return hash;
  }

  __device__ bool equals(const i32 *row, int width) const {
    Coordinate other(row, width);
    bool same = true;
    FOR_COLUMNS(c, 0, width) same &= at[c] == other.at[c];
    return same;
  }
};

// Probes start at an even slot, and read two at a time.
__device__ u64 first_slot(u64 hash, u64 mask) { return hash & mask & ~1ull; }

struct Table {
  const u64 *slots;
  u64 mask;
  const i32 *rows;
  int width;

  __device__ u32 find(const Coordinate &wanted) const {
    u64 hash = wanted.hash(width);
    for (u64 slot = first_slot(hash, mask);; slot = (slot + 2) & mask) {
      auto pair = *(const Values<u64, 2> *)(slots + slot);
#pragma unroll
      for (u64 entry : pair.at)
        if (u32 row = ~entry; row == MISSING || ((entry ^ hash) >> 32 == 0 && wanted.equals(rows + (u64)row * width, width))) return row;
    }
  }
};

// How far `value` lies above a multiple of `step`. A step of 0 has the one multiple 0.
__device__ i64 remainder_of(i64 value, i64 step) {
  if ((step & (step - 1)) == 0) return value & (step - 1);
  i64 rest = value % step;
  return rest < 0 ? rest + step : rest;
}

// The next three kernels build several tables at once, one for each block y, from as many rows each.

// `invalid` ends as the complement of the first row that is not a coordinate of this stride.
KERNEL(insert)(const i32 *given, u64 rows, u64 width, Numbers<i64> stride, u64 may_skip, u64 *slots, u64 mask, u64 *invalid) {
  u64 row = thread_index();
  if (row >= rows) return;
  given += blockIdx.y * rows * width, slots += blockIdx.y * (mask + 1);
  Coordinate own(given + row * width, width);
  if (may_skip && own.at[0] == SKIPPED) return;
  bool valid = own.at[0] >= 0;
  FOR_COLUMNS(c, 1, width) valid &= remainder_of(own.at[c], stride.at[c - 1]) == 0;
  if (!valid) {
    atomicMax(invalid, ~row);
    return;
  }
  u64 hash = own.hash(width), entry = hash >> 32 << 32 | ~(u32)row;
  for (u64 slot = first_slot(hash, mask);; slot = (slot + 1) & mask) {
    u64 other = atomicCAS(slots + slot, 0, entry);
    if (other == 0) return;
    if ((other ^ hash) >> 32 == 0 && own.equals(given + (u64)~(u32)other * width, width)) {
      if (entry > other) atomicMax(slots + slot, entry);
      return;
    }
  }
}

// Finds the first row with each row's coordinate, marks those that are their own, and counts them.
KERNEL(find_leaders)(const i32 *given, u64 rows, u64 width, const u64 *slots, u64 mask, u32 *leaders, u32 *flags, u64 *counts) {
  u64 row = thread_index(), first = blockIdx.y * rows;
  bool leads = false;
  if (row < rows) {
    Table table{slots + blockIdx.y * (mask + 1), mask, given + first * width, (int)width};
    u32 leader = leaders[first + row] = table.find(Coordinate(table.rows + row * width, width));
    flags[first + row] = leads = leader == row;
  }
  if (u32 count = __syncthreads_count(leads); threadIdx.x == 0) atomicAdd(counts + blockIdx.y, count);
}

// Renumbers the given rows by `before`, the scan of the flags: in `inverse`, which holds the leaders, and in the slots.
// The distinct rows of all tables follow each other.
KERNEL(compact)(const i32 *given, u64 rows, u64 width, const u32 *before, u64 *slots, u64 mask, u32 *inverse, u32 *first, i32 *distinct) {
  u64 at = thread_index();
  given += blockIdx.y * rows * width, before += blockIdx.y * rows, inverse += blockIdx.y * rows, slots += blockIdx.y * (mask + 1);
  u32 base = before[0];
  // Where no row was dropped, each keeps its number.
  if (at <= mask && before[rows] - base < rows)
    if (u64 entry = slots[at]) slots[at] = entry >> 32 << 32 | ~(before[~(u32)entry] - base);
  u32 leader = at < rows ? inverse[at] : MISSING;
  if (leader == MISSING) return;
  u32 row = before[leader];
  inverse[at] = row - base;
  if (leader != at) return;
  first[row] = at;
  Coordinate(given + at * width, width).store(distinct + (u64)row * width, width);
}

KERNEL(find)(const u64 *slots, u64 mask, const i32 *rows, u64 width, const i32 *queries, u64 count, u32 *found) {
  if (u64 query = thread_index(); query < count)
    found[query] = Table{slots, mask, rows, (int)width}.find(Coordinate(queries + query * width, width));
}

// Writes a batch index and the coordinates that `axis` gives, or the mark that they do not fit.
template <class Axis> __device__ void store(i32 *out, i32 batch, int width, Axis axis) {
  Coordinate stored;
  FOR_COLUMNS(c, 1, width) {
    i64 value = axis(c);
    stored.at[c] = value;
    if (value != (i32)value && batch != SKIPPED) batch = OUT_OF_RANGE;
  }
  stored.at[0] = batch;
  stored.store(out, width);
}

// Block y takes one of the `strides`, each of which has `width - 1` axes.
KERNEL(round_down)(const i32 *given, u64 rows, u64 width, Numbers<i64, 48> strides, i32 *out) {
  u64 row = thread_index(), first = blockIdx.y * (width - 1);
  if (row >= rows) return;
  Coordinate own(given + row * width, width);
  store(out + (blockIdx.y * rows + row) * width, own.at[0], width,
        [&](int c) { return own.at[c] - remainder_of(own.at[c], strides.at[first + c - 1]); });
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

// `table[output, offset]` is the input at that offset from that output. Each output has `pitch` threads. With `keys`,
// those are a power of two within a warp, and each key gets a bit for each offset that its output has.
KERNEL(neighbours)(const u64 *slots, u64 mask, const i32 *inputs, u64 width, Numbers<i64> stride, const i32 *outputs, u64 rows,
                   const i32 *offsets, u64 count, u64 pitch, u32 *table, u32 *keys) {
  u64 at = thread_index(), row = keys ? at >> (__ffs(pitch) - 1) : at / pitch, offset = at - row * pitch;
  u32 input = MISSING;
  if (row < rows && offset < count) {
    Coordinate wanted(outputs + row * width, width);
    bool possible = true;
    FOR_COLUMNS(c, 1, width) {
      i64 value = (i64)wanted.at[c] + offsets[(c - 1) * count + offset];
      wanted.at[c] = value;
      possible &= value == wanted.at[c] && remainder_of(value, stride.at[c - 1]) == 0;
    }
    table[row * count + offset] = input = possible ? Table{slots, mask, inputs, (int)width}.find(wanted) : MISSING;
  }
  if (!keys) return;
  u32 present = __ballot_sync(ALL_LANES, input != MISSING);
  if (row < rows && offset == 0) keys[row] = present >> threadIdx.x % 32 & ((1u << count) - 1);
}
