// The layout of a list reduction: x is the channel, the y threads share one list's entries, and z is the list.
#pragma once

constexpr int LIST_THREADS = 1024;

// Folds each thread's share of its list's entries, then joins the shares in order. True in the thread that has the result.
template <class A, class Fold, class Join>
__device__ bool reduce_list(const u32 *splits, u64 lists, u64 entries, u64 width, u64 &list, A &total, Fold fold, Join join) {
  __shared__ A shares[LIST_THREADS];
  list = (u64)blockIdx.x * blockDim.z + threadIdx.z;
  bool real = list < lists && tile_column() < width;
  if (real)
    for (u64 entry = (u64)splits[list] + threadIdx.y, end = min((u64)splits[list + 1], entries); entry < end; entry += blockDim.y)
      fold(entry);
  if (blockDim.y == 1) return real;
  A *own = shares + threadIdx.z * blockDim.y * 32 + threadIdx.x;
  own[threadIdx.y * 32] = total;
  __syncthreads();
  if (threadIdx.y != 0) return false;
  for (u32 share = 1; share < blockDim.y; share++) join(own[share * 32]);
  return real;
}
