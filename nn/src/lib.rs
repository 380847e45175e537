//! Layers, models, losses and optimizers of candle-minkowski.
