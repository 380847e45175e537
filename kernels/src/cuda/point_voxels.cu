// types: f32 f64
// Points in the cells of a grid.
#include "points.cuh"

// The fields of `Axis` in types/points/voxels.rs come as one array each.
KERNEL(point_cells)(const T *positions, u64 rows, u64 axes, const u32 *items, u64 item_count, Numbers<f64> origin,
                    Numbers<f64> per_unit, Numbers<f64> low, Numbers<f64> high, Numbers<f64> cells, i64 skipped,
                    i64 out_of_range, i32 *out) {
  u64 row = thread_index();
  if (row >= rows) return;
  bool kept = true, fits = true;
  out += row * (1 + axes);
#pragma unroll
  for (int axis = 0; axis < 8; axis++) {
    if (axis >= axes) break;
    T value = positions[row * axes + axis];
    f64 cell = floor(times(value - (T)origin.at[axis], (T)per_unit.at[axis]));
    kept &= value >= low.at[axis] && value <= high.at[axis] && (cell < cells.at[axis] || isinf(cells.at[axis]));
    fits &= cell >= -2147483648.0 && cell <= 2147483647.0;
    out[1 + axis] = fits ? (i32)cell : 0;
  }
  out[0] = !kept ? skipped : !fits ? out_of_range : (i64)row_of(items, item_count, row);
}

KERNEL(cell_centres)(const T *positions, const i32 *cells, u64 rows, f64 size, T *centres, T *closeness) {
  u64 row = thread_index();
  if (row >= rows) return;
  T centre[3];
  for (int axis = 0; axis < 3; axis++)
    centres[row * 3 + axis] = centre[axis] = times((T)cells[row * 4 + 1 + axis], (T)size) + times((T)size, (T)0.5);
  closeness[row] = -distance_between(L2, positions + row * 3, centre);
}

KERNEL(grid_corners)(const T *coordinates, u64 items, u64 samples, u64 resolution, i32 *places, u32 *rows, T *weights) {
  u64 at = thread_index();
  if (at >= items * samples * 8) return;
  u64 item = at / 8 / samples, sample = at / 8 % samples, place = 0;
  T weight = 1;
  for (int axis = 0; axis < 3; axis++) {
    T value = coordinates[(item * 3 + axis) * samples + sample], fraction = value - floor(value);
    bool upper = at & (4 >> axis);
    place = place * resolution + (u64)value + (upper && fraction > 0);
    weight *= upper ? fraction : 1 - fraction;
  }
  places[at] = place;
  rows[at] = item * resolution * resolution * resolution + place;
  weights[at] = weight;
}
