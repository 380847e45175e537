// Tensor-core fragments and the copy pipeline, for f16, bf16, and f32 rounded to TF32.
//
// One `mma` multiplies 16 rows by 8 columns over 32 bytes of depth. Lane `l` holds rows `l / 4` and `l / 4 + 8` of the
// result, in columns `2 * (l % 4)` and the next.
#pragma once

__device__ inline u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Starts copying 16 bytes to shared memory, or zeros if they are not `present`. `base` is any valid address.
template <class T> __device__ void copy_async(T *to, const T *base, u64 at, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(base + (present ? at : 0)), "r"(present ? 16 : 0) : "memory");
}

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

struct Fragment {
  u32 at[4];
};

__device__ inline u32 to_tf32(f32 value) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Four 8 x 16-byte matrices; each lane names one of their rows.
template <bool TRANSPOSE> __device__ Fragment load_matrices(const void *row) {
  Fragment f;
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3]) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3]) : "r"(shared_address(row)) : "memory");
  return f;
}

// 16 rows of the left operand, stored row by row. Lane `l` names the 16-byte half `l / 16` of row `l % 16`.
template <class T> __device__ Fragment load_left(const T *own) {
  Fragment f = load_matrices<false>(own);
  if constexpr (sizeof(T) == 4)
    for (u32 &word : f.at) word = to_tf32(__uint_as_float(word));
  return f;
}

// 16 columns of a tile that is stored depth by depth: the right operands of two `mma`, two words each.
template <class T> __device__ Fragment load_columns(const T *tile, int stride) {
  int lane = threadIdx.x % 32;
  if constexpr (sizeof(T) == 2) {
    return load_matrices<true>(tile + lane % 16 * stride + lane / 16 * 8);
  } else {
    const T *own = tile + lane % 4 * stride + lane / 4;
    return {to_tf32(own[0]), to_tf32(own[4 * stride]), to_tf32(own[8]), to_tf32(own[4 * stride + 8])};
  }
}

// The same 16 columns as the rows of a left operand.
template <class T> __device__ Fragment load_left_transposed(const T *tile, int stride) {
  Fragment f = load_columns(tile, stride);
  return {f.at[0], f.at[2], f.at[1], f.at[3]};
}

#define MMA(shape_and_types)                                                                                       \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                 \
      : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(right0), "r"(right1))

__device__ inline void mma(const f16 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k16.row.col.f32.f16.f16"); }
__device__ inline void mma(const bf16 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k16.row.col.f32.bf16.bf16"); }
__device__ inline void mma(const f32 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k8.row.col.f32.tf32.tf32"); }

// A warp's 32 x `COLUMNS` sums.
template <int COLUMNS> struct WarpSums {
  f32 at[2][COLUMNS / 8][4] = {};

  // One step of depth: `right` is the warp's first column of a tile for `load_columns`.
  template <class T> __device__ void add_product(const Fragment (&left)[2], const T *right, int stride) {
#pragma unroll
    for (int n = 0; n < COLUMNS / 16; n++) {
      Fragment columns = load_columns(right + n * 16, stride);
#pragma unroll
      for (int m = 0; m < 2; m++) {
        mma(right, at[m][2 * n], left[m], columns.at[0], columns.at[1]);
        mma(right, at[m][2 * n + 1], left[m], columns.at[2], columns.at[3]);
      }
    }
  }

  // Calls `visit(row)` for the lane's four rows, and what that returns with each column and its two adjacent sums.
  template <class Visit> __device__ void for_each(Visit visit) const {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < 4; part++) {
      auto visit_pair = visit(part * 8 + lane / 4);
#pragma unroll
      for (int n = 0; n < COLUMNS / 8; n++)
        visit_pair(n * 8 + lane % 4 * 2, at[part / 2][n][part % 2 * 2], at[part / 2][n][part % 2 * 2 + 1]);
    }
  }
};
