// Exclusive scan, and a stable radix sort of u32 keys with their positions.

// The sum of `value` over the block's earlier threads; `total` gets the sum over all.
__device__ u32 scan_block(u32 value, u32 &total) {
  __shared__ u32 warp_sums[THREADS / 32];
  u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = value;
  for (u32 step = 1; step < 32; step *= 2) {
    u32 earlier = __shfl_up_sync(ALL_LANES, sum, step);
    if (lane >= step) sum += earlier;
  }
  __syncthreads();
  if (lane == 31) warp_sums[warp] = sum;
  __syncthreads();
  total = 0;
  for (u32 other = 0; other < THREADS / 32; other++) {
    if (other < warp) sum += warp_sums[other];
    total += warp_sums[other];
  }
  return sum - value;
}

__device__ u32 sum_block(const u32 *values, u64 begin, u64 end) {
  u32 sum = 0, total;
  for (u64 at = begin + threadIdx.x; at < end; at += THREADS) sum += values[at];
  scan_block(sum, total);
  return total;
}

KERNEL(span_sums)(const u32 *values, u64 len, u64 span, u32 *sums) {
  u32 total = sum_block(values, blockIdx.x * span, min((blockIdx.x + 1) * span, len));
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

// `out` has one more element than `values`, for the total.
KERNEL(scan_spans)(const u32 *values, u64 len, u64 span, const u32 *sums, u32 *out) {
  constexpr int EACH = 4;
  u32 before = sum_block(sums, 0, blockIdx.x), total;
  u64 end = min((blockIdx.x + 1) * span, len);
  for (u64 start = blockIdx.x * span; start < end; start += THREADS * EACH) {
    u64 first = start + threadIdx.x * EACH;
    u32 own[EACH], sum = 0;
    for (int i = 0; i < EACH; i++) sum += own[i] = first + i < end ? values[first + i] : 0;
    sum = before + scan_block(sum, total);
    for (int i = 0; i < EACH; i++) {
      if (first + i < end) out[first + i] = sum;
      sum += own[i];
    }
    before += total;
  }
  if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) out[len] = before;
}

KERNEL(flag_nonzero)(const u8 *mask, u64 len, u32 *flags) {
  if (u64 at = thread_index(); at < len) flags[at] = mask[at] != 0;
}

KERNEL(compact_positions)(const u32 *before, u64 len, u32 *out) {
  if (u64 at = thread_index(); at < len && before[at] != before[at + 1]) out[before[at]] = at;
}

// A block of the sort is one warp, which takes `ROUNDS` keys per lane. Keys above `largest` count as `largest`.
constexpr int ROUNDS = 16, MAX_DIGITS = 512;

__device__ u64 sort_position(int round) { return ((u64)blockIdx.x * ROUNDS + round) * 32 + threadIdx.x; }

KERNEL(count_digits)(const u32 *keys, u64 len, u64 largest, u64 shift, u64 digits, u32 *counts) {
  __shared__ u32 seen[MAX_DIGITS];
  for (u32 digit = threadIdx.x; digit < digits; digit += 32) seen[digit] = 0;
  __syncthreads();
#pragma unroll
  for (int round = 0; round < ROUNDS; round++)
    if (u64 at = sort_position(round); at < len) atomicAdd(&seen[min(keys[at], (u32)largest) >> shift & (digits - 1)], 1);
  __syncthreads();
  for (u32 digit = threadIdx.x; digit < digits; digit += 32) counts[(u64)digit * gridDim.x + blockIdx.x] = seen[digit];
}

// `starts` is the scan of the counts. Without `values`, each key carries its position.
KERNEL(place_digits)(const u32 *keys, const u32 *values, u64 len, u64 largest, u64 shift, u64 digits, const u32 *starts,
                     u32 *out_keys, u32 *out_values) {
  __shared__ u32 next[MAX_DIGITS];
  for (u32 digit = threadIdx.x; digit < digits; digit += 32) next[digit] = starts[(u64)digit * gridDim.x + blockIdx.x];
  u32 key[ROUNDS], value[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; round++) {
    u64 at = sort_position(round);
    key[round] = at < len ? min(keys[at], (u32)largest) : 0;
    value[round] = at < len && values ? values[at] : at;
  }
#pragma unroll
  for (int round = 0; round < ROUNDS; round++) {
    bool real = sort_position(round) < len;
    u32 digit = real ? key[round] >> shift & (digits - 1) : MISSING;
    u32 same = __match_any_sync(ALL_LANES, digit), rank = __popc(same & ((1u << threadIdx.x) - 1));
    __syncwarp();
    u32 to = real ? next[digit] + rank : 0;
    __syncwarp();
    if (!real) continue;
    if (rank == 0) next[digit] = to + __popc(same);
    out_keys[to] = key[round];
    out_values[to] = value[round];
  }
}

KERNEL(group_splits)(const u32 *sorted, u64 len, u64 groups, u32 *splits) {
  if (u64 group = thread_index(); group <= groups) splits[group] = lower_bound(sorted, len, group);
}

KERNEL(list_owners)(const u32 *splits, u64 lists, u64 entries, u32 *owners) {
  u64 entry = thread_index();
  if (entry >= entries) return;
  u64 list = lower_bound(splits + 1, lists, entry + 1);
  owners[entry] = list < lists ? list : MISSING;
}
