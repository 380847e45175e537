// types: f32 f64 bf16 f16
// Weights in the features' type as [offsets, in, out], with both channel counts padded by zeros to whole chunks.

// Block y takes one of the tensors, and block x a square of 32 x 32 of one of its matrices.
KERNEL(pack)(Numbers<const void *, 8> weights, Numbers<u64, 8> is_wide, Numbers<u64, 8> is_transposed, Numbers<u64, 8> offsets,
             Numbers<u64, 8> channels, Numbers<u64, 8> columns, Numbers<T *, 8> outputs) {
  constexpr int CHUNK = 16 / sizeof(T);
  __shared__ Wide square[32][33];
  u64 job = blockIdx.y, height = channels.at[job], width = columns.at[job];
  u64 padded_height = (height + CHUNK - 1) / CHUNK * CHUNK, padded_width = (width + CHUNK - 1) / CHUNK * CHUNK;
  u32 down = (height + 31) / 32, across = (width + 31) / 32;
  if (blockIdx.x >= offsets.at[job] * down * across) return;
  u64 offset = blockIdx.x / across / down, top = blockIdx.x / across % down * 32, left = blockIdx.x % across * 32;
  bool turned = is_transposed.at[job];
  for (u32 line = threadIdx.y; line < 32; line += blockDim.y) {
    u32 y = turned ? threadIdx.x : line, x = turned ? line : threadIdx.x;
    u64 channel = top + y, column = left + x;
    u64 from = offset * height * width + (turned ? column * height + channel : channel * width + column);
    bool present = channel < height && column < width;
    square[y][x] = !present ? 0 : is_wide.at[job] ? ((const Wide *)weights.at[job])[from] : (Wide)((const T *)weights.at[job])[from];
  }
  __syncthreads();
  for (u32 y = threadIdx.y; y < 32; y += blockDim.y)
    if (top + y < padded_height && left + threadIdx.x < padded_width)
      outputs.at[job][(offset * padded_height + top + y) * padded_width + left + threadIdx.x] = square[y][threadIdx.x];
}
