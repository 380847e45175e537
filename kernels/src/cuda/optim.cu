// types: f32 f64 bf16 f16
// Optimizer steps.

KERNEL(adamw)(T *values, const T *gradients, Wide *firsts, Wide *seconds, u64 len, f64 keep, f64 rate, f64 beta1, f64 beta2,
              f64 second_scale, f64 eps) {
  u64 at = thread_index();
  if (at >= len) return;
  Wide gradient = gradients[at];
  Wide first = firsts[at] = (Wide)beta1 * firsts[at] + (Wide)(1 - beta1) * gradient;
  Wide second = seconds[at] = (Wide)beta2 * seconds[at] + (Wide)(1 - beta2) * gradient * gradient;
  values[at] = (Wide)keep * (Wide)values[at] - (Wide)rate * first / (sqrt(second * (Wide)second_scale) + (Wide)eps);
}

KERNEL(sgd)(T *values, const T *gradients, Wide *velocities, u64 len, f64 rate, f64 momentum, f64 weight_decay) {
  u64 at = thread_index();
  if (at >= len) return;
  Wide value = values[at], pull = (Wide)gradients[at] + (Wide)weight_decay * value;
  if (velocities) pull = velocities[at] = (Wide)momentum * velocities[at] + pull;
  values[at] = value - (Wide)rate * pull;
}
