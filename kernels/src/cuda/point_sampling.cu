// types: f32 f64
// Farthest-point sampling, and nearest rows by brute force.
#include "points.cuh"

// A block per batch item. `distances` is scratch with a value per point: to the nearest sample, or -1 for a sample.
KERNEL(farthest)(const T *positions, const u32 *items, const u32 *splits, T *distances, u32 *index) {
  __shared__ T farthest[THREADS];
  __shared__ u32 chosen[THREADS];
  u32 own = threadIdx.x, first = items[blockIdx.x], end = items[blockIdx.x + 1], sample = first;
  for (u32 at = splits[blockIdx.x]; at < splits[blockIdx.x + 1]; at++) {
    if (own == 0) index[at] = sample;
    T best = -2;
    u32 best_point = MISSING;
    for (u64 point = first + own; point < end; point += THREADS) {
      T distance = distance_between(L2, positions + point * 3, positions + (u64)sample * 3);
      if (at > splits[blockIdx.x]) distance = min(distance, distances[point]);
      distances[point] = distance = point == sample ? -1 : distance;
      if (distance > best) best = distance, best_point = point;
    }
    farthest[own] = best, chosen[own] = best_point;
    __syncthreads();
    for (u32 half = THREADS / 2; half > 0; half /= 2) {
      u32 other = own + half;
      if (own < half && (farthest[other] > farthest[own] || (farthest[other] == farthest[own] && chosen[other] < chosen[own])))
        farthest[own] = farthest[other], chosen[own] = chosen[other];
      __syncthreads();
    }
    sample = chosen[0];
    __syncthreads();
  }
}

// A thread per query, which keeps its list in order. `distances` is scratch with a value per entry.
KERNEL(nearest)(const T *rows, const u32 *items, const T *queries, const u32 *query_items, u64 item_count, u64 query_count,
                u64 channels, const u32 *splits, T *distances, u32 *index) {
  u64 query = thread_index();
  if (query >= query_count) return;
  u64 item = row_of(query_items, item_count, query), k = splits[query + 1] - splits[query], len = 0;
  distances += splits[query], index += splits[query];
  for (u64 row = items[item]; row < items[item + 1]; row++) {
    T sum = 0;
    for (u64 c = 0; c < channels; c++) {
      T gap = rows[row * channels + c] - queries[query * channels + c];
      sum += times(gap, gap);
    }
    if (len == k && !(sum < distances[k - 1])) continue;
    u64 at = len < k ? len++ : k - 1;
    for (; at > 0 && sum < distances[at - 1]; at--) distances[at] = distances[at - 1], index[at] = index[at - 1];
    distances[at] = sum, index[at] = row;
  }
}
