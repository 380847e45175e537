// types: f32 f64 bf16 f16
// Weights in the features' type as [offsets, in, out], with both channel counts padded by zeros.

KERNEL(pack)(const void *weights, u64 wide, u64 transposed, u64 mirrored, u64 offsets, u64 channels, u64 columns,
             u64 padded_channels, u64 padded_columns, T *out) {
  u64 at = thread_index(), column = at % padded_columns, channel = at / padded_columns % padded_channels;
  u64 offset = at / padded_columns / padded_channels;
  if (offset >= offsets) return;
  u64 from = (mirrored ? offsets - 1 - offset : offset) * channels * columns +
             (transposed ? column * channels + channel : channel * columns + column);
  bool present = channel < channels && column < columns;
  out[at] = !present ? T(0.f) : wide ? (T)((const Wide *)weights)[from] : ((const T *)weights)[from];
}
