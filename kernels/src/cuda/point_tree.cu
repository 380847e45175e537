// types: f32 f64
// Building k-d trees, all nodes of a level at once.
//
// `lists` holds the points three times, sorted by item and then by one axis each. A node is the same run of each list,
// so the ends of its runs are its bounding box and the middle of one is its median. Moving the lower half to the front
// of all three runs, without changing any order, makes the same true of its halves. Entry `axis * points + i` stands
// for point `i`.
#include "points.cuh"

constexpr int WORDS = sizeof(T) / 4;

// Per entry, a row of `1 + WORDS` integers that sort by axis, item and coordinate.
KERNEL(axis_keys)(const T *positions, u64 points, const u32 *items, u64 item_count, i32 *keys) {
  u64 entry = thread_index();
  if (entry >= 3 * points) return;
  u64 axis = entry / points, point = entry % points;
  T value = positions[point * 3 + axis];
  i64 bits = WORDS == 1 ? (i64)((u64)__float_as_uint(value) << 32) : __double_as_longlong(value);
  bits = value == 0 ? 0 : bits < 0 ? bits ^ 0x7fffffffffffffff : bits;
  i32 *out = keys + entry * (1 + WORDS);
  out[0] = (axis * item_count + row_of(items, item_count, point)) ^ 0x80000000;
  out[1] = bits >> 32;
  if (WORDS == 2) out[WORDS] = bits ^ 0x80000000;
}

// Records the nodes of a level, and marks the points of their upper halves.
KERNEL(split_nodes)(const T *positions, u64 points, const u32 *items, u64 item_count, const u32 *roots, const u32 *lists,
                    u64 level, T *boxes, u32 *least_index, u32 *upper) {
  u64 place = thread_index();
  if (place >= points) return;
  u64 item = row_of(items, item_count, place);
  TreeShape shape(items, item);
  if (level > shape.depth) {
    upper[lists[place]] = 0;
    return;
  }
  u64 part = shape.part_of(level, place), start = shape.start(level, part), end = shape.start(level, part + 1);
  u64 node = roots[item] + (1ull << level) + part, widest = 0;
  T width = 0;
  for (u64 axis = 0; axis < 3; axis++) {
    const u32 *list = lists + axis * points;
    T low = positions[(list[start] - axis * points) * 3 + axis], high = positions[(list[end - 1] - axis * points) * 3 + axis];
    if (place == start) boxes[node * 6 + axis] = low, boxes[node * 6 + 3 + axis] = high;
    if (high - low > width) widest = axis, width = high - low;
  }
  if (place == start) least_index[node] = MISSING;
  upper[lists[widest * points + place] - widest * points] = level < shape.depth && place >= shape.start(level + 1, 2 * part + 1);
}

KERNEL(flag_upper)(const u32 *lists, u64 points, const u32 *upper, u32 *flags) {
  if (u64 at = thread_index(); at < 3 * points) flags[at] = upper[lists[at] % points];
}

// `before` is the scan of the flags.
KERNEL(partition_nodes)(const u32 *lists, u64 points, const u32 *items, u64 item_count, u64 level, const u32 *before, u32 *out) {
  u64 at = thread_index();
  if (at >= 3 * points) return;
  u64 place = at % points, list = at - place, to = place;
  TreeShape shape(items, row_of(items, item_count, place));
  if (level < shape.depth) {
    u64 part = shape.part_of(level, place), earlier = before[at] - before[list + shape.start(level, part)];
    to = before[at + 1] != before[at] ? shape.start(level + 1, 2 * part + 1) + earlier : place - earlier;
  }
  out[list + to] = lists[at];
}

// Each leaf hands its least index up, until it meets a lesser one, whose own leaf takes that further.
KERNEL(least_indices)(u64 points, const u32 *items, u64 item_count, const u32 *roots, const u32 *order, u32 *least_index) {
  u64 place = thread_index();
  if (place >= points) return;
  u64 item = row_of(items, item_count, place);
  TreeShape shape(items, item);
  u64 leaf = shape.part_of(shape.depth, place);
  if (place != shape.start(shape.depth, leaf)) return;
  u32 least = MISSING;
  for (u64 end = shape.start(shape.depth, leaf + 1); place < end; place++) least = min(least, order[place]);
  u64 node = (1ull << shape.depth) + leaf;
  while (node > 0 && atomicMin(least_index + roots[item] + node, least) > least) node /= 2;
}
