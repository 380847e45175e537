// types: f32 f64
// Searches in the trees of point_tree.cu and in hash tables. A thread takes a query, in an order that keeps near
// queries together.
#include "points.cuh"

#define SEARCH_PARAMETERS                                                                                               \
  const T *positions, const u32 *items, const u32 *roots, const u32 *order, const T *boxes, const u32 *least_index,     \
      const T *queries, u64 query_count, const u32 *query_items, u64 item_count, const u32 *query_order, u64 metric,    \
      u64 ignore_query_point
#define START_SEARCH(query, search)                                                                                     \
  if (thread_index() >= query_count) return;                                                                            \
  u64 query = query_order[thread_index()], item_ = row_of(query_items, item_count, query);                              \
  Search search{positions, order, boxes + (u64)roots[item_] * 6, least_index + roots[item_], TreeShape(items, item_),   \
                {queries[query * 3], queries[query * 3 + 1], queries[query * 3 + 2]}, metric}

struct Rank {
  T distance;
  u32 index;

  __device__ bool operator<(Rank other) const {
    return distance < other.distance || (distance == other.distance && index < other.index);
  }
};

struct Search {
  const T *positions;
  const u32 *order;
  const T *boxes;
  const u32 *least_index;
  TreeShape shape;
  T query[3];
  u64 metric;

  // No point below the node ranks better.
  __device__ Rank best_case(u64 node) const {
    auto gap = [&](int axis) { return max(max(boxes[node * 6 + axis] - query[axis], query[axis] - boxes[node * 6 + 3 + axis]), (T)0); };
    return {measure(metric, gap(0), gap(1), gap(2)), least_index[node]};
  }

  __device__ bool is_query(u64 point) const { return same_position(positions + point * 3, query); }
  __device__ bool is_only_query(u64 node) const {
    return same_position(boxes + node * 6, query) && same_position(boxes + node * 6 + 3, query);
  }

  // Shows `visit` the points below all nodes for which `enter` is true, the nearer half of each first.
  template <class Enter, class Visit> __device__ void walk(Enter enter, Visit visit) const {
    u32 stack[32], len = 0;
    if (shape.points > 0) stack[len++] = 1;
    while (len > 0) {
      u32 node = stack[--len];
      if (!enter(node)) continue;
      if (node >> shape.depth == 0) {
        bool right_first = best_case(2 * node + 1) < best_case(2 * node);
        stack[len++] = 2 * node + !right_first;
        stack[len++] = 2 * node + right_first;
        continue;
      }
      u64 part = node - (1u << shape.depth);
      for (u64 place = shape.start(shape.depth, part), end = shape.start(shape.depth, part + 1); place < end; place++)
        visit(Rank{distance_between(metric, positions + (u64)order[place] * 3, query), order[place]});
    }
  }
};

// A heap in global memory with its worst rank on top. Without distances, it goes by the index alone.
struct Heap {
  u32 *index;
  T *distances;
  u64 len = 0;

  __device__ Rank get(u64 at) const { return {distances ? distances[at] : 0, index[at]}; }
  __device__ void set(u64 at, Rank rank) {
    index[at] = rank.index;
    if (distances) distances[at] = rank.distance;
  }

  __device__ void push(Rank rank) {
    u64 at = len++;
    for (; at > 0 && get((at - 1) / 2) < rank; at = (at - 1) / 2) set(at, get((at - 1) / 2));
    set(at, rank);
  }

  __device__ void replace_top(Rank rank) {
    u64 at = 0;
    for (u64 child = 1; child < len; at = child, child = 2 * at + 1) {
      if (child + 1 < len && get(child) < get(child + 1)) child++;
      if (!(rank < get(child))) break;
      set(at, get(child));
    }
    set(at, rank);
  }

  // Leaves the ranks ascending, and the heap spent.
  __device__ void sort() {
    while (len > 1) {
      Rank last = get(--len);
      set(len, get(0));
      replace_top(last);
    }
  }
};

#define ROW_PARAMETERS u32 *counts, u64 *total, const u32 *splits, u32 *index

// A row of a radius search. Without `splits`, it is only counted and added to `total`.
struct BallRow {
  u64 query;
  u32 *counts;
  u64 *total;
  Heap points;

  __device__ BallRow(u64 query, ROW_PARAMETERS)
      : query(query), counts(counts), total(total), points{splits ? index + splits[query] : nullptr, nullptr} {}

  __device__ void add(u32 point) {
    if (counts) points.len++;
    else points.push({0, point});
  }

  __device__ void finish() {
    if (!counts) return points.sort();
    counts[query] = points.len;
    atomicAdd(total, points.len);
  }
};

KERNEL(search_ball)(SEARCH_PARAMETERS, const T *radii, u64 radius_count, u64 inclusive, ROW_PARAMETERS) {
  START_SEARCH(query, search);
  T limit = threshold(metric, radii[min(query, radius_count - 1)]);
  auto inside = [&](Rank rank) { return inclusive ? rank.distance <= limit : rank.distance < limit; };
  BallRow row(query, counts, total, splits, index);
  search.walk([&](u32 node) { return inside(search.best_case(node)) && !(ignore_query_point && search.is_only_query(node)); },
              [&](Rank rank) {
                if (inside(rank) && !(ignore_query_point && search.is_query(rank.index))) row.add(rank.index);
              });
  row.finish();
}

// One batch item's part of a `HashGrid` of types/points/hash.rs.
struct HashGrid {
  T per_unit;
  u32 factors[3], first_bucket, buckets;

  __device__ HashGrid(f64 per_unit, const Numbers<i64> &factors, const u32 *splits, u64 item)
      : per_unit(per_unit), factors{(u32)factors.at[0], (u32)factors.at[1], (u32)factors.at[2]}, first_bucket(splits[item]),
        buckets(splits[item + 1] - splits[item]) {}

  __device__ i64 cell(T value) const { return min(max((f64)floor(times(value, per_unit)), -2147483648.0), 2147483647.0); }

  __device__ u64 bucket(i64 x, i64 y, i64 z) const {
    i32 hash = (u32)x * factors[0] ^ (u32)y * factors[1] ^ (u32)z * factors[2];
    return first_bucket + (u64)(i64)hash % buckets;
  }
};

KERNEL(hash_buckets)(const T *positions, u64 points, const u32 *items, u64 item_count, f64 per_unit, Numbers<i64> factors,
                     const u32 *item_buckets, u32 *out) {
  u64 point = thread_index();
  if (point >= points) return;
  HashGrid grid(per_unit, factors, item_buckets, row_of(items, item_count, point));
  const T *at = positions + point * 3;
  out[point] = grid.bucket(grid.cell(at[0]), grid.cell(at[1]), grid.cell(at[2]));
}

KERNEL(search_table)(const T *positions, const u32 *bucket_points, const u32 *order, f64 per_unit, Numbers<i64> factors,
                     const u32 *item_buckets, const T *queries, u64 query_count, const u32 *query_items, u64 item_count,
                     const u32 *query_order, u64 metric, u64 ignore_query_point, f64 radius, f64 reach, ROW_PARAMETERS) {
  if (thread_index() >= query_count) return;
  u64 query = query_order[thread_index()];
  HashGrid grid(per_unit, factors, item_buckets, row_of(query_items, item_count, query));
  T centre[3], limit = threshold(metric, (T)radius);
  i64 low[3], high[3];
  f64 cells = 1;
  for (int axis = 0; axis < 3; axis++) {
    centre[axis] = queries[query * 3 + axis];
    low[axis] = grid.cell(centre[axis] - (T)reach), high[axis] = grid.cell(centre[axis] + (T)reach);
    cells *= high[axis] - low[axis] + 1;
  }

  BallRow row(query, counts, total, splits, index);
  auto probe = [&](u64 first_bucket, u64 buckets, auto is_due) {
    for (u64 place = bucket_points[first_bucket], end = bucket_points[first_bucket + buckets]; place < end; place++) {
      const T *at = positions + (u64)order[place] * 3;
      if (distance_between(metric, at, centre) <= limit && !(ignore_query_point && same_position(at, centre)) && is_due(at))
        row.add(order[place]);
    }
  };
  if (cells >= grid.buckets) {
    probe(grid.first_bucket, grid.buckets, [](const T *) { return true; });
  } else {
    // Cells can share a bucket, so a point counts only when its own cell is probed.
    for (i64 x = low[0]; x <= high[0]; x++)
      for (i64 y = low[1]; y <= high[1]; y++)
        for (i64 z = low[2]; z <= high[2]; z++)
          probe(grid.bucket(x, y, z), 1,
                [&](const T *at) { return grid.cell(at[0]) == x && grid.cell(at[1]) == y && grid.cell(at[2]) == z; });
  }
  row.finish();
}

// Each query has `k` places in `index` and in `distances`. Its row ends up in the first `counts[query]`.
KERNEL(search_nearest)(SEARCH_PARAMETERS, u64 k, u32 *index, T *distances, u32 *counts) {
  START_SEARCH(query, search);
  Heap best{index + query * k, distances + query * k};
  Rank worst{INFINITY, MISSING};
  search.walk([&](u32 node) { return search.best_case(node) < worst; },
              [&](Rank rank) {
                if (!(rank < worst)) return;
                if (best.len < k) best.push(rank);
                else best.replace_top(rank);
                if (best.len == k) worst = best.get(0);
              });
  u64 found = best.len, kept = 0;
  best.sort();
  for (u64 at = 0; at < found; at++)
    if (!(ignore_query_point && search.is_query(best.index[at]))) best.index[kept++] = best.index[at];
  counts[query] = kept;
}

KERNEL(edge_distances)(const T *positions, u64 points, const T *queries, u64 query_count, const u32 *splits, const u32 *index,
                       u64 entries, u64 metric, const T *radii, u64 radius_count, T *out) {
  u64 entry = thread_index();
  if (entry >= entries) return;
  u64 query = row_of(splits, query_count, entry), point = index[entry];
  bool real = query < query_count && point < points;
  T distance = real ? distance_between(metric, positions + point * 3, queries + query * 3) : 0;
  out[entry] = real && radii ? distance / threshold(metric, radii[min(query, radius_count - 1)]) : distance;
}
