// types: f32
// The tiles of the convolution in full precision whose sums fit the registers in f32 alone.
#include "conv.cuh"
#include "exact.cuh"

BOUNDED_KERNEL(conv_exact_128x64, CONV_THREADS, 3)(CONV_PARAMETERS) { conv<Exact<T>, 4, 64>(CONV_ARGUMENTS); }
BOUNDED_KERNEL(conv_exact_128x96, CONV_THREADS, 2)(CONV_PARAMETERS) { conv<Exact<T>, 4, 96>(CONV_ARGUMENTS); }
