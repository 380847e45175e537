// types: f32 f64 bf16 f16 i32 i64
// Maxima over lists of rows.
#include "lists.cuh"

struct Best {
  T value;
  u32 source;
  u32 entry;
};

// NaN beats every number, and the earlier entry wins a tie.
__device__ void keep_better(Best &best, Best other) {
  bool nan = other.value != other.value, best_nan = best.value != best.value;
  bool tie = other.value == best.value || (nan && best_nan);
  bool better = tie ? other.entry < best.entry : nan || other.value > best.value;
  if (other.source != MISSING && (better || best.source == MISSING)) best = other;
}

KERNEL(max_lists)(const u32 *splits, u64 lists, const u32 *index, u64 entries, const T *x, u64 sources, u64 width, T *out,
                  u32 *winners) {
  u64 column = tile_column(), list;
  Best best{T(0.f), MISSING, 0};
  auto fold = [&](u64 entry) {
    if (u32 source = index[entry]; source < sources) keep_better(best, {x[source * width + column], source, (u32)entry});
  };
  if (!reduce_list(splits, lists, entries, width, list, best, fold, [&](Best share) { keep_better(best, share); })) return;
  out[list * width + column] = best.value;
  winners[list * width + column] = best.source;
}
