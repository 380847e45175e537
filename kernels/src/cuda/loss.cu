// types: f32 f64 bf16 f16
// The terms and gradients of losses on a softmax, one row per thread. The outputs start as zeros.

// In the order of `Loss`.
enum Loss { CROSS_ENTROPY, OVERLAP };

struct Softmax {
  const T *logits;
  Wide top, total = 0;

  __device__ Softmax(const T *logits, u64 classes) : logits(logits), top(logits[0]) {
    for (u64 c = 1; c < classes; c++) top = max(top, (Wide)logits[c]);
    for (u64 c = 0; c < classes; c++) total += exp((Wide)logits[c] - top);
  }

  __device__ Wide operator[](u64 c) const { return exp((Wide)logits[c] - top) / total; }
};

KERNEL(terms)(const T *logits, const i64 *labels, i64 ignore, const Wide *weights, u64 rows, u64 classes, u64 loss,
              u64 width, Wide *out) {
  u64 row = thread_index();
  if (row >= rows || labels[row] == ignore) return;
  u64 label = labels[row];
  out += row * width;
  if (label >= classes) {
    out[width - 1] = 1;
    return;
  }
  Softmax p(logits + row * classes, classes);
  if (loss == CROSS_ENTROPY) {
    Wide weight = weights ? weights[label] : 1;
    out[0] = weight * (log(p.total) - ((Wide)p.logits[label] - p.top));
    out[1] = weight;
  } else {
    for (u64 c = 0; c < classes; c++) out[c] = p[c];
    out[classes + label] = p[label];
    out[2 * classes + label] = 1;
  }
}

KERNEL(gradient)(const T *logits, const i64 *labels, i64 ignore, const Wide *weights, u64 rows, u64 classes, u64 loss,
                 const Wide *coefficients, T *out) {
  u64 row = thread_index();
  if (row >= rows || labels[row] == ignore || (u64)labels[row] >= classes) return;
  u64 label = labels[row];
  Softmax p(logits + row * classes, classes);
  out += row * classes;
  if (loss == CROSS_ENTROPY) {
    Wide scale = coefficients[0] * (weights ? weights[label] : 1);
    for (u64 c = 0; c < classes; c++) out[c] = scale * (p[c] - (c == label));
  } else {
    auto slope = [&](u64 c) { return coefficients[c] + (c == label ? coefficients[classes + label] : 0); };
    Wide mean = 0;
    for (u64 c = 0; c < classes; c++) mean += p[c] * slope(c);
    for (u64 c = 0; c < classes; c++) out[c] = p[c] * (slope(c) - mean);
  }
}
