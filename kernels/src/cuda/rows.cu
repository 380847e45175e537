// Moving and converting elements of any type. A moved `unit` is 1, 2, 4, 8 or 16 bytes.

template <class U> __device__ void move_as(const void *from, u64 source, void *to, u64 target, bool present) {
  ((U *)to)[target] = present ? ((const U *)from)[source] : U{};
}

// Copies one unit, or writes zeros.
__device__ void move(u64 unit, const void *from, u64 source, void *to, u64 target, bool present = true) {
  if (unit == 16) move_as<uint4>(from, source, to, target, present);
  else if (unit == 8) move_as<u64>(from, source, to, target, present);
  else if (unit == 4) move_as<u32>(from, source, to, target, present);
  else if (unit == 2) move_as<i16>(from, source, to, target, present);
  else move_as<u8>(from, source, to, target, present);
}

// The axes are listed from the last to the first.
KERNEL(copy_strided)(const void *x, u64 unit, u64 rank, Numbers<u64> shape, Numbers<u64> strides, u64 len, void *out) {
  u64 at = thread_index(), rest = at, source = 0;
  if (at >= len) return;
#pragma unroll
  for (int axis = 0; axis < 12; axis++) {
    if (axis >= rank) break;
    source += rest % shape.at[axis] * strides.at[axis];
    rest /= shape.at[axis];
  }
  move(unit, x, source, out, at);
}

KERNEL(gather_rows)(const void *x, u64 sources, const u32 *index, u64 unit, u64 width, u64 len, void *out) {
  u64 at = thread_index();
  if (at >= len) return;
  u64 row = index[at / width];
  move(unit, x, row * width + at % width, out, at, row < sources);
}

// Puts two matrices side by side, from column `first` of `out`. A null one is zeros.
KERNEL(place_columns)(const void *left, u64 left_width, const void *right, u64 right_width, u64 unit, u64 rows, u64 first,
                      u64 out_width, void *out) {
  u64 at = thread_index(), row = at / (left_width + right_width), column = at - row * (left_width + right_width);
  if (row >= rows) return;
  if (column < left_width) move(unit, left, row * left_width + column, out, row * out_width + first + column);
  else move(unit, right, row * right_width + column - left_width, out, row * out_width + first + column, right);
}

KERNEL(sequence)(u64 len, u64 step, u32 *out) {
  if (u64 at = thread_index(); at < len) out[at] = at * step;
}

// In the order of `TYPES` in rows.rs.
#define INTEGER_TYPES(X) X(0, u8) X(1, i16) X(2, u32) X(3, i32) X(4, i64)
#define SHORT_FLOAT_TYPES(X) X(5, bf16) X(6, f16) X(7, f32)

template <class V> __device__ void store_as(u64 type, void *out, u64 at, V value) {
  switch (type) {
#define STORE(code, T) case code: ((T *)out)[at] = (T)value; break;
    INTEGER_TYPES(STORE) SHORT_FLOAT_TYPES(STORE) STORE(8, f64)
  }
}

KERNEL(cast)(const void *x, u64 from, u64 to, u64 len, void *out) {
  u64 at = thread_index();
  if (at >= len) return;
  i64 integer = 0;
  f32 single = 0;
  switch (from) {
#define LOAD_INTEGER(code, T) case code: integer = ((const T *)x)[at]; break;
#define LOAD_SINGLE(code, T) case code: single = ((const T *)x)[at]; break;
    INTEGER_TYPES(LOAD_INTEGER) SHORT_FLOAT_TYPES(LOAD_SINGLE)
  }
  if (from <= 4) store_as(to, out, at, integer);
  else if (from <= 7) store_as(to, out, at, single);
  else store_as(to, out, at, ((const f64 *)x)[at]);
}
