// types: f32 f64 bf16 f16
// Activations and their gradients, by the formulas of cpu/activation.rs.

// As `code` in activation.rs numbers them.
enum Function { RELU6, ELU, GELU, SILU, SIGMOID, TANH, SOFTPLUS };

__device__ Wide sigmoid(Wide x) { return 1 / (1 + exp(-x)); }
__device__ Wide normal_below(Wide x) { return (1 + erf(x * (Wide)0.70710678118654752)) / 2; }

__device__ Wide value_of(u64 function, Wide factor, Wide x) {
  switch (function) {
  case RELU6: return x < 0 ? 0 : x > 6 ? 6 : x;
  case ELU: return x > 0 ? x : factor * expm1(x);
  case GELU: return x * normal_below(x);
  case SILU: return x * sigmoid(x);
  case SIGMOID: return sigmoid(x);
  case TANH: return tanh(x);
  default: return x > 20 ? x : log1p(exp(x));
  }
}

__device__ Wide gradient_of(u64 function, Wide factor, Wide x, Wide upstream) {
  switch (function) {
  case RELU6: return x <= 0 || x >= 6 ? 0 : upstream;
  case ELU: return x > 0 ? upstream : upstream * factor * exp(x);
  case GELU: return upstream * (normal_below(x) + x * exp(-x * x / 2) * (Wide)0.39894228040143268);
  case SILU: return upstream * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
  case SIGMOID: return upstream * sigmoid(x) * (1 - sigmoid(x));
  case TANH: return upstream * (1 - tanh(x) * tanh(x));
  default: return x > 20 ? upstream : upstream * sigmoid(x);
  }
}

KERNEL(activate)(const T *x, u64 function, f64 factor, const T *gradient, u64 len, T *out) {
  if (u64 at = thread_index(); at < len)
    out[at] = gradient ? gradient_of(function, factor, x[at], gradient[at]) : value_of(function, factor, x[at]);
}
