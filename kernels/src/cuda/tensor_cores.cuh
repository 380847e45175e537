// Products on tensor cores, for f16, bf16, and f32 rounded to TF32. One `mma` takes 16 rows, 8 columns and 32 bytes of depth.
#pragma once
#include "tiles.cuh"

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

#define MMA(shape_and_types)                                                                                       \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                 \
      : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(right0), "r"(right1))

__device__ inline void mma(const f16 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k16.row.col.f32.f16.f16"); }
__device__ inline void mma(const bf16 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k16.row.col.f32.bf16.bf16"); }
__device__ inline void mma(const f32 *, f32 (&sums)[4], const Fragment &left, u32 right0, u32 right1) { MMA("m16n8k8.row.col.f32.tf32.tf32"); }

template <class T> struct TensorCores {
  static constexpr u32 CHUNK = 16 / sizeof(T), STEP = 2 * CHUNK;

  // 16 rows of a left operand that is stored row by row.
  template <class Left> __device__ static Fragment load_rows(Left &tile, u32 row, u32 depth) {
    u32 lane = threadIdx.x % 32;
    Fragment f = load_matrices<false>(tile.at(row + lane % 16, depth + lane / 16 * CHUNK));
    if constexpr (sizeof(T) == 4)
      for (u32 &word : f.at) word = to_tf32(__uint_as_float(word));
    return f;
  }

  // 16 columns of a tile that is stored depth by depth: the right operands of two `mma`, two words each.
  template <class Right> __device__ static Fragment load_columns(Right &tile, u32 depth, u32 column) {
    u32 lane = threadIdx.x % 32;
    if constexpr (sizeof(T) == 2) {
      return load_matrices<true>(tile.at(depth + lane % 16, column + lane / 16 * 8));
    } else {
      auto word = [&](u32 down, u32 across) { return to_tf32(*tile.at(depth + lane % 4 + down, column + lane / 4 + across)); };
      return {word(0, 0), word(4, 0), word(0, 8), word(4, 8)};
    }
  }

  // Adds 32 rows of `left`, or with `TURNED` 32 of its columns, times some columns of `right`.
  template <u32 DEPTH, bool TURNED, class Sums, class Left, class Right>
  __device__ static void add(Sums &sums, Left &left, u32 row, Right &right, u32 column) {
#pragma unroll
    for (u32 depth = 0; depth < DEPTH; depth += STEP) {
      Fragment rows[2];
      for (int m = 0; m < 2; m++) {
        if constexpr (TURNED) {
          Fragment f = load_columns(left, depth, row + m * 16);
          rows[m] = {f.at[0], f.at[2], f.at[1], f.at[3]};
        } else {
          rows[m] = load_rows(left, row + m * 16, depth);
        }
      }
#pragma unroll
      for (int n = 0; n < Sums::EIGHTS / 2; n++) {
        Fragment columns = load_columns(right, depth, column + n * 16);
#pragma unroll
        for (int m = 0; m < 2; m++) {
          mma(right.values, sums.at[m][2 * n], rows[m], columns.at[0], columns.at[1]);
          mma(right.values, sums.at[m][2 * n + 1], rows[m], columns.at[2], columns.at[3]);
        }
      }
    }
  }
};
