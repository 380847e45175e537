// types: f32 f64 bf16 f16
// Weighted sums over lists of rows, in f64 so that the error does not grow with a list's length.
#include "lists.cuh"

__device__ f64 divisor(const f64 *all, u64 at) { return all && all[at] != 0 ? all[at] : 1; }

KERNEL(sum_lists)(const u32 *splits, u64 lists, const u32 *index, u64 entries, const f64 *weights, const T *x, u64 sources,
                  u64 width, const f64 *source_divisors, const f64 *list_divisors, const u32 *only_for, T *out) {
  u64 column = tile_column(), list;
  f64 total = 0;
  auto fold = [&](u64 entry) {
    u64 source = index[entry], at = source * width + column;
    if (source >= sources || (only_for && only_for[at] != list)) return;
    Wide weight = weights ? (Wide)weights[entry] : 1;
    total += (source_divisors ? weight / (Wide)divisor(source_divisors, source) : weight) * (Wide)x[at];
  };
  if (reduce_list(splits, lists, entries, width, list, total, fold, [&](f64 share) { total += share; }))
    out[list * width + column] = (Wide)(total / divisor(list_divisors, list));
}
