// types: f32 f64 bf16 f16
// The convolution of a few input channels, as in a stem, and its weight gradient. They read the unsorted table and
// multiply only what is there. A lane has one output column, and looks up one of 32 entries for its warp.

constexpr int NARROW = 4;

// Calls `visit(lane)` for each lane whose `input` is not missing, in order, and what that returns with each channel and value.
template <class Visit> __device__ void for_each_input(u32 input, const T *x, u32 width, Visit visit) {
  Wide own[NARROW];
#pragma unroll
  for (int c = 0; c < NARROW; c++) own[c] = input != MISSING && c < width ? (Wide)x[(u64)input * width + c] : 0;
  for (u32 left = __ballot_sync(ALL_LANES, input != MISSING); left; left &= left - 1) {
    u32 lane = __ffs(left) - 1;
    auto visit_value = visit(lane);
#pragma unroll
    for (int c = 0; c < NARROW; c++)
      if (c < width) visit_value(c, __shfl_sync(ALL_LANES, own[c], lane));
  }
}

KERNEL(conv_narrow)(const u32 *table, u64 rows, u64 offsets, const T *x, u64 width, const T *weights, u64 weight_channels,
                    u64 weight_columns, u64 mirrored, u64 columns, T *out, EPILOGUE_PARAMETERS) {
  u64 column = min(tile_column(), columns - 1), end = min((u64)(blockIdx.x + 1) * TILE_ROWS, rows);
  auto channel = EPILOGUE.channel(column);
  for (u64 row = (u64)blockIdx.x * TILE_ROWS + threadIdx.y; row < end; row += blockDim.y) {
    Wide sum = 0;
    for (u32 first = 0; first < offsets; first += 32)
      for_each_input(first + threadIdx.x < offsets ? table[row * offsets + first + threadIdx.x] : MISSING, x, width, [&](u32 lane) {
        u64 offset = mirrored ? offsets - 1 - first - lane : first + lane;
        const T *matrix = weights + offset * weight_channels * weight_columns + column;
        return [&, matrix](int c, Wide value) { sum += value * (Wide)matrix[c * weight_columns]; };
      });
    if (tile_column() < columns) out[row * columns + column] = EPILOGUE(sum, channel, row * columns + column);
  }
}

// A warp takes one offset, and block z every `gridDim.z`th group of rows, for a plane of its own.
KERNEL(weight_gradient_narrow)(const u32 *table, u64 rows, u64 offsets, const T *x, u64 width, const T *upstream, u64 columns, Wide *out) {
  u64 offset = blockIdx.x * blockDim.y + threadIdx.y, column = min(tile_column(), columns - 1);
  if (offset >= offsets) return;
  Wide sums[NARROW] = {};
  for (u64 first = blockIdx.z * 32; first < rows; first += gridDim.z * 32)
    for_each_input(first + threadIdx.x < rows ? table[(first + threadIdx.x) * offsets + offset] : MISSING, x, width, [&](u32 lane) {
      Wide gradient = upstream[(first + lane) * columns + column];
      return [&, gradient](int c, Wide value) { sums[c] += value * gradient; };
    });
#pragma unroll
  for (int c = 0; c < NARROW; c++)
    if (c < width && tile_column() < columns) out[((blockIdx.z * offsets + offset) * width + c) * columns + column] = sums[c];
}
