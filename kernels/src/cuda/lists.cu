// types: f32 f64 bf16 f16
// Weighted sums over lists of rows, and the channelwise convolution.
#include "lists.cuh"

__device__ f64 divisor(const f64 *all, u64 at) { return all && all[at] != 0 ? all[at] : 1; }

KERNEL(sum_lists)(const u32 *splits, u64 lists, const u32 *index, u64 entries, const f64 *weights, const T *x, u64 sources,
                  u64 width, const f64 *source_divisors, const f64 *list_divisors, const u32 *only_for, T *out) {
  u64 column = tile_column(), list;
  Wide total = 0;
  auto fold = [&](u64 entry) {
    u64 source = index[entry], at = source * width + column;
    if (source >= sources || (only_for && only_for[at] != list)) return;
    Wide weight = weights ? (Wide)weights[entry] : 1;
    total += (source_divisors ? weight / (Wide)divisor(source_divisors, source) : weight) * (Wide)x[at];
  };
  if (reduce_list(splits, lists, entries, width, list, total, fold, [&](Wide share) { total += share; }))
    out[list * width + column] = total / (Wide)divisor(list_divisors, list);
}

KERNEL(channelwise)(const u32 *table, u64 rows, u64 offsets, const T *x, u64 sources, u64 width, const Wide *filter, T *out) {
  u64 column = tile_column();
  if (column >= width) return;
  FOR_TILE_ROWS(row, rows) {
    Wide total = 0;
    for (u64 offset = 0; offset < offsets; offset++)
      if (u64 source = table[row * offsets + offset]; source < sources)
        total += (Wide)x[source * width + column] * filter[offset * width + column];
    out[row * width + column] = total;
  }
}

// Block z takes an offset, and block x every `gridDim.x`th group of rows.
KERNEL(channelwise_gradient)(const u32 *table, u64 rows, u64 offsets, const T *x, u64 sources, u64 width, const T *gradient,
                             f64 *partials) {
  u64 column = tile_column(), offset = blockIdx.z;
  f64 total = 0;
  if (column < width)
    for (u64 row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += gridDim.x * blockDim.y)
      if (u64 source = table[row * offsets + offset]; source < sources)
        total += (Wide)x[source * width + column] * (Wide)gradient[row * width + column];
  total = sum_over_y(total);
  if (threadIdx.y == 0 && column < width) partials[(blockIdx.x * offsets + offset) * width + column] = total;
}
