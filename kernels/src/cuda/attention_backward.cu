// types: f32 f64 bf16 f16
// The gradients of attention, in a module that inference does not load.
#include "attention.cuh"

BOUNDED_KERNEL(backward_16, ATTENTION_THREADS, 2)(BACKWARD_PARAMETERS) { BACKWARD(16); }
BOUNDED_KERNEL(backward_32, ATTENTION_THREADS, 2)(BACKWARD_PARAMETERS) { BACKWARD(32); }
BOUNDED_KERNEL(backward_64, ATTENTION_THREADS, 2)(BACKWARD_PARAMETERS) { BACKWARD(64); }
