//! Sparse networks on candle.
