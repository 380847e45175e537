// Products in full precision, on ordinary cores.
#pragma once
#include "tiles.cuh"

template <class T> struct Exact {
  static constexpr u32 CHUNK = 16 / sizeof(T);

  // As in `TensorCores`.
  template <u32 DEPTH, bool TURNED, class Sums, class Left, class Right>
  __device__ static void add(Sums &sums, Left &left, u32 row, Right &right, u32 column) {
    u32 lane = threadIdx.x % 32;
#pragma unroll 1
    for (u32 depth = 0; depth < DEPTH; depth += CHUNK) {
      Values<T, CHUNK> rows[4];
#pragma unroll
      for (int part = 0; part < 4; part++) {
        if constexpr (TURNED)
          for (u32 k = 0; k < CHUNK; k++) rows[part].at[k] = *left.at(depth + k, row + part * 8 + lane / 4);
        else
          rows[part] = *(Values<T, CHUNK> *)left.at(row + part * 8 + lane / 4, depth);
      }
#pragma unroll
      for (u32 k = 0; k < CHUNK; k++)
#pragma unroll
        for (int n = 0; n < Sums::EIGHTS; n++) {
          auto pair = *(Values<T, 2> *)right.at(depth + k, column + n * 8 + lane % 4 * 2);
#pragma unroll
          for (int part = 0; part < 4; part++)
            for (int side = 0; side < 2; side++) sums.of(part, n, side) += rows[part].at[k] * pair.at[side];
        }
    }
  }
};
