// types: f32 f64
// The convolution and its weight gradient in full precision.
#include "conv.cuh"
#include "exact.cuh"

constexpr int BLOCKS = sizeof(T) == 4 ? 4 : 2;

BOUNDED_KERNEL(conv_exact_128x32, CONV_THREADS, BLOCKS)(CONV_PARAMETERS) { conv<Exact<T>, 4, 32>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_exact_64x64, CONV_THREADS, BLOCKS)(CONV_PARAMETERS) { conv<Exact<T>, 2, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_exact_32x64, CONV_THREADS, BLOCKS)(CONV_PARAMETERS) { conv<Exact<T>, 1, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(weight_gradient_exact, CONV_THREADS, BLOCKS)(GRADIENT_PARAMETERS) { weight_gradient<Exact<T>, sizeof(T) == 8 ? 32 : 64>(GRADIENT_ARGUMENTS); }
