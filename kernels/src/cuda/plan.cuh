// A sorted kernel map, as the convolution kernels read it.
#pragma once

constexpr int GROUP_ROWS = 32;
constexpr int CONV_THREADS = 128;

// Without tables, each row reads itself through the only offset.
struct Plan {
  const u32 *table, *order, *masks;
  u64 rows;
  u32 offsets;

  __device__ u32 words() const { return (offsets + 31) / 32; }
  __device__ u64 groups() const { return (rows + GROUP_ROWS - 1) / GROUP_ROWS; }
  __device__ u32 mask(u64 group, u32 word) const { return group >= groups() ? 0 : masks ? masks[group * words() + word] : 1; }
  __device__ u32 input(u32 offset, u64 slot) const { return slot >= rows ? MISSING : table ? table[offset * rows + slot] : slot; }
  __device__ u32 output(u64 slot) const { return slot >= rows ? MISSING : order ? order[slot] : slot; }
};

#define PLAN_PARAMETERS const u32 *table, const u32 *order, const u32 *masks, u64 rows, u64 offsets
#define PLAN Plan{table, order, masks, rows, (u32)offsets}

// The offsets, ascending, that any row of a tile of `GROUPS` groups has.
template <int GROUPS> struct TileOffsets {
  u32 words_read = 0, left = 0, own_bits = 0;
  // Whether the group `own_group` of the tile has the offset that `next` gave.
  bool own = false;

  __device__ u32 next(const Plan &plan, u64 first_group, int own_group) {
    for (; !left; words_read++) {
      if (words_read == plan.words()) return MISSING;
      for (int group = 0; group < GROUPS; group++) left |= plan.mask(first_group + group, words_read);
      own_bits = plan.mask(first_group + own_group, words_read);
    }
    u32 bit = __ffs(left) - 1;
    left &= left - 1;
    own = own_bits >> bit & 1;
    return (words_read - 1) * 32 + bit;
  }
};

// For a weight gradient: of the groups `split`, `split + splits` and so on, those that have `offset`.
// A warp tests 32 of them at a time, so all its lanes must call `next` together.
struct SplitGroups {
  u32 offset, split, splits, tested = 0, left = 0;

  __device__ u32 next(const Plan &plan) {
    for (; !left; tested += 32) {
      if ((u64)tested * splits + split >= plan.groups()) return MISSING;
      u64 group = (u64)(tested + threadIdx.x % 32) * splits + split;
      left = __ballot_sync(ALL_LANES, plan.mask(group, offset / 32) >> offset % 32 & 1);
    }
    u32 lane = __ffs(left) - 1;
    left &= left - 1;
    return (tested - 32 + lane) * splits + split;
  }
};
