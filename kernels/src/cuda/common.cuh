// What every kernel file starts with. Scalar parameters are always u64, i64 or f64: see build/bindings.rs.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using u8 = unsigned char;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using f16 = __half;
using bf16 = __nv_bfloat16;
using f32 = float;
using f64 = double;

template <class T> struct Widening { using type = f32; };
template <> struct Widening<f64> { using type = f64; };
template <class T> using WideOf = typename Widening<T>::type;

constexpr u32 MISSING = 0xffffffff;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr int THREADS = 256;
constexpr int TILE_ROWS = 64;

#define KERNEL(name) extern "C" __global__ void NAMED(name)
#define BOUNDED_KERNEL(name, threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks) NAMED(name)

// A small array that is passed by value.
template <class T, int N = 12> struct Numbers { T at[N]; };

// Adjacent values that move in one access, or in several of 16 bytes.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Values { T at[N]; };

// Every count is back at zero when a kernel ends, and a device runs one of ours at a time.
constexpr int TICKETS = 1024;
static __device__ u32 tickets[TICKETS];

// Whether this is the last of `count` blocks to take a ticket. That one sees all that the others wrote before.
__device__ inline bool is_last_block(u32 ticket, u32 count) {
  __threadfence();
  __syncthreads();
  bool is_last = threadIdx.x == 0 && threadIdx.y == 0 && atomicInc(&tickets[ticket], count - 1) == count - 1;
  if (is_last) __threadfence();
  return __syncthreads_or(is_last);
}

__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

// For `Grid::tiles`.
__device__ inline u64 tile_column() { return (u64)blockIdx.y * 32 + threadIdx.x; }
#define FOR_TILE_ROWS(row, rows) \
  _Pragma("unroll 4") for (u64 row = (u64)blockIdx.x * TILE_ROWS + threadIdx.y, end_ = min((u64)(blockIdx.x + 1) * TILE_ROWS, rows); row < end_; row += THREADS / 32)

// `value` if `pass`, otherwise `value * slope`, where a slope of zero also silences infinities.
template <class W> __device__ W leak(bool pass, W value, W slope) { return pass ? value : slope == 0 ? 0 : value * slope; }

// The first position in `sorted[0..len]` whose value is not below `value`.
__device__ inline u64 lower_bound(const u32 *sorted, u64 len, u64 value) {
  u64 low = 0;
  while (low < len) {
    u64 middle = (low + len) / 2;
    if (sorted[middle] < value) low = middle + 1;
    else len = middle;
  }
  return low;
}

// In the threads with y = 0, the sum of `value` over a 32 x 8 block's y, in order.
__device__ inline f64 sum_over_y(f64 value) {
  __shared__ f64 values[THREADS / 32][32];
  __syncthreads();
  values[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.y == 0)
    for (int y = 1; y < THREADS / 32; y++) value += values[y][threadIdx.x];
  return value;
}

// One channel of an epilogue.
template <class W> struct Affine {
  W offset, scale, shift;
};

template <class T> struct Epilogue {
  using W = WideOf<T>;
  const W *bias, *mean, *variance, *weight, *shift;
  f64 eps;
  const T *residual;
  f64 slope;

  __device__ Affine<W> channel(u64 c) const {
    return {(bias ? bias[c] : 0) - (mean ? mean[c] : 0),
            (weight ? weight[c] : 1) / (variance ? sqrt(variance[c] + (W)eps) : 1), shift ? shift[c] : 0};
  }

  // The value to store at element `at` of the output.
  __device__ T operator()(W value, Affine<W> channel, u64 at) const {
    return with_residual(value, channel, residual ? (W)residual[at] : 0);
  }

  // The same, with that element of the residual at hand.
  __device__ T with_residual(W value, Affine<W> channel, W added) const {
    value = (value + channel.offset) * channel.scale + channel.shift;
    if (residual) value += added;
    return leak(!(value < 0), value, (W)slope);
  }
};

#define EPILOGUE_PARAMETERS                                                                                        \
  const Wide *bias, const Wide *mean, const Wide *variance, const Wide *weight, const Wide *shift, f64 eps, \
      const T *residual, f64 slope
#define EPILOGUE Epilogue<T>{bias, mean, variance, weight, shift, eps, residual, slope}
