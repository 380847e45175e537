// types: f32 f64
// Summing the edges of each row into its patch. A thread owns one channel of one row, so its sums need no atomics.
// cpu/points/stencil.rs has the same geometry.
#include "points.cuh"

// In the order of `CoordinateMapping` and `Interpolation`.
enum Mapping : u64 { RADIAL, VOLUME_PRESERVING, IDENTITY };
enum Interpolation : u64 { LINEAR, LINEAR_BORDER, NEAREST };

#define EDGE_PARAMETERS                                                                                          \
  const u32 *splits, const u32 *index, u64 entries, const T *x, u64 sources, u64 channels, u64 rows_are_centres, \
      const T *edge_importance, const T *point_importance, const T *divisors, u64 first_row, u64 rows, u64 slots, T *patches
#define EDGE_ARGUMENTS                                                                                                    \
  splits, index, entries, x, sources, channels, rows_are_centres, edge_importance, point_importance, divisors, first_row, \
      rows, slots, patches

// Calls `add(edge, centre, neighbour, value, patch)` for each edge of this thread's row. The patches start as zeros.
template <class Add> __device__ void for_each_edge(EDGE_PARAMETERS, Add add) {
  u64 place = thread_index() / channels, channel = thread_index() % channels, row = first_row + place;
  if (place >= rows) return;
  for (u64 edge = splits[row], end = min((u64)splits[row + 1], entries); edge < end; edge++) {
    u64 source = index[edge], centre = rows_are_centres ? row : source, neighbour = rows_are_centres ? source : row;
    if (source >= sources) continue;
    T factor = (edge_importance ? edge_importance[edge] : 1) * (point_importance ? point_importance[neighbour] : 1);
    if (divisors && divisors[centre] != 0) factor /= divisors[centre];
    add(edge, centre, neighbour, factor * x[source * channels + channel], patches + place * slots * channels + channel);
  }
}

KERNEL(named_patches)(EDGE_PARAMETERS, const u32 *named) {
  for_each_edge(EDGE_ARGUMENTS, [&](u64 edge, u64, u64, T value, T *patch) {
    if (named[edge] < slots) patch[named[edge] * channels] += value;
  });
}

__device__ T clamp(T value, T low, T high) { return min(max(value, low), high); }

__device__ void map_radially(T &x, T &y, T &z) {
  T longest = max(max(abs(x), abs(y)), abs(z)), stretch = longest < (T)1e-8 ? 0 : sqrt(x * x + y * y + z * z) / longest;
  x *= stretch, y *= stretch, z *= stretch;
}

__device__ void map_preserving_volume(T &x, T &y, T &z) {
  constexpr T TINY = 1e-12, QUARTER_PI = 0.78539816339744830962;
  T flat = x * x + y * y, length = sqrt(flat + z * z);
  if (flat + z * z < TINY) {
    x = y = z = 0;
    return;
  }
  bool polar = (T)1.25 * z * z > flat;
  T stretch = polar ? sqrt(3 * length / (length + abs(z))) : length / sqrt(flat), a = x * stretch, b = y * stretch;
  z = polar ? copysign(length, z) : (T)1.5 * z;
  if (a * a + b * b < TINY) {
    x = y = 0;
    return;
  }
  bool along_x = abs(b) <= abs(a);
  T side = copysign(sqrt(a * a + b * b), along_x ? a : b), across = side * atan(along_x ? b / a : a / b) / QUARTER_PI;
  x = along_x ? side : across;
  y = along_x ? across : side;
}

template <class P> __device__ T difference(const void *to, u64 at, const void *from, u64 other) {
  return ((const P *)to)[at] - ((const P *)from)[other];
}

KERNEL(spatial_patches)(EDGE_PARAMETERS, const void *centres, const void *neighbours, u64 positions_are_f64, const T *extents,
                        u64 centre_stride, u64 axis_stride, Numbers<u64> size, Numbers<f64> scale, Numbers<f64> shift,
                        u64 mapping, u64 interpolation) {
  for_each_edge(EDGE_ARGUMENTS, [&](u64, u64 centre, u64 neighbour, T value, T *patch) {
    T unit[3], weights[3][2];
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      T offset = positions_are_f64 ? difference<f64>(neighbours, neighbour * 3 + axis, centres, centre * 3 + axis)
                                   : difference<f32>(neighbours, neighbour * 3 + axis, centres, centre * 3 + axis);
      unit[axis] = clamp(2 * offset / extents[centre * centre_stride + axis * axis_stride], -1e18, 1e18);
    }
    if (mapping == RADIAL) map_radially(unit[0], unit[1], unit[2]);
    if (mapping == VOLUME_PRESERVING) map_preserving_volume(unit[0], unit[1], unit[2]);

    u64 slot = 0;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
      T last = size.at[axis] - 1, margin = interpolation == LINEAR_BORDER;
      T place = clamp(times(unit[axis], (T)scale.at[axis]) + (T)shift.at[axis], -margin, last + margin), low = floor(place);
      low = interpolation == NEAREST ? low + (place - low >= (T)0.5) : max(min(low, last - 1), (T)0);
      weights[axis][0] = max(1 - abs(place - low), (T)0);
      weights[axis][1] = max(1 - abs(place - low - 1), (T)0);
      slot = slot * size.at[axis] + (u64)low;
    }
    if (interpolation == NEAREST) {
      patch[slot * channels] += value;
      return;
    }
#pragma unroll
    for (int corner = 0; corner < 8; corner++) {
      int x = corner & 1, y = corner >> 1 & 1, z = corner >> 2;
      if (x < size.at[0] && y < size.at[1] && z < size.at[2])
        patch[(slot + (z * size.at[1] + y) * size.at[0] + x) * channels] += weights[0][x] * weights[1][y] * weights[2][z] * value;
    }
  });
}
