// types: f32 f64 bf16 f16
// The terms and gradients of losses on a softmax, one row per thread. The outputs start as zeros.

// In the order of `Loss`.
enum Loss { CROSS_ENTROPY, OVERLAP, LOVASZ };

// As in types/loss.rs.
constexpr u32 UNRANKED = 0x3f800001;

#define ROW_PARAMETERS                                                                                                  \
  const T *logits, const i64 *labels, i64 ignore, const Wide *weights, const u8 *sets, u64 set_count, u64 rows, u64 classes
#define START_ROW(at, on_wrong_label)                                                                                   \
  u64 at = thread_index();                                                                                              \
  if (at >= rows || labels[at] == ignore) return;                                                                       \
  u64 label = labels[at];                                                                                               \
  if (label >= classes + set_count) {                                                                                   \
    on_wrong_label;                                                                                                     \
    return;                                                                                                             \
  }                                                                                                                     \
  Row row(logits + at * classes, classes, label, label < classes ? nullptr : sets + (label - classes) * classes, weights)

struct Row {
  const T *logits;
  u64 classes, label;
  const u8 *set;
  const Wide *weights;
  Wide top, total = 0;

  __device__ Row(const T *logits, u64 classes, u64 label, const u8 *set, const Wide *weights)
      : logits(logits), classes(classes), label(label), set(set), weights(weights), top(logits[0]) {
    for (u64 c = 1; c < classes; c++) top = max(top, (Wide)logits[c]);
    for (u64 c = 0; c < classes; c++) total += exp(shifted(c));
  }

  __device__ Wide shifted(u64 c) const { return (Wide)logits[c] - top; }
  __device__ Wide probability(u64 c) const { return exp(shifted(c)) / total; }
  __device__ Wide surprise(u64 c) const { return log(total) - shifted(c); }
  __device__ Wide weight(u64 c) const { return weights ? weights[c] : 1; }
  // Whether the label leaves it open if the row has this class.
  __device__ bool is_open(u64 c) const { return set && set[c]; }

  // The weight and the negative log-likelihood of the label.
  __device__ void likelihood(Wide &own_weight, Wide &own_surprise) const {
    if (!set) {
      own_weight = weight(label), own_surprise = surprise(label);
      return;
    }
    Wide best = -INFINITY, count = 0, sum = 0, all_weights = 0;
    for (u64 c = 0; c < classes; c++) if (set[c]) best = max(best, shifted(c));
    for (u64 c = 0; c < classes; c++) if (set[c]) count += 1, sum += exp(shifted(c) - best), all_weights += weight(c);
    own_weight = all_weights / count, own_surprise = log(total) - best - log(sum);
  }
};

// `(1 - p)^focus` for `p = exp(-surprise)`, or the derivative of that times `surprise`.
__device__ Wide focal(Wide surprise, Wide focus, bool derivative) {
  if (focus == 0) return 1;
  Wide miss = -expm1(-surprise);
  if (miss <= 0) return 0;
  return exp(focus * log(miss)) * (derivative ? 1 + focus * (1 - miss) * surprise / miss : 1);
}

KERNEL(terms)(ROW_PARAMETERS, u64 loss, f64 smoothing, f64 focus, const Wide *slopes, u64 width, Wide *out) {
  START_ROW(at, out[(at + 1) * width - 1] = 1);
  out += at * width;
  if (loss == CROSS_ENTROPY) {
    Wide surprise, spread = 0;
    row.likelihood(out[1], surprise);
    for (u64 c = 0; smoothing > 0 && c < classes; c++) spread += row.weight(c) * row.surprise(c);
    out[0] = out[1] * (Wide)(1 - smoothing) * focal(surprise, focus, false) * surprise + (Wide)(smoothing / classes) * spread;
    return;
  }
  for (u64 c = 0; c < classes; c++) {
    if (row.is_open(c)) continue;
    Wide p = row.probability(c), target = c == label;
    if (loss == OVERLAP)
      out[c] = p, out[classes + c] = p * target, out[2 * classes + c] = target;
    else
      out[c] = slopes[c * rows + at] * (p - target), out[classes + c] = target;
  }
}

KERNEL(gradient)(ROW_PARAMETERS, u64 loss, f64 smoothing, f64 focus, const Wide *slopes, const Wide *coefficients, T *out) {
  START_ROW(at, );
  out += at * classes;
  if (loss == CROSS_ENTROPY) {
    Wide weight, surprise, all_weights = 0, share = coefficients[0] * (Wide)(smoothing / classes);
    row.likelihood(weight, surprise);
    Wide scale = coefficients[0] * weight * (Wide)(1 - smoothing) * focal(surprise, focus, true);
    for (u64 c = 0; c < classes; c++) all_weights += row.weight(c);
    for (u64 c = 0; c < classes; c++) {
      Wide p = row.probability(c), target = row.is_open(c) ? exp(surprise - row.surprise(c)) : (Wide)(c == label);
      out[c] = scale * (p - target) + share * (all_weights * p - row.weight(c));
    }
    return;
  }
  auto slope = [&](u64 c) -> Wide {
    if (row.is_open(c)) return 0;
    return loss == LOVASZ ? coefficients[c] * slopes[c * rows + at] : coefficients[c] + (c == label ? coefficients[classes + c] : 0);
  };
  Wide mean = 0;
  for (u64 c = 0; c < classes; c++) mean += row.probability(c) * slope(c);
  for (u64 c = 0; c < classes; c++) out[c] = row.probability(c) * (slope(c) - mean);
}

// `keys` is `[classes, rows]`, and starts above `UNRANKED`.
KERNEL(error_keys)(ROW_PARAMETERS, u32 *keys) {
  START_ROW(at, );
  for (u64 c = 0; c < classes; c++) {
    f32 error = fabs(row.probability(c) - (c == label));
    if (!row.is_open(c)) keys[c * rows + at] = UNRANKED - min(__float_as_uint(error) + 1, UNRANKED);
  }
}

KERNEL(class_keys)(const u32 *entries, u64 len, u64 rows, u32 *keys) {
  u64 at = thread_index();
  if (at < len) keys[at] = entries[at] / rows;
}

// `ranked` lists the entries of `keys` by class, then by falling error.
KERNEL(flag_labels)(const u32 *ranked, const u32 *keys, const i64 *labels, u64 len, u64 rows, u32 *flags) {
  u64 at = thread_index();
  if (at < len) flags[at] = keys[ranked[at]] < UNRANKED && (u64)labels[ranked[at] % rows] == at / rows;
}

// What the IoU loses as each row in turn becomes a mistake. `before` is the scan of the flags.
KERNEL(lovasz_slopes)(const u32 *ranked, const u32 *keys, const u32 *before, u64 len, u64 rows, Wide *slopes) {
  u64 at = thread_index();
  if (at >= len) return;
  u64 first = at / rows * rows;
  f64 labelled = before[first + rows] - before[first], missed = before[at + 1] - before[first];
  f64 joined = labelled + (at + 1 - first) - missed;
  bool counts = labelled > 0 && keys[ranked[at]] < UNRANKED;
  slopes[ranked[at]] = !counts ? 0 : before[at + 1] > before[at] ? -1 / joined : (labelled - missed) / (joined * (joined - 1));
}
