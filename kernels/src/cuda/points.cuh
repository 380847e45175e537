// What the kernels on points share. Decisions must round as on the CPU, so nothing here may fuse into an FMA.
#pragma once

__device__ inline f32 times(f32 a, f32 b) { return __fmul_rn(a, b); }
__device__ inline f64 times(f64 a, f64 b) { return __dmul_rn(a, b); }

// In the order of `Metric`.
enum Metric : u64 { L1, L2, LINF };

// The distance, from the absolute difference on each axis.
template <class T> __device__ T measure(u64 metric, T x, T y, T z) {
  return metric == L2 ? times(x, x) + times(y, y) + times(z, z) : metric == L1 ? x + y + z : max(max(x, y), z);
}

template <class T> __device__ T distance_between(u64 metric, const T *a, const T *b) {
  return measure(metric, abs(a[0] - b[0]), abs(a[1] - b[1]), abs(a[2] - b[2]));
}

template <class T> __device__ bool same_position(const T *a, const T *b) { return a[0] == b[0] && a[1] == b[1] && a[2] == b[2]; }

template <class T> __device__ T threshold(u64 metric, T radius) { return metric == L2 ? times(radius, radius) : radius; }

// The one of `count` ragged rows that holds position `at`, or `count`.
__device__ inline u64 row_of(const u32 *splits, u64 count, u64 at) { return lower_bound(splits + 1, count, at + 1); }

// The shape of one batch item's k-d tree. Node 1 is the root, and node `n` has the halves `2n` and `2n + 1`.
// `levels_below` in points/search.rs gives the same depth.
struct TreeShape {
  static constexpr u64 LEAF_POINTS = 8;
  u64 first, points;
  u32 depth = 0;

  __device__ TreeShape(const u32 *items, u64 item) : first(items[item]), points(items[item + 1] - first) {
    while (LEAF_POINTS << depth < points) depth++;
  }

  // Where the part `part` of a level starts in the order of the tree.
  __device__ u64 start(u32 level, u64 part) const { return first + (points * part >> level); }
  __device__ u64 part_of(u32 level, u64 place) const { return (((place - first + 1) << level) - 1) / points; }
};
