// The convolution and its weight gradient, for any `Products`. Every row of the features, the weights and the upstream
// gradient is a whole number of 16-byte chunks.
#pragma once
#include "tiles.cuh"

#define CONV_PARAMETERS                                                                                             \
  PLAN_PARAMETERS, const T *x, u64 channels, const T *weights, u64 weight_columns, u64 mirrored, u64 columns,       \
      u64 offset_parts, Wide *partials, T *out, EPILOGUE_PARAMETERS
#define CONV_ARGUMENTS PLAN, x, channels, weights, weight_columns, mirrored, columns, offset_parts, partials, out, EPILOGUE

// An implicit GEMM that is stationary on a tile of `GROUPS * 32` sorted output rows and `WIDTH` columns. Block z takes
// a run of the channels, and one in `offset_parts` of the tile's offsets.
template <class Products, int GROUPS, int WIDTH, class T, class W>
__device__ void conv(const Plan plan, const T *x, u32 channels, const T *weights, u32 weight_columns, bool mirrored, u32 columns,
                     u32 offset_parts, W *partials, T *out, const Epilogue<T> epilogue) {
  constexpr u32 STAGES = 3, CHUNK = 16 / sizeof(T), HEIGHT = GROUPS * GROUP_ROWS, DEPTH = 4 * CHUNK;
  constexpr int WARP_COLUMNS = WIDTH * GROUPS / (CONV_THREADS / 32);
  __shared__ Tile<T, HEIGHT, DEPTH> left[STAGES];
  __shared__ Tile<T, DEPTH, WIDTH> right[STAGES];
  __shared__ Affine<W> affine[WIDTH];

  // The last rows have the most offsets, so they start first.
  u64 first_slot = (u64)(gridDim.x - 1 - blockIdx.x) * HEIGHT;
  u32 first_column = blockIdx.y * WIDTH;
  u32 warp = threadIdx.x / 32, group = warp % GROUPS, warp_column = warp / GROUPS * WARP_COLUMNS;
  if (threadIdx.x < WIDTH && first_column + threadIdx.x < columns) affine[threadIdx.x] = epilogue.channel(first_column + threadIdx.x);
  __syncthreads();
  u32 steps = (channels + DEPTH - 1) / DEPTH, runs = gridDim.z / offset_parts, run = blockIdx.z / offset_parts;
  u32 first_channel = (u64)steps * run / runs * DEPTH, end_channel = (u64)steps * (run + 1) / runs * DEPTH;

  // A thread copies one chunk of one row of each group. Input rows are looked up an offset ahead, to hide that load.
  struct Visit {
    u32 offset, inputs[GROUPS];
    bool own;
  };
  TileOffsets<GROUPS> present;
  auto look_up = [&](u32 skipped) {
    Visit visit{};
#pragma unroll 1
    do visit.offset = present.next(plan, first_slot / GROUP_ROWS, group);
    while (skipped--);
    visit.own = present.own;
    if (visit.offset != MISSING)
      for (int g = 0; g < GROUPS; g++) visit.inputs[g] = plan.input(visit.offset, first_slot + g * GROUP_ROWS + threadIdx.x / 4);
    return visit;
  };
  Visit now = look_up(blockIdx.z % offset_parts), next = look_up(offset_parts - 1);
  u32 start = first_channel;
  auto fetch = [&](int stage) {
    if (now.offset == MISSING) return Stage::DONE;
    u32 channel = start + threadIdx.x % 4 * CHUNK;
    for (int g = 0; g < GROUPS; g++)
      copy_async(left[stage].at(g * GROUP_ROWS + threadIdx.x / 4, threadIdx.x % 4 * CHUNK), x, (u64)now.inputs[g] * channels + channel,
                 now.inputs[g] != MISSING && channel < channels);
    u64 matrix = mirrored ? plan.offsets - 1 - now.offset : now.offset;
    u64 first_weight = (matrix * channels + start) * weight_columns + first_column;
#pragma unroll
    for (u32 round = 0; round < DEPTH * WIDTH / CHUNK / CONV_THREADS; round++) {
      u32 at = (round * CONV_THREADS + threadIdx.x) * CHUNK, step = at / WIDTH, column = at % WIDTH;
      copy_async(right[stage].at(step, column), weights, first_weight + (u64)step * weight_columns + column,
                 start + step < channels && first_column + column < weight_columns);
    }
    Stage state = now.own ? Stage::WANTED : Stage::SKIPPED;
    if ((start += DEPTH) >= end_channel) start = first_channel, now = next, next = look_up(offset_parts - 1);
    return state;
  };

  WarpSums<W, WARP_COLUMNS> sums;
  pipeline<STAGES>(fetch, [&](int stage) {
    Products::template add<DEPTH, false>(sums, left[stage], group * GROUP_ROWS, right[stage], warp_column);
  });
  if (partials && !sums.join(partials, blockIdx.y * gridDim.x + blockIdx.x)) return;

  sums.for_each([&](int own_row) {
    u32 row = plan.output(first_slot + group * GROUP_ROWS + own_row);
    return [=](int own_column, W first, W second) {
      u32 local = warp_column + own_column, column = first_column + local;
      if (row == MISSING || column >= columns) return;
      u64 at = (u64)row * columns + column;
      T stored = epilogue(first, affine[local], at);
      if (columns % 2 == 0) {
        *(Values<T, 2> *)(out + at) = {stored, epilogue(second, affine[local + 1], at + 1)};
      } else {
        out[at] = stored;
        if (column + 1 < columns) out[at + 1] = epilogue(second, affine[local + 1], at + 1);
      }
    };
  });
}

#define GRADIENT_PARAMETERS                                                                                         \
  PLAN_PARAMETERS, const T *x, u64 x_width, const T *upstream, u64 upstream_width, u64 channels, u64 columns,       \
      Wide *partials, Wide *out
#define GRADIENT_ARGUMENTS PLAN, x, x_width, upstream, upstream_width, channels, columns, partials, out

// Block x is a tile of the gradient, y the offset, and z the split. A stage is one group of rows. Without `partials`,
// each split has a plane of `out`.
template <class Products, u32 WIDTH, class T, class W>
__device__ void weight_gradient(const Plan plan, const T *x, u64 x_width, const T *upstream, u64 upstream_width, u64 channels,
                                u64 columns, W *partials, W *out) {
  constexpr u32 STAGES = sizeof(T) == 2 ? 4 : 2, CHUNK = 16 / sizeof(T), HEIGHT = 64;
  __shared__ Tile<T, GROUP_ROWS, HEIGHT> left[STAGES];
  __shared__ Tile<T, GROUP_ROWS, WIDTH> right[STAGES];
  u32 column_tiles = (columns + WIDTH - 1) / WIDTH;
  u32 first_channel = blockIdx.x / column_tiles * HEIGHT, first_column = blockIdx.x % column_tiles * WIDTH;
  u32 warp = threadIdx.x / 32, warp_channel = warp / 2 * 32, warp_column = warp % 2 * (WIDTH / 2), row = threadIdx.x / 4;
  bool useful = first_channel + warp_channel < channels && first_column + warp_column < columns;

  // Four threads copy each row. Rows are looked up a stage ahead, to hide that load.
  SplitGroups groups{blockIdx.y, blockIdx.z, gridDim.z};
  u32 group, input, output;
  auto look_up = [&] {
    group = groups.next(plan);
    input = plan.input(blockIdx.y, (u64)group * GROUP_ROWS + row);
    output = plan.output((u64)group * GROUP_ROWS + row);
  };
  look_up();
  auto fetch = [&](int stage) {
    if (group == MISSING) return Stage::DONE;
#pragma unroll
    for (u32 round = 0; round < HEIGHT / (4 * CHUNK); round++) {
      // Two rows are copied at once, so they start in different banks.
      u32 at = ((round ^ row % 2) * 4 + threadIdx.x % 4) * CHUNK;
      copy_async(left[stage].at(row, at), x, input * x_width + first_channel + at, input != MISSING && first_channel + at < x_width);
      if (at < WIDTH)
        copy_async(right[stage].at(row, at), upstream, output * upstream_width + first_column + at,
                   input != MISSING && first_column + at < upstream_width);
    }
    look_up();
    return useful ? Stage::WANTED : Stage::SKIPPED;
  };

  WarpSums<W, WIDTH / 2> sums;
  pipeline<STAGES>(fetch, [&](int stage) {
    Products::template add<GROUP_ROWS, true>(sums, left[stage], warp_channel, right[stage], warp_column);
  });
  if (partials && !sums.join(partials, blockIdx.y * gridDim.x + blockIdx.x)) return;

  out += ((partials ? 0 : (u64)blockIdx.z * plan.offsets) + blockIdx.y) * channels * columns;
  sums.for_each([&](int own_row) {
    u64 channel = first_channel + warp_channel + own_row;
    return [=](int own_column, W first, W second) {
      u64 column = first_column + warp_column + own_column;
      if (channel >= channels || column >= columns) return;
      if (columns % 2 == 0) {
        *(Values<W, 2> *)(out + channel * columns + column) = {first, second};
      } else {
        out[channel * columns + column] = first;
        if (column + 1 < columns) out[channel * columns + column + 1] = second;
      }
    };
  });
}
