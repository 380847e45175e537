// types: f32 f64 bf16 f16
// The passes of a norm over its rows.

KERNEL(apply)(const T *x, u64 rows, u64 width, T *out, EPILOGUE_PARAMETERS) {
  u64 column = tile_column();
  if (column >= width) return;
  auto channel = EPILOGUE.channel(column);
  FOR_TILE_ROWS(row, rows) out[row * width + column] = EPILOGUE(x[row * width + column], channel, row * width + column);
}

// The gradient before the rectifier, if there was one.
__device__ Wide upstream(const T *gradient, const T *output, f64 slope, u64 at) {
  return leak(!output || (Wide)output[at] > 0, (Wide)gradient[at], (Wide)slope);
}

// Block x takes every `gridDim.x`th group of rows.
KERNEL(gradient_sums)(const T *gradient, const T *output, f64 slope, const T *x, u64 rows, u64 width, const Wide *means,
                      f64 *partials) {
  u64 column = tile_column();
  f64 plain = 0, products = 0;
  if (column < width) {
    f64 mean = means ? means[column] : 0;
#pragma unroll 4
    for (u64 row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += gridDim.x * blockDim.y) {
      f64 value = upstream(gradient, output, slope, row * width + column);
      plain += value;
      products += value * ((Wide)x[row * width + column] - mean);
    }
  }
  plain = sum_over_y(plain);
  products = sum_over_y(products);
  if (threadIdx.y != 0 || column >= width) return;
  partials[2 * blockIdx.x * width + column] = plain;
  partials[(2 * blockIdx.x + 1) * width + column] = products;
}

// Per channel: the sums of the distances from the first row and of their squares, and that row, which block 0 supplies.
KERNEL(moments)(const T *x, u64 rows, u64 width, f64 *partials) {
  u64 column = tile_column();
  f64 first = 0, plain = 0, squares = 0;
  if (column < width && rows > 0) {
    first = (Wide)x[column];
#pragma unroll 4
    for (u64 row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += gridDim.x * blockDim.y) {
      f64 value = (Wide)x[row * width + column] - first;
      plain += value;
      squares += value * value;
    }
  }
  plain = sum_over_y(plain);
  squares = sum_over_y(squares);
  if (threadIdx.y != 0 || column >= width) return;
  partials += 3 * blockIdx.x * width + column;
  partials[0] = plain;
  partials[width] = squares;
  partials[2 * width] = blockIdx.x == 0 ? first : 0;
}

KERNEL(input_gradient)(const T *gradient, const T *output, f64 slope, const T *x, u64 rows, u64 width, const Wide *means,
                       const Wide *variances, const Wide *weights, f64 eps, const f64 *sums, f64 per_row, T *out) {
  u64 column = tile_column();
  if (column >= width) return;
  Wide mean = means[column], variance = variances[column] + (Wide)eps;
  Wide gain = (weights ? weights[column] : 1) / sqrt(variance), level = 0, tilt = 0;
  if (sums) {
    level = sums[column] * per_row;
    tilt = (Wide)(sums[width + column] * per_row) / variance;
  }
  FOR_TILE_ROWS(row, rows) {
    u64 at = row * width + column;
    out[at] = (upstream(gradient, output, slope, at) - (level + ((Wide)x[at] - mean) * tilt)) * gain;
  }
}
