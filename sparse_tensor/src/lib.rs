//! Sparse tensors and differentiable ops of candle-minkowski.
