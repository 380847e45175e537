// types: f32 f64 bf16 f16
// Optimizer steps, for many tensors in one launch.

// `ends` has the number of blocks up to the end of each tensor.
#define TENSORS_PARAMETERS \
  Numbers<T *, 48> values, Numbers<const T *, 48> gradients, Numbers<u64, 48> lens, Numbers<u64, 48> ends, Numbers<f64, 48> rates

#undef FOR_OWN_ELEMENTS
#define FOR_OWN_ELEMENTS(tensor, index)                                                             \
  u32 tensor = 0;                                                                                   \
  while (ends.at[tensor] <= blockIdx.x) tensor++;                                                   \
  u64 first_ = (blockIdx.x - (tensor ? ends.at[tensor - 1] : 0)) * BLOCK_ELEMENTS;                  \
  _Pragma("unroll 4") for (u64 index = first_ + threadIdx.x; index < min(first_ + BLOCK_ELEMENTS, lens.at[tensor]); index += THREADS)

constexpr u64 BLOCK_ELEMENTS = 4096;

KERNEL(adamw)(TENSORS_PARAMETERS, Numbers<Wide *, 48> firsts, Numbers<Wide *, 48> seconds, Numbers<f64, 48> keeps,
              Numbers<f64, 48> second_scales, f64 beta1, f64 beta2, f64 eps) {
  FOR_OWN_ELEMENTS(t, i) {
    Wide gradient = gradients.at[t][i];
    Wide first = firsts.at[t][i] = (Wide)beta1 * firsts.at[t][i] + (Wide)(1 - beta1) * gradient;
    Wide second = seconds.at[t][i] = (Wide)beta2 * seconds.at[t][i] + (Wide)(1 - beta2) * gradient * gradient;
    values.at[t][i] = (Wide)keeps.at[t] * (Wide)values.at[t][i] - (Wide)rates.at[t] * first / (sqrt(second * (Wide)second_scales.at[t]) + (Wide)eps);
  }
}

KERNEL(sgd)(TENSORS_PARAMETERS, Numbers<Wide *, 48> velocities, Numbers<f64, 48> weight_decays, f64 momentum) {
  FOR_OWN_ELEMENTS(t, i) {
    Wide value = values.at[t][i], pull = (Wide)gradients.at[t][i] + (Wide)weight_decays.at[t] * value;
    if (velocities.at[t]) pull = velocities.at[t][i] = (Wide)momentum * velocities.at[t][i] + pull;
    values.at[t][i] = value - (Wide)rates.at[t] * pull;
  }
}
