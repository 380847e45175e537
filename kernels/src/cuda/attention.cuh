// Attention within patches. A block keeps 64 rows of one head and patch in registers, and the rows that they meet pass
// through shared memory. No score is stored, and every sum has one owner.
#pragma once
#include "fragments.cuh"

#define HEADS_PARAMETERS                                                                                           \
  const T *qkv, const u32 *order, const i32 *cells, u64 rows, const u32 *patches, u64 patch_count, u64 tiles,      \
      u64 width, const Wide *table, u64 reach
#define HEADS_ARGUMENTS qkv, order, cells, rows, (const Patch *)patches, (u32)patch_count, (u32)tiles, (u32)width, table, (i32)reach

constexpr int ATTENTION_THREADS = 128, OWN_ROWS = 64;

struct Patch {
  u32 first_key, first, end;
};

// `PADDED` is at least the width of a head.
template <class T, int PADDED> struct Attention {
  using W = WideOf<T>;
  using Head = Strip<T, PADDED>;
  // The more registers a head takes, the fewer are left for scores. The widest sum their gradients in several passes.
  static constexpr int HEAD_BYTES = PADDED * sizeof(W), CHUNK = 16 / sizeof(T);
  static constexpr int OTHERS = HEAD_BYTES > 256 ? 8 : HEAD_BYTES > 128 ? (sizeof(T) == 8 ? 16 : 32) : sizeof(T) == 2 ? 64 : 32;
  static constexpr int SUMMED = HEAD_BYTES > 256 ? PADDED / 4 : PADDED;
  using Sums = Strip<T, SUMMED>;
  using Scores = Strip<T, OTHERS>;

  const T *qkv;
  const u32 *order;
  const i32 *cells;
  u64 rows;
  const Patch *patches;
  u32 patch_count, tiles, width;
  const W *table;
  i32 reach;

  // The rows that the own ones meet. Their padding keeps loads of fragments from bank conflicts.
  struct Others {
    alignas(16) T parts[2][OTHERS][PADDED + CHUNK];
    i32 cells[OTHERS][3];
    W divisors[OTHERS], means[OTHERS];
  };

  // One head of the rows of a matrix.
  template <class E> struct Columns {
    E *start;
    u64 pitch;
  };

  // A lane's two places, and their rows, which are `MISSING` past the end of the patch.
  struct Own {
    u32 places[2], rows[2];
    i32 cells[2][3];
  };

  __device__ static Others &shared() {
    __shared__ Others others;
    return others;
  }

  __device__ u32 heads() const { return gridDim.y; }
  __device__ Patch patch() const { return patches[blockIdx.x / tiles]; }
  __device__ u32 first_place() const { return patch().first + blockIdx.x % tiles * OWN_ROWS; }
  __device__ W unit() const { return 1 / sqrt((W)width); }
  __device__ static W exponential(W x) {
    if constexpr (sizeof(T) == 2) return __expf(x);
    else return exp(x);
  }

  template <class E> __device__ Columns<E> part(E *all, u32 part, u32 parts) const {
    return {all + ((u64)part * heads() + blockIdx.y) * width, (u64)parts * heads() * width};
  }

  __device__ Own own() const {
    Own own{};
    for (int row = 0; row < 2; row++) {
      own.places[row] = first_place() + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * row;
      own.rows[row] = own.places[row] < patch().end ? order[own.places[row]] : MISSING;
      if (table && own.rows[row] != MISSING)
        for (int axis = 0; axis < 3; axis++) own.cells[row][axis] = cells[4ull * own.rows[row] + 1 + axis];
    }
    return own;
  }

  __device__ Head load(Columns<const T> from, const Own &own) const {
    Head head;
    head.for_each([&](W &value, int row, u32 column) {
      if (own.rows[row] != MISSING && column < width) value = from.start[own.rows[row] * from.pitch + column];
    });
    return head;
  }

  template <class Part> __device__ void store(Columns<T> to, const Own &own, Part &part, W factor, u32 from) const {
    part.for_each([&](W value, int row, u32 column) {
      if (own.rows[row] != MISSING && from + column < width) to.start[own.rows[row] * to.pitch + from + column] = value * factor;
    });
  }

  // One part of the other rows, from a column on.
  __device__ static auto columns_of(const Others &others, int part, u32 from) {
    return (const T(*)[PADDED + CHUNK])&others.parts[part][0][from];
  }

  // Fills `others` with the `count` places from `first` on, and zeros.
  __device__ void fetch(Others &others, Columns<const T> left, Columns<const T> right, u32 first, u32 count) const {
    __syncthreads();
    for (u32 at = threadIdx.x; at < 2 * OTHERS * PADDED / CHUNK; at += ATTENTION_THREADS) {
      u32 column = at * CHUNK % PADDED, other = at * CHUNK / PADDED % OTHERS, which = at * CHUNK / PADDED / OTHERS;
      Values<T, CHUNK> chunk;
      const T *from = other < count ? (which ? right.start : left.start) + order[first + other] * (which ? right.pitch : left.pitch) + column : nullptr;
      if (from && column + CHUNK <= width && (u64)from % 16 == 0) chunk = *(const Values<T, CHUNK> *)from;
      else
        for (int k = 0; k < CHUNK; k++) chunk.at[k] = from && column + k < width ? from[k] : T(0.f);
      *(Values<T, CHUNK> *)&others.parts[which][other][column] = chunk;
    }
    if (table && threadIdx.x < count)
      for (int axis = 0; axis < 3; axis++) others.cells[threadIdx.x][axis] = cells[4ull * order[first + threadIdx.x] + 1 + axis];
    __syncthreads();
  }

  // The table's element for a query's cell minus a key's.
  __device__ u32 entry(int axis, i32 distance) const {
    return (axis * (2 * reach + 1) + reach + max(-reach, min(distance, reach))) * heads() + blockIdx.y;
  }

  // The logarithms of the weights, up to their divisor. `sign` is -1 if the own rows are keys.
  __device__ Scores scores(const Head &left, const Own &own, const Others &others, u32 count, i32 sign) const {
    Scores scores;
    scores.template add<true>(left, others.parts[0]);
    W factor = unit();
    scores.for_each([&](W &score, int, u32 other) { score = other < count ? score * factor : -INFINITY; });
    if (table)
      scores.for_each([&](W &score, int row, u32 other) {
        for (int axis = 0; axis < 3 && other < count; axis++) score += table[entry(axis, sign * (own.cells[row][axis] - others.cells[other][axis]))];
      });
    return scores;
  }

  __device__ void forward(T *out, W *divisors) const {
    Others &others = shared();
    if (first_place() >= patch().end) return;
    const Own own = this->own();
    Head queries = load(part(qkv, 0, 3), own), sums;
    W top[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for (u32 first = patch().first_key, end = patch().end, count; first < end; first += count) {
      count = min(end - first, OTHERS);
      fetch(others, part(qkv, 1, 3), part(qkv, 2, 3), first, count);
      Scores weights = scores(queries, own, others, count, 1);
      W raised[2] = {top[0], top[1]}, kept[2];
      weights.for_each([&](W score, int row, u32) { raised[row] = max(raised[row], score); });
      for (int row = 0; row < 2; row++) {
        raised[row] = across_row(raised[row], [](W a, W b) { return max(a, b); });
        kept[row] = exponential(top[row] - raised[row]), top[row] = raised[row], total[row] *= kept[row];
      }
      weights.for_each([&](W &weight, int row, u32) { total[row] += weight = exponential(weight - top[row]); });
      sums.for_each([&](W &sum, int row, u32) { sum *= kept[row]; });
      sums.template add<false>(weights, others.parts[1]);
    }
    for (int row = 0; row < 2; row++) {
      total[row] = row_sum(total[row]);
      if (own.rows[row] != MISSING && threadIdx.x % 4 == 0) divisors[blockIdx.y * rows + own.places[row]] = top[row] + log(total[row]);
    }
    sums.for_each([&](W &sum, int row, u32) { sum /= total[row]; });
    store(part(out, 0, 1), own, sums, 1, 0);
  }

  // Also leaves each query's mean of its weights' gradients, and its share of the table's, which starts at zero.
  __device__ void query_gradient(u32 from, const T *output, const T *gradient, const W *divisors, W *means, W *shares, T *out) const {
    Others &others = shared();
    if (first_place() >= patch().end) return;
    const Own own = this->own();
    Head queries = load(part(qkv, 0, 3), own), upstream = load(part(gradient, 0, 1), own);
    Sums sums;
    W mean[2] = {}, divisor[2] = {};
    Columns<const T> outputs = part(output, 0, 1);
    upstream.for_each([&](W value, int row, u32 column) {
      if (own.rows[row] != MISSING && column < width) mean[row] += value * (W)outputs.start[own.rows[row] * outputs.pitch + column];
    });
    for (int row = 0; row < 2; row++) {
      mean[row] = row_sum(mean[row]);
      if (own.rows[row] == MISSING) continue;
      divisor[row] = divisors[blockIdx.y * rows + own.places[row]];
      if (threadIdx.x % 4 == 0) means[blockIdx.y * rows + own.places[row]] = mean[row];
    }
    for (u32 first = patch().first_key, end = patch().end, count; first < end; first += count) {
      count = min(end - first, OTHERS);
      fetch(others, part(qkv, 1, 3), part(qkv, 2, 3), first, count);
      Scores weights = scores(queries, own, others, count, 1), slopes;
      slopes.template add<true>(upstream, others.parts[1]);
      weights.for_each([&](W &weight, int row, u32) { weight = exponential(weight - divisor[row]); });
      slopes.for_each([&](W &slope, int row, u32) { slope -= mean[row]; });
      slopes.scale(weights);
      sums.template add<false>(slopes, columns_of(others, 0, from));
      // The four lanes of a row take turns.
#pragma unroll 1
      for (u32 turn = 0; table && from == 0 && turn < 4; turn++, __syncwarp())
        slopes.for_each([&](W slope, int row, u32 other) {
          if (threadIdx.x % 4 != turn || own.rows[row] == MISSING || other >= count) return;
          W *share = shares + (u64)own.places[row] * (6 * reach + 3) * heads();
          for (int axis = 0; axis < 3; axis++) share[entry(axis, own.cells[row][axis] - others.cells[other][axis])] += slope;
        });
    }
    store(part(out, 0, 3), own, sums, unit(), from);
  }

  // The own rows are keys: for the queries of their patch, and for those of the next if it borrows them.
  __device__ void key_gradient(u32 from, const T *gradient, const W *divisors, const W *means, T *out) const {
    Others &others = shared();
    if (first_place() >= patch().end) return;
    const Own own = this->own();
    Head keys = load(part(qkv, 1, 3), own), values = load(part(qkv, 2, 3), own);
    Sums of_keys, of_values;
    for (u32 number = blockIdx.x / tiles; number < min(blockIdx.x / tiles + 2, patch_count); number++) {
      const Patch reader = patches[number];
      if (reader.first_key >= min(first_place() + OWN_ROWS, patch().end)) break;
      for (u32 first = reader.first, count; first < reader.end; first += count) {
        count = min(reader.end - first, OTHERS);
        fetch(others, part(qkv, 0, 3), part(gradient, 0, 1), first, count);
        if (u64 at = blockIdx.y * rows + first + threadIdx.x; threadIdx.x < OTHERS) {
          others.divisors[threadIdx.x] = threadIdx.x < count ? divisors[at] : 0;
          others.means[threadIdx.x] = threadIdx.x < count ? means[at] : 0;
        }
        __syncthreads();
        Scores weights = scores(keys, own, others, count, -1), slopes;
        slopes.template add<true>(values, others.parts[1]);
        weights.for_each([&](W &weight, int row, u32 other) {
          weight = own.places[row] >= reader.first_key ? exponential(weight - others.divisors[other]) : 0;
        });
        slopes.for_each([&](W &slope, int, u32 other) { slope -= others.means[other]; });
        slopes.scale(weights);
        of_keys.template add<false>(slopes, columns_of(others, 0, from));
        of_values.template add<false>(weights, columns_of(others, 1, from));
      }
    }
    store(part(out, 1, 3), own, of_keys, unit(), from);
    store(part(out, 2, 3), own, of_values, 1, from);
  }
};

#define FORWARD_PARAMETERS HEADS_PARAMETERS, T *out, Wide *divisors
#define BACKWARD_PARAMETERS                                                                                        \
  HEADS_PARAMETERS, u64 of_keys, const T *output, const T *gradient, const Wide *divisors, Wide *means, Wide *shares, T *out

#define FORWARD(padded) Attention<T, padded>{HEADS_ARGUMENTS}.forward(out, divisors)
#define BACKWARD(padded)                                                                                           \
  Attention<T, padded> attention{HEADS_ARGUMENTS};                                                                 \
  _Pragma("unroll 1") for (u32 from = 0; from < padded; from += attention.SUMMED)                                  \
    if (of_keys) attention.key_gradient(from, gradient, divisors, means, out);                                     \
    else attention.query_gradient(from, output, gradient, divisors, means, shares, out)
