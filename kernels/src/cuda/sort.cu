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

// A block of the sort takes a `span` of keys, a tile at a time. Keys above `largest` count as `largest`.
constexpr int WARPS = THREADS / 32, ROUNDS = 4, TILE_KEYS = THREADS * ROUNDS, MAX_DIGITS = 2 * THREADS;

// `counts` is [passes, blocks, digits]. This fills the first pass, and clears the others for `place_digits`.
KERNEL(count_digits)(const u32 *keys, u64 len, u64 span, u64 largest, u64 digits, u64 passes, u32 *counts) {
  __shared__ u32 seen[MAX_DIGITS];
  for (u32 digit = threadIdx.x; digit < digits; digit += THREADS) seen[digit] = 0;
  __syncthreads();
#pragma unroll 4
  for (u64 at = blockIdx.x * span + threadIdx.x; at < min((blockIdx.x + 1) * span, len); at += THREADS)
    atomicAdd(&seen[min(keys[at], (u32)largest) & (digits - 1)], 1);
  __syncthreads();
  for (u32 pass = 0; pass < passes; pass++)
    for (u32 digit = threadIdx.x; digit < digits; digit += THREADS)
      counts[(pass * gridDim.x + blockIdx.x) * digits + digit] = pass ? 0 : seen[digit];
}

// One pass, which also counts the digits of the next. Without `values`, each key carries its position.
KERNEL(place_digits)(const u32 *keys, const u32 *values, u64 len, u64 span, u64 largest, u64 shift, u64 digits, const u32 *counts,
                     u32 *next_counts, u32 *out_keys, u32 *out_values) {
  __shared__ u32 starts[WARPS][MAX_DIGITS];
  u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, own_digit = 2 * threadIdx.x;
  bool has_digits = own_digit < digits;

  // Each thread keeps the next free place of two digits.
  u32 next[2] = {}, totals[2] = {}, all;
  if (has_digits)
#pragma unroll 8
    for (u32 block = 0; block < gridDim.x; block++) {
      auto pair = *(const Values<u32, 2> *)(counts + block * digits + own_digit);
      for (int k = 0; k < 2; k++) totals[k] += pair.at[k], next[k] += block < blockIdx.x ? pair.at[k] : 0;
    }
  u32 below = scan_block(totals[0] + totals[1], all);
  next[0] += below, next[1] += below + totals[0];

  for (u64 tile = blockIdx.x * span, end = min(tile + span, len); tile < end; tile += TILE_KEYS) {
    __syncthreads();
    for (u32 digit = lane; digit < digits; digit += 32) starts[warp][digit] = 0;
    u64 first = tile + warp * 32 * ROUNDS + lane;
    u32 key[ROUNDS], rank[ROUNDS];
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) key[round] = first + 32 * round < end ? min(keys[first + 32 * round], (u32)largest) : 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
      u32 digit = first + 32 * round < end ? key[round] >> shift & (digits - 1) : MISSING;
      u32 same = __match_any_sync(ALL_LANES, digit), earlier = __popc(same & ((1u << lane) - 1));
      __syncwarp();
      rank[round] = digit != MISSING ? starts[warp][digit] + earlier : 0;
      __syncwarp();
      if (digit != MISSING && earlier == 0) starts[warp][digit] = rank[round] + __popc(same);
    }
    __syncthreads();
    if (has_digits)
      for (int other = 0; other < WARPS; other++)
        for (int k = 0; k < 2; k++) {
          u32 count = starts[other][own_digit + k];
          starts[other][own_digit + k] = next[k];
          next[k] += count;
        }
    __syncthreads();
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
      u64 at = first + 32 * round;
      if (at >= end) break;
      u32 to = starts[warp][key[round] >> shift & (digits - 1)] + rank[round];
      out_keys[to] = key[round];
      out_values[to] = values ? values[at] : at;
      if (next_counts) atomicAdd(next_counts + to / (u32)span * digits + (key[round] >> shift >> __popc(digits - 1) & (digits - 1)), 1);
    }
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
