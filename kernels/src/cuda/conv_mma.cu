// types: f32 bf16 f16
// The convolution and its weight gradient on tensor cores, summing in f32. Every row of the features, the weights and
// the upstream gradient is a whole number of 16-byte chunks.
#include "mma.cuh"
#include "plan.cuh"

// The elements of a chunk, and of the depth of one `mma`.
constexpr int CHUNK = 16 / sizeof(T), STEP = 2 * CHUNK;

// An implicit GEMM that is stationary on a tile of `GROUPS * 32` sorted output rows and `WIDTH` columns.
template <int GROUPS, int WIDTH>
__device__ void conv(const Plan plan, const T *x, u32 channels, const T *weights, u32 weight_columns, u32 columns, T *out, const Epilogue<T> epilogue) {
  constexpr int STAGES = 3, HEIGHT = GROUPS * GROUP_ROWS, DEPTH = 4 * CHUNK, RIGHT_STRIDE = WIDTH + 8;
  constexpr int WARP_COLUMNS = WIDTH * GROUPS / (CONV_THREADS / 32);
  __shared__ alignas(16) T left[STAGES][HEIGHT * DEPTH];
  __shared__ alignas(16) T right[STAGES][DEPTH * RIGHT_STRIDE];
  __shared__ Affine<f32> affine[WIDTH];
  // Rows are 64 bytes; permuting their chunks keeps `ldmatrix` free of bank conflicts.
  auto left_chunk = [](int stage, int row, int chunk) { return &left[stage][row * DEPTH + (chunk ^ (row / 2 % 4)) * CHUNK]; };

  u64 first_slot = (u64)blockIdx.x * HEIGHT;
  u32 first_column = blockIdx.y * WIDTH;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, group = warp % GROUPS, warp_column = warp / GROUPS * WARP_COLUMNS;
  if (threadIdx.x < WIDTH && first_column + threadIdx.x < columns) affine[threadIdx.x] = epilogue.channel(first_column + threadIdx.x);
  __syncthreads();

  // A thread copies one chunk of one row of each group. Input rows are looked up an offset ahead, to hide that load.
  struct Visit {
    u32 offset, inputs[GROUPS];
    bool own;
  };
  TileOffsets<GROUPS> present;
  auto look_up = [&] {
    Visit visit{present.next(plan, first_slot / GROUP_ROWS, group), {}, present.own};
    if (visit.offset != MISSING)
      for (int g = 0; g < GROUPS; g++) visit.inputs[g] = plan.input(visit.offset, first_slot + g * GROUP_ROWS + threadIdx.x / 4);
    return visit;
  };
  Visit now = look_up(), next = look_up();
  u32 start = 0;
  auto fetch = [&](int stage) {
    if (now.offset == MISSING) return Stage::DONE;
    u32 channel = start + threadIdx.x % 4 * CHUNK;
    for (int g = 0; g < GROUPS; g++)
      copy_async(left_chunk(stage, g * GROUP_ROWS + threadIdx.x / 4, threadIdx.x % 4), x, (u64)now.inputs[g] * channels + channel,
                 now.inputs[g] != MISSING && channel < channels);
    u64 first_weight = ((u64)now.offset * channels + start) * weight_columns + first_column;
#pragma unroll
    for (int round = 0; round < DEPTH * WIDTH / CHUNK / CONV_THREADS; round++) {
      int at = (round * CONV_THREADS + threadIdx.x) * CHUNK, step = at / WIDTH, column = at % WIDTH;
      copy_async(&right[stage][step * RIGHT_STRIDE + column], weights, first_weight + (u64)step * weight_columns + column,
                 start + step < channels && first_column + column < weight_columns);
    }
    Stage state = now.own ? Stage::WANTED : Stage::SKIPPED;
    if ((start += DEPTH) >= channels) start = 0, now = next, next = look_up();
    return state;
  };

  WarpSums<WARP_COLUMNS> sums;
  pipeline<STAGES>(fetch, [&](int stage) {
#pragma unroll
    for (int step = 0; step < DEPTH / STEP; step++) {
      Fragment rows[2];
      for (int m = 0; m < 2; m++) rows[m] = load_left(left_chunk(stage, group * GROUP_ROWS + m * 16 + lane % 16, step * 2 + lane / 16));
      sums.add_product(rows, &right[stage][step * STEP * RIGHT_STRIDE + warp_column], RIGHT_STRIDE);
    }
  });

  struct alignas(2 * sizeof(T)) Two { T first, second; };
  sums.for_each([&](int own_row) {
    u32 row = plan.output(first_slot + group * GROUP_ROWS + own_row);
    return [=](int own_column, f32 first, f32 second) {
      u32 local = warp_column + own_column, column = first_column + local;
      if (row == MISSING || column >= columns) return;
      u64 at = (u64)row * columns + column;
      T stored = epilogue(first, affine[local], at);
      if (columns % 2 == 0) {
        *(Two *)(out + at) = {stored, epilogue(second, affine[local + 1], at + 1)};
      } else {
        out[at] = stored;
        if (column + 1 < columns) out[at + 1] = epilogue(second, affine[local + 1], at + 1);
      }
    };
  });
}

#undef CONV
#define CONV(name, GROUPS, WIDTH)                                                                                     \
  KERNEL(name)(PLAN_PARAMETERS, const T *x, u64 channels, const T *weights, u64 weight_columns, u64 columns, T *out, \
               EPILOGUE_PARAMETERS) {                                                                                \
    conv<GROUPS, WIDTH>(PLAN, x, channels, weights, weight_columns, columns, out, EPILOGUE);                         \
  }
CONV(conv_128x32, 4, 32)
CONV(conv_128x64, 4, 64)
CONV(conv_128x96, 4, 96)
CONV(conv_64x64, 2, 64)

// Block x is a 64 x 64 tile of the gradient, y the offset, and z the split. A stage is one group of rows.
KERNEL(weight_gradient_mma)(PLAN_PARAMETERS, const T *x, u64 x_width, const T *upstream, u64 upstream_width, u64 channels, u64 columns, f32 *partials) {
  constexpr int STAGES = sizeof(T) == 2 ? 4 : 2, SIDE = 64, STRIDE = SIDE + 8;
  __shared__ alignas(16) T left[STAGES][GROUP_ROWS * STRIDE];
  __shared__ alignas(16) T right[STAGES][GROUP_ROWS * STRIDE];
  const Plan plan = PLAN;
  u32 column_tiles = (columns + SIDE - 1) / SIDE;
  u32 first_channel = blockIdx.x / column_tiles * SIDE, first_column = blockIdx.x % column_tiles * SIDE;
  int warp = threadIdx.x / 32, warp_channel = warp / 2 * 32, warp_column = warp % 2 * 32, row = threadIdx.x / 4;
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
    for (int round = 0; round < SIDE / (4 * CHUNK); round++) {
      int at = (round * 4 + threadIdx.x % 4) * CHUNK;
      copy_async(&left[stage][row * STRIDE + at], x, input * x_width + first_channel + at, input != MISSING && first_channel + at < x_width);
      copy_async(&right[stage][row * STRIDE + at], upstream, output * upstream_width + first_column + at,
                 input != MISSING && first_column + at < upstream_width);
    }
    look_up();
    return useful ? Stage::WANTED : Stage::SKIPPED;
  };

  WarpSums<32> sums;
  pipeline<STAGES>(fetch, [&](int stage) {
#pragma unroll
    for (int step = 0; step < GROUP_ROWS; step += STEP) {
      Fragment rows[2];
      for (int m = 0; m < 2; m++) rows[m] = load_left_transposed(&left[stage][step * STRIDE + warp_channel + m * 16], STRIDE);
      sums.add_product(rows, &right[stage][step * STRIDE + warp_column], STRIDE);
    }
  });

  partials += (blockIdx.z * offsets + blockIdx.y) * channels * columns;
  sums.for_each([&](int own_row) {
    u64 channel = first_channel + warp_channel + own_row;
    return [=](int own_column, f32 first, f32 second) {
      u64 column = first_column + warp_column + own_column;
      if (channel < channels && column < columns) partials[channel * columns + column] = first;
      if (channel < channels && column + 1 < columns) partials[channel * columns + column + 1] = second;
    };
  });
}
