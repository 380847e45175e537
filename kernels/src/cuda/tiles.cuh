// Tiles in shared memory, the pipeline that fills them, and a warp's share of their product.
#pragma once
#include "plan.cuh"

__device__ inline u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Starts copying 16 bytes to shared memory, or zeros if they are not `present`. `base` is any valid address.
template <class T> __device__ void copy_async(T *to, const T *base, u64 at, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(base + (present ? at : 0)), "r"(present ? 16 : 0) : "memory");
}

// The 16-byte chunks of each row are permuted, so that neither copies nor loads of fragments meet a bank conflict.
template <class T, u32 ROWS, u32 COLUMNS> struct alignas(128) Tile {
  static constexpr u32 CHUNK = 16 / sizeof(T);
  T values[ROWS * COLUMNS];

  __device__ T *at(u32 row, u32 column) {
    u32 turn = COLUMNS / CHUNK % 8 ? row / 2 % 4 : sizeof(T) == 2 ? row % 8 : row % 4 * 2;
    return values + row * COLUMNS + (column ^ turn * CHUNK);
  }
};

enum class Stage { DONE, SKIPPED, WANTED };

// Keeps `STAGES - 1` stages of copies in flight. `fetch(stage)` starts the next; it is `DONE` in all threads at once,
// and `SKIPPED` in the warps that have no use for it.
template <int STAGES, class Fetch, class Compute> __device__ void pipeline(Fetch fetch, Compute compute) {
  u32 filled = 0, wanted = 0;
  auto start = [&](int stage) {
    Stage state = fetch(stage);
    filled = (filled & ~(1 << stage)) | (state != Stage::DONE) << stage;
    wanted = (wanted & ~(1 << stage)) | (state == Stage::WANTED) << stage;
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; stage++) start(stage);
#pragma unroll 1
  for (int stage = 0, free = STAGES - 1; filled >> stage & 1; free = stage, stage = stage + 1 == STAGES ? 0 : stage + 1) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    start(free);
    if (wanted >> stage & 1) compute(stage);
  }
}

// A warp's 32 x `COLUMNS` sums, as `mma` holds them: lane `l` has the rows `l / 4 + 8 * part`, and of every eight
// columns `2 * (l % 4)` and the next.
template <class W, int COLUMNS> struct WarpSums {
  static constexpr int EIGHTS = COLUMNS / 8;
  W at[2][EIGHTS][4] = {};

  __device__ W &of(int part, int eight, int side) { return at[part / 2][eight][part % 2 * 2 + side]; }

  // Calls `visit(row)` for the lane's four rows, and what that returns with each column and its two adjacent sums.
  template <class Visit> __device__ void for_each(Visit visit) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < 4; part++) {
      auto visit_pair = visit(part * 8 + lane / 4);
#pragma unroll
      for (int n = 0; n < EIGHTS; n++) visit_pair(n * 8 + lane % 4 * 2, of(part, n, 0), of(part, n, 1));
    }
  }

  // Of the blocks along z that share a tile, the last to finish gets the sums of all, in their order, and true.
  __device__ bool join(W *partials, u32 tile) {
    auto *all = (Values<W, 4> *)partials + (u64)tile * gridDim.z * 2 * EIGHTS * CONV_THREADS + threadIdx.x;
#pragma unroll
    for (int k = 0; k < 2 * EIGHTS; k++) {
      W(&own)[4] = at[k / EIGHTS][k % EIGHTS];
      all[(blockIdx.z * 2 * EIGHTS + k) * CONV_THREADS] = {own[0], own[1], own[2], own[3]};
      own[0] = own[1] = own[2] = own[3] = 0;
    }
    if (!is_last_block(tile, gridDim.z)) return false;
#pragma unroll 1
    for (u32 split = 0; split < gridDim.z; split++, all += 2 * EIGHTS * CONV_THREADS)
#pragma unroll
      for (int k = 0; k < 2 * EIGHTS; k++) {
        Values<W, 4> part = all[k * CONV_THREADS];
        for (int i = 0; i < 4; i++) at[k / EIGHTS][k % EIGHTS][i] += part.at[i];
      }
    return true;
  }
};
