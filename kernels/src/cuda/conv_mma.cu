// types: f32 bf16 f16
// The convolution and its weight gradient on tensor cores, summing in f32.
#include "conv.cuh"
#include "tensor_cores.cuh"

BOUNDED_KERNEL(conv_128x32, CONV_THREADS, 4)(CONV_PARAMETERS) { conv<TensorCores<T>, 4, 32>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_128x64, CONV_THREADS, 3)(CONV_PARAMETERS) { conv<TensorCores<T>, 4, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_128x96, CONV_THREADS, 2)(CONV_PARAMETERS) { conv<TensorCores<T>, 4, 96>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_64x64, CONV_THREADS, 4)(CONV_PARAMETERS) { conv<TensorCores<T>, 2, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_32x64, CONV_THREADS, 4)(CONV_PARAMETERS) { conv<TensorCores<T>, 1, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(weight_gradient_64x64, CONV_THREADS, 4)(GRADIENT_PARAMETERS) { weight_gradient<TensorCores<T>, 64>(GRADIENT_ARGUMENTS); }
BOUNDED_KERNEL(weight_gradient_64x32, CONV_THREADS, 4)(GRADIENT_PARAMETERS) { weight_gradient<TensorCores<T>, 32>(GRADIENT_ARGUMENTS); }
