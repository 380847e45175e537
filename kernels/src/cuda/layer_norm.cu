// types: f32 f64 bf16 f16
// The norm over the channels of each row, by the formulas of cpu/layer_norm.rs. A warp takes a row.

#undef FOR_OWN_COLUMNS
#define FOR_OWN_COLUMNS(column) for (u64 column = threadIdx.x % 32; column < width; column += 32)

template <class Term> __device__ Wide mean_of(u64 width, Term term) {
  Wide sum = 0;
  FOR_OWN_COLUMNS(column) sum += term(column);
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, lanes);
  return sum / width;
}

struct Row {
  const T *values;
  Wide first, shift = 0, scale = 1;

  __device__ Row(const T *values, u64 width, Wide eps) : values(values), first(values[0]) {
    shift = mean_of(width, *this);
    scale = 1 / sqrt(mean_of(width, [&](u64 column) { return (*this)(column) * (*this)(column); }) + eps);
  }

  __device__ Wide operator()(u64 column) const { return ((Wide)values[column] - first - shift) * scale; }
};

KERNEL(apply)(const T *x, u64 rows, u64 width, const Wide *weight, const Wide *bias, f64 eps, const T *addend, T *out) {
  u64 start = thread_index() / 32 * width;
  if (start >= rows * width) return;
  Row row(x + start, width, eps);
  FOR_OWN_COLUMNS(column) out[start + column] = row(column) * weight[column] + bias[column] + (addend ? (Wide)addend[start + column] : 0);
}

// Also writes the normalised values, from which the weight's gradient is summed.
KERNEL(input_gradient)(const T *x, u64 rows, u64 width, const Wide *weight, f64 eps, const T *gradient, const T *addend, T *out, T *normalized) {
  u64 start = thread_index() / 32 * width;
  if (start >= rows * width) return;
  Row row(x + start, width, eps);
  auto weighted = [&](u64 column) { return (Wide)gradient[start + column] * weight[column]; };
  Wide level = mean_of(width, weighted), tilt = mean_of(width, [&](u64 column) { return weighted(column) * row(column); });
  FOR_OWN_COLUMNS(column) {
    out[start + column] = (weighted(column) - level - row(column) * tilt) * row.scale + (addend ? (Wide)addend[start + column] : 0);
    normalized[start + column] = row(column);
  }
}
