// types: f32 f64 bf16 f16
// Rows to and from a dense [batch, channels, sites] grid.

__device__ u64 element(u64 cell, u64 channel, u64 channels, u64 sites) {
  return (cell / sites * channels + channel) * sites + cell % sites;
}

KERNEL(scatter)(const T *x, const u32 *cells, u64 rows, u64 batch, u64 channels, u64 sites, T *grid) {
  u64 channel = tile_column();
  if (channel >= channels) return;
  FOR_TILE_ROWS(row, rows) {
    if (cells[row] < batch * sites) grid[element(cells[row], channel, channels, sites)] = x[row * channels + channel];
  }
}

KERNEL(gather)(const T *grid, const u32 *cells, u64 rows, u64 batch, u64 channels, u64 sites, T *out) {
  u64 channel = tile_column();
  if (channel >= channels) return;
  FOR_TILE_ROWS(row, rows) {
    out[row * channels + channel] = cells[row] < batch * sites ? grid[element(cells[row], channel, channels, sites)] : T(0.f);
  }
}

KERNEL(occupied)(const T *grid, u64 batch, u64 channels, u64 sites, u8 *out) {
  u64 cell = thread_index();
  if (cell >= batch * sites) return;
  bool any = false;
  for (u64 channel = 0; channel < channels; channel++) any |= (Wide)grid[element(cell, channel, channels, sites)] != 0;
  out[cell] = any;
}
