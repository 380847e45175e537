// types: f32 f64 bf16 f16
// The passes of a norm over its rows. A thread keeps `V` adjacent columns, which are 16 bytes if the rows are `chunked`.

#undef FOR_OWN_ROWS
#define FOR_OWN_ROWS(row) \
  _Pragma("unroll 2") for (u64 row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += gridDim.x * blockDim.y)

template <int N> struct Count { static constexpr int value = N; };

// Calls `work(Count<V>, first column)`.
template <class Work> __device__ void with_columns(bool chunked, Work work) {
  constexpr int CHUNK = 16 / sizeof(T);
  u64 own = blockIdx.y * blockDim.x + threadIdx.x;
  if (chunked) work(Count<CHUNK>(), own * CHUNK);
  else work(Count<1>(), own);
}

template <int V> __device__ Values<T, V> load(const T *from) { return *(const Values<T, V> *)from; }

// The gradient before the rectifier, if there was one.
template <int V> __device__ void load_upstream(Wide (&values)[V], const T *gradient, const T *output, Wide slope, u64 at) {
  Values<T, V> own = load<V>(gradient + at), rectified = output ? load<V>(output + at) : own;
  for (int v = 0; v < V; v++) values[v] = leak(!output || (Wide)rectified.at[v] > 0, (Wide)own.at[v], slope);
}

// Adds up two sums per column over the whole grid, in order, and calls `finish(column, first, second)` once for each.
template <int V, class Finish> __device__ void sum_columns(const f64 (&own)[2][V], u64 width, f64 *partials, Finish finish) {
  __shared__ f64 all[2][V * THREADS];
  u32 columns = blockDim.x * V, thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int k = 0; k < 2; k++)
    for (int v = 0; v < V; v++) all[k][threadIdx.y * columns + v * blockDim.x + threadIdx.x] = own[k][v];
  __syncthreads();
  u64 column = ((u64)blockIdx.y * blockDim.x + threadIdx.x) * V + threadIdx.y;
  bool has_column = threadIdx.y < V && column < width;
  f64 first = 0, second = 0;
  if (has_column)
    for (u32 y = 0; y < blockDim.y; y++) first += all[0][y * columns + thread], second += all[1][y * columns + thread];
  if (gridDim.x > 1) {
    auto *parts = (Values<f64, 2> *)partials + column;
    if (has_column) parts[blockIdx.x * width] = {first, second};
    if (!is_last_block(blockIdx.y, gridDim.x) || !has_column) return;
    first = second = 0;
#pragma unroll 16
    for (u32 block = 0; block < gridDim.x; block++) {
      Values<f64, 2> part = parts[block * width];
      first += part.at[0], second += part.at[1];
    }
  }
  if (has_column) finish(column, first, second);
}

KERNEL(apply)(const T *x, u64 rows, u64 width, u64 chunked, T *out, EPILOGUE_PARAMETERS) {
  const auto epilogue = EPILOGUE;
  with_columns(chunked, [&](auto count, u64 column) {
    constexpr int V = decltype(count)::value;
    if (column >= width) return;
    Affine<Wide> channels[V];
    for (int v = 0; v < V; v++) channels[v] = epilogue.channel(column + v);
    FOR_OWN_ROWS(row) {
      u64 at = row * width + column;
      Values<T, V> values = load<V>(x + at), added = residual ? load<V>(residual + at) : values;
      for (int v = 0; v < V; v++) values.at[v] = epilogue.with_residual(values.at[v], channels[v], added.at[v]);
      *(Values<T, V> *)(out + at) = values;
    }
  });
}

// Per channel: the sums of the gradient and of its products with `x - mean`, and from them those of a norm's parameters.
KERNEL(gradient_sums)(const T *gradient, const T *output, f64 slope, const T *x, u64 rows, u64 width, u64 chunked, const Wide *means,
                      const Wide *variances, f64 eps, f64 *partials, f64 *sums, Wide *of_weight, Wide *of_bias) {
  with_columns(chunked, [&](auto count, u64 column) {
    constexpr int V = decltype(count)::value;
    f64 own[2][V] = {};
    if (column < width) {
      Wide mean[V], upstream[V];
      for (int v = 0; v < V; v++) mean[v] = means ? means[column + v] : 0;
      FOR_OWN_ROWS(row) {
        load_upstream(upstream, gradient, output, slope, row * width + column);
        Values<T, V> values = load<V>(x + row * width + column);
        for (int v = 0; v < V; v++) own[0][v] += upstream[v], own[1][v] += upstream[v] * ((Wide)values.at[v] - (f64)mean[v]);
      }
    }
    sum_columns(own, width, partials, [&](u64 at, f64 plain, f64 products) {
      sums[at] = plain, sums[width + at] = products;
      if (of_weight) of_weight[at] = products / sqrt(variances[at] + eps), of_bias[at] = plain;
    });
  });
}

// The mean and the variance of each channel, in either type, from the distances to the first row. With `steps`, the
// running ones follow them.
KERNEL(statistics)(const T *x, u64 rows, u64 width, u64 chunked, f64 *partials, Wide *means, Wide *variances, f64 *precise_means,
                   f64 *precise_variances, Wide *running_means, Wide *running_variances, i64 *steps, f64 momentum) {
  with_columns(chunked, [&](auto count, u64 column) {
    constexpr int V = decltype(count)::value;
    f64 own[2][V] = {};
    if (column < width && rows > 0) {
      Values<T, V> first = load<V>(x + column);
      FOR_OWN_ROWS(row) {
        Values<T, V> values = load<V>(x + row * width + column);
        for (int v = 0; v < V; v++) {
          f64 distance = (Wide)values.at[v] - (f64)(Wide)first.at[v];
          own[0][v] += distance, own[1][v] += distance * distance;
        }
      }
    }
    sum_columns(own, width, partials, [&](u64 at, f64 plain, f64 squares) {
      f64 shift = plain / max(rows, 1ull), mean = (rows ? (Wide)x[at] : 0) + shift, variance = squares / max(rows, 1ull) - shift * shift;
      variance = variance < 0 ? 0 : variance;
      if (means) means[at] = mean, variances[at] = variance;
      else precise_means[at] = mean, precise_variances[at] = variance;
      if (!steps) return;
      if (rows > 0) running_means[at] = (1 - momentum) * running_means[at] + momentum * (Wide)mean;
      if (rows > 1) running_variances[at] = (1 - momentum) * running_variances[at] + momentum * rows / (rows - 1) * (Wide)variance;
      if (at == 0) ++*steps;
    });
  });
}

KERNEL(input_gradient)(const T *gradient, const T *output, f64 slope, const T *x, u64 rows, u64 width, u64 chunked, const Wide *means,
                       const Wide *variances, const Wide *weights, f64 eps, const f64 *sums, f64 per_row, T *out) {
  with_columns(chunked, [&](auto count, u64 column) {
    constexpr int V = decltype(count)::value;
    if (column >= width) return;
    Wide mean[V], gain[V], level[V] = {}, tilt[V] = {}, upstream[V];
    for (int v = 0; v < V; v++) {
      Wide variance = variances[column + v] + (Wide)eps;
      mean[v] = means[column + v], gain[v] = (weights ? weights[column + v] : 1) / sqrt(variance);
      if (sums) level[v] = sums[column + v] * per_row, tilt[v] = (Wide)(sums[width + column + v] * per_row) / variance;
    }
    FOR_OWN_ROWS(row) {
      u64 at = row * width + column;
      load_upstream(upstream, gradient, output, slope, at);
      Values<T, V> values = load<V>(x + at);
      for (int v = 0; v < V; v++) values.at[v] = (upstream[v] - (level[v] + ((Wide)values.at[v] - mean[v]) * tilt[v])) * gain[v];
      *(Values<T, V> *)(out + at) = values;
    }
  });
}
