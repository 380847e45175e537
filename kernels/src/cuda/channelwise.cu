// types: f32 f64 bf16 f16
// The convolution in which each channel keeps to itself.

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
