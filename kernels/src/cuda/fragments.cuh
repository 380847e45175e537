// A warp's 16 rows of a matrix in registers, as `mma` leaves its sums, so that one product can feed the next.
#pragma once
#include "tensor_cores.cuh"

// Lane `l` has the rows `l / 4` and `l / 4 + 8`, and of every eight columns `2 * (l % 4)` and the next.
template <class T, int COLUMNS> struct Strip {
  using W = WideOf<T>;
  W at[COLUMNS / 8][4] = {};

  // Calls `visit(value, which of the lane's two rows, column)`.
  template <class Visit> __device__ void for_each(Visit visit) {
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n++)
#pragma unroll
      for (int part = 0; part < 4; part++) visit(at[n][part], part / 2, n * 8 + threadIdx.x % 4 * 2 + part % 2);
  }

  __device__ void scale(const Strip &factors) {
#pragma unroll
    for (int n = 0; n < COLUMNS / 8; n++)
      for (int part = 0; part < 4; part++) at[n][part] *= factors.at[n][part];
  }

  // Adds `left` times a matrix in shared memory, or with `TURNED` times its transpose. Halves run on tensor cores.
  template <bool TURNED, int DEPTH, int PITCH> __device__ void add(const Strip<T, DEPTH> &left, const T (*right)[PITCH]) {
    u32 lane = threadIdx.x % 32;
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int k = 0; k < DEPTH / 16; k++) {
        Fragment rows;
#pragma unroll
        for (int word = 0; word < 4; word++) {
          Values<T, 2> pair{left.at[2 * k + word / 2][word % 2 * 2], left.at[2 * k + word / 2][word % 2 * 2 + 1]};
          memcpy(&rows.at[word], &pair, 4);
        }
#pragma unroll
        for (int n = 0; n < COLUMNS / 16; n++) {
          Fragment columns = TURNED ? load_matrices<false>(&right[16 * n + lane % 8 + lane / 16 * 8][16 * k + lane / 8 % 2 * 8])
                                    : load_matrices<true>(&right[16 * k + lane % 16][16 * n + lane / 16 * 8]);
          mma(right[0], at[2 * n], rows, columns.at[0], columns.at[1]);
          mma(right[0], at[2 * n + 1], rows, columns.at[2], columns.at[3]);
        }
      }
    } else {
#pragma unroll 1
      for (u32 holder = 0; holder < 4; holder++) {
#pragma unroll
        for (int k = 0; k < DEPTH / 4; k++) {
          W own[2];
          for (int row = 0; row < 2; row++) own[row] = __shfl_sync(ALL_LANES, left.at[k / 2][2 * row + k % 2], lane / 4 * 4 + holder);
          u32 depth = k / 2 * 8 + 2 * holder + k % 2;
          for_each([&](W &sum, int row, u32 column) { sum += own[row] * (TURNED ? right[column][depth] : right[depth][column]); });
        }
      }
    }
  }
};

// `combine` of the values that the four lanes of a row have.
template <class W, class Combine> __device__ W across_row(W value, Combine combine) {
  value = combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
  return combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

template <class W> __device__ W row_sum(W value) {
  return across_row(value, [](W a, W b) { return a + b; });
}
