//! Internal CPU and CUDA kernels of candle-minkowski.
