// types: f32 f64
// The convolution and its weight gradient in full precision, on ordinary cores.
// A block makes a 64 x 32 tile, and each thread 4 x 4 of it.
#include "plan.cuh"

constexpr int HEIGHT = 64, WIDTH = 32, DEPTH = 32;

struct Tiles {
  alignas(16) T left[DEPTH][HEIGHT + 4];
  alignas(16) T right[DEPTH][WIDTH];
};

struct Sums {
  T at[4][4] = {};

  __device__ static int first_row() { return threadIdx.x / 8 * 4; }
  __device__ static int first_column() { return threadIdx.x % 8 * 4; }

  __device__ void add_product(const Tiles &tiles, int depth) {
    struct alignas(16) Four { T at[4]; };
#pragma unroll 4
    for (int step = 0; step < depth; step++) {
      Four left = *(const Four *)&tiles.left[step][first_row()], right = *(const Four *)&tiles.right[step][first_column()];
      for (int r = 0; r < 4; r++)
        for (int c = 0; c < 4; c++) at[r][c] += left.at[r] * right.at[c];
    }
  }
};

KERNEL(conv)(PLAN_PARAMETERS, const T *x, u64 channels, const T *weights, u64 weight_columns, u64 columns, T *out, EPILOGUE_PARAMETERS) {
  __shared__ Tiles tiles;
  const Plan plan = PLAN;
  u64 first_slot = (u64)blockIdx.x * HEIGHT, first_column = blockIdx.y * WIDTH;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Sums sums;
  TileOffsets<HEIGHT / GROUP_ROWS> present;
  for (u32 offset; (offset = present.next(plan, first_slot / GROUP_ROWS, Sums::first_row() / GROUP_ROWS)) != MISSING;) {
    for (u64 start = 0; start < channels; start += DEPTH) {
      int depth = min((u64)DEPTH, channels - start);
      __syncthreads();
      if (lane < depth)
        for (int row = warp; row < HEIGHT; row += CONV_THREADS / 32) {
          u32 input = plan.input(offset, first_slot + row);
          tiles.left[lane][row] = input == MISSING ? 0 : x[input * channels + start + lane];
        }
      for (int step = warp; step < depth; step += CONV_THREADS / 32) {
        u64 column = first_column + lane;
        tiles.right[step][lane] = column < columns ? weights[(offset * channels + start + step) * weight_columns + column] : 0;
      }
      __syncthreads();
      if (present.own) sums.add_product(tiles, depth);
    }
  }
#pragma unroll
  for (int c = 0; c < 4; c++) {
    u64 column = first_column + Sums::first_column() + c;
    if (column >= columns) break;
    auto channel = EPILOGUE.channel(column);
#pragma unroll
    for (int r = 0; r < 4; r++)
      if (u32 row = plan.output(first_slot + Sums::first_row() + r); row != MISSING)
        out[row * columns + column] = EPILOGUE(sums.at[r][c], channel, row * columns + column);
  }
}

// Block x is a tile of the gradient, y the offset, and z the split.
KERNEL(weight_gradient)(PLAN_PARAMETERS, const T *x, u64 x_width, const T *upstream, u64 upstream_width, u64 channels, u64 columns, T *partials) {
  static_assert(DEPTH == GROUP_ROWS);
  __shared__ Tiles tiles;
  const Plan plan = PLAN;
  u64 column_tiles = (columns + WIDTH - 1) / WIDTH;
  u64 first_channel = blockIdx.x / column_tiles * HEIGHT, first_column = blockIdx.x % column_tiles * WIDTH;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Sums sums;
  SplitGroups groups{blockIdx.y, blockIdx.z, gridDim.z};
  for (u32 group; (group = groups.next(plan)) != MISSING;) {
    __syncthreads();
    for (int step = warp; step < DEPTH; step += CONV_THREADS / 32) {
      u64 slot = (u64)group * GROUP_ROWS + step, column = first_column + lane;
      u32 input = plan.input(blockIdx.y, slot);
      for (int row = lane; row < HEIGHT; row += 32)
        tiles.left[step][row] = input != MISSING && first_channel + row < channels ? x[input * x_width + first_channel + row] : 0;
      tiles.right[step][lane] = input != MISSING && column < columns ? upstream[plan.output(slot) * upstream_width + column] : 0;
    }
    __syncthreads();
    if (first_channel + Sums::first_row() < channels) sums.add_product(tiles, DEPTH);
  }
  partials += (blockIdx.z * offsets + blockIdx.y) * channels * columns;
#pragma unroll
  for (int r = 0; r < 4; r++)
#pragma unroll
    for (int c = 0; c < 4; c++) {
      u64 channel = first_channel + Sums::first_row() + r, column = first_column + Sums::first_column() + c;
      if (channel < channels && column < columns) partials[channel * columns + column] = sums.at[r][c];
    }
}
