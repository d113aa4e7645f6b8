// Attention for any sizes, with the softmax and the sums in float32.
//
// A block holds some queries in shared memory and streams keys and values past them. Each row keeps the peak of its
// scores so far, the total of their exponentials and the weighted sum of the values, and scales the last two down
// whenever the peak rises. So a score never leaves its register. Warps divide the rows, or the keys if rows are few.
//
// The kernel supplies the three operands, the weights' hooks and the epilogue. They only get indices that are in range.

// The softmax is of `score(row, key, product) * gain`, and `factor(row, key)` multiplies its result. The gain is in
// (0, 1], and costs nothing. Where a row's softmax is NaN, so is its total; with DROPS_NAN its sums stay clear of that,
// so that they can be scaled to 0.
template <bool DROPS_NAN_, class Score, class Factor>
struct Weights {
  static constexpr bool DROPS_NAN = DROPS_NAN_;
  Score score;
  float gain;
  Factor factor;
};
template <bool DROPS_NAN, class Score, class Factor>
INLINE Weights<DROPS_NAN, Score, Factor> weights(Score score, float gain, Factor factor) {
  return {score, gain, factor};
}

// From the key `first_hidden(row)` on, no score is NaN or above `ceiling`. With NEEDS_TAME, that holds only if the
// magnitudes in the queries and keys are below `tame`.
template <bool NEEDS_TAME_, class Hook>
struct Horizon {
  static constexpr bool EXISTS = true, NEEDS_TAME = NEEDS_TAME_;
  Hook first_hidden;
  float ceiling, tame;
};
template <bool NEEDS_TAME, class Hook>
INLINE Horizon<NEEDS_TAME, Hook> horizon(Hook first_hidden, float ceiling, float tame) {
  return {first_hidden, ceiling, tame};
}
struct NoHorizon {
  static constexpr bool EXISTS = false;
};

constexpr float LOG2_E = 1.44269504f;

// The difference comes first: scaled apart, the scores of a row that is masked with the lowest float would overflow.
INLINE float exp_below(float score, float peak, float gain = 1) {
  return exp2f((score - peak) * (gain * LOG2_E));
}

// What turns sums that are relative to one peak into sums relative to a higher one. It is never NaN.
INLINE float share(float peak, float higher, float gain = 1) { return fmaxf(exp_below(peak, higher, gain), 0.0f); }

// Four neighbouring lanes hold a row.
template <class Combine>
INLINE float across_row(float value, Combine combine) {
  value = combine(value, exchange(value, 1));
  return combine(value, exchange(value, 2));
}

// Whether every magnitude in a chunk is below `limit`, and so is not NaN.
template <class T>
INLINE bool is_below(uint4 chunk, float limit) {
  // Magnitudes order as their bits do, so this addend carries into the sign bit of each that reaches the limit.
  constexpr unsigned SIGNS = sizeof(T) == 4 ? 0x80000000 : 0x80008000;
  const unsigned addend = SIGNS - (sizeof(T) == 4 ? __float_as_uint(limit) : packed<T>(limit, limit));
  const auto carried = [&](unsigned word) { return (word & ~SIGNS) + addend; };
  return !((carried(chunk.x) | carried(chunk.y) | carried(chunk.z) | carried(chunk.w)) & SIGNS);
}

// The same for this thread's share of a tile of an operand, which goes no further than its registers.
template <class T, int THREADS, int OUTER, int DEPTH, class Source>
INLINE bool stays_below(float limit, const Source& source, Index first_outer, Index outers, Index first_k,
                        Index depth) {
  using Shape = Tile<T, OUTER, DEPTH, Source::MAJOR>;
  bool below = true;
#pragma unroll(Source::IS_COMPUTED ? 1 : 4)
  for (unsigned number = threadIdx.x; number < Shape::LINES * Shape::CHUNKS; number += THREADS) {
    const int line = number / Shape::CHUNKS, position = number % Shape::CHUNKS * Shape::WIDTH;
    const Index outer = first_outer + (Shape::BY_DEPTH ? line : position);
    const Index k = first_k + (Shape::BY_DEPTH ? position : line);
    below &= is_below<T>(read_chunk<T>(source, outer, outers, k, depth).pieces[0], limit);
  }
  return below;
}

// Tile after tile of keys or of values. The operand is at its best if it is USUAL-major, with a line for each key.
template <class Stage, class Source, int THREADS, Major USUAL>
struct Stream {
  using T = typename Stage::T;
  static constexpr bool IS_DIRECT = Source::IS_LINEAR && Source::MAJOR == USUAL && Stage::template IS_REGULAR<THREADS>;
  static constexpr int APART = THREADS / Stage::CHUNKS;  // lines, between a thread's copies

  Stage first;
  const Source& source;
  Index keys, size;  // of a key or of a value
  // This thread's first chunk of a tile.
  unsigned place, top;
  const T* origin;
  int bytes;

  INLINE Stream(const Stage& first, const Source& source, Index keys, Index size)
      : first(first), source(source), keys(keys), size(size) {
    if constexpr (IS_DIRECT) {
      const unsigned chunk = threadIdx.x % Stage::CHUNKS;
      const bool exists = chunk * Stage::WIDTH < size;
      top = threadIdx.x / Stage::CHUNKS, bytes = exists ? CHUNK_BYTES : 0;
      pin(place = first.address() + first.offset(top, chunk));
      origin = source.hook(0, exists ? chunk : 0).address + Int64(top) * source.pitch;
      pin(origin);
    }
  }

  // Past the last key it fills with zeros. A group is committed even if it is empty, to keep the number in flight.
  INLINE void fetch(Index key, Index to, unsigned stage) const {
    if constexpr (IS_DIRECT) {
      const Index line = key + top;
      const T* address = origin + Int64(key) * source.pitch;
      const auto copy = [&](auto is_ragged) {
        unrolled<Stage::LINES / APART>([&](auto i) {
          constexpr int FURTHER = decltype(i)::VALUE * APART;
          const bool exists = !decltype(is_ragged)::VALUE || line + FURTHER < keys;
          copy_async<CHUNK_BYTES, FURTHER * Stage::LINE_BYTES>(
              place + stage, address + Int64(FURTHER) * source.pitch, exists ? bytes : 0);
        });
      };
      if (key + Stage::LINES <= to) copy(Number<false>{});
      else if (key < to) copy(Number<true>{});
    } else if (key < to) {
      const Stage tile{first.base, stage};
      if constexpr (USUAL == Major::depth) tile.template fill<THREADS>(source, key, keys, 0, size);
      else tile.template fill<THREADS>(source, 0, size, key, keys);
    }
    commit_copies();
  }
};

// DEPTH and COLUMNS are the padded sizes of a key and of a value. The loop over the keys is written out UNROLLED times:
// once, or for each of its steps.
template <class Products, int ROWS, int KEYS, int DEPTH, int COLUMNS, int WARPS_ACROSS, int STAGES, int UNROLLED>
struct Attention {
  using T = typename Products::T;
  static constexpr int THREADS = 128;
  static constexpr int DOWN = ROWS * WARPS_ACROSS / (THREADS / 32) / 16;  // fragments of queries for each warp
  static constexpr int ACROSS = KEYS / WARPS_ACROSS / 16;                 // and of keys

  using Scores = float[DOWN][ACROSS * 2][4];
  struct Running {
    float sums[DOWN][COLUMNS / 8][4];
    float peak[DOWN * 2];   // never below the lowest float, so that a score of -inf weighs 0 even if it comes first
    float total[DOWN * 2];  // of this lane's keys only
  };

  Index rows, keys, depth, columns;
  Index first_row, first_key, end_key;  // this block's

  INLINE static unsigned warp_across() { return threadIdx.x / 32 % WARPS_ACROSS; }
  INLINE static int warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * DOWN * 16; }
  INLINE static int warp_key() { return warp_across() * ACROSS * 16; }
  INLINE static int own_row(int i) { return warp_row() + i * 8 + threadIdx.x % 32 / 4; }
  INLINE static int own_key(int n) {
    const int quarter = threadIdx.x % 4;
    return warp_key() + (Products::INTERLEAVED ? n * 4 + quarter : n / 2 * 8 + quarter * 2 + n % 2);
  }

  // The epilogue is `(row, chunk, sums, peak, total)`, for the WIDTH columns from `chunk * WIDTH` on.
  template <int WIDTH, class Q, class K, class V, class W, class H, class Epilogue>
  INLINE void run(const Q& q, const K& k, const V& v, const W& weights, const H& horizon,
                  const Epilogue& epilogue) const {
    extern __shared__ __align__(Products::ALIGNMENT) char shared[];
    __builtin_assume(threadIdx.x < THREADS);
    const Tile<T, ROWS, DEPTH, Q::MAJOR> queries{shared};
    queries.template fill<THREADS>(q, first_row, rows, 0, depth);  // committed with the first keys
    Running running = {};
#pragma unroll
    for (float& peak : running.peak) peak = __uint_as_float(0xff7fffff);

    Index from = first_key, to = end_key;
    if constexpr (H::EXISTS) to = visible_end(horizon);
#pragma unroll 1
    for (;; from = to, to = end_key) {
      attend(running, queries, k, v, weights, from, to);
      if constexpr (H::EXISTS) {
        if (to < end_key && !__syncthreads_and(adds_nothing(running, queries, k, v, horizon, to))) continue;
      }
      break;
    }
    await_copies<0>();
    __syncthreads();
#pragma unroll
    for (float& peak : running.peak) peak = multiply(peak, weights.gain);
    finish<WIDTH>(running, shared_address(shared), epilogue);
  }

  // The end of the last step in which any of the block's rows may see a key.
  template <class H>
  INLINE Index visible_end(const H& horizon) const {
    Index end = 1;
#pragma unroll
    for (int row = 0; row < ROWS; row += 32) {
      end = larger(end, horizon.first_hidden(smaller(first_row + (row + threadIdx.x % 32) % ROWS, rows - 1)));
    }
#pragma unroll
    for (int distance = 16; distance; distance /= 2) end = larger(end, __shfl_xor_sync(~0u, end, distance));
    return smaller(quotient(end + KEYS - 1, KEYS) * KEYS, end_key);
  }

  // Whether, as far as this thread can tell, the hidden keys all weigh exactly 0 and their values are finite. They do
  // count in a row that is masked throughout by a finite number, and 0 times an infinite value is NaN.
  template <class QueryTile, class K, class V, class H>
  INLINE bool adds_nothing(const Running& running, const QueryTile& queries, const K& k, const V& v, const H& horizon,
                           Index from) const {
    bool nothing = true;
#pragma unroll
    for (const float peak : running.peak) nothing &= exp_below(horizon.ceiling, peak) == 0.0f;
    if constexpr (H::NEEDS_TAME) {
      const uint4* chunks = reinterpret_cast<const uint4*>(queries.base);
#pragma unroll 1
      for (int n = threadIdx.x; n < QueryTile::BYTES / CHUNK_BYTES; n += THREADS)
        nothing &= is_below<T>(chunks[n], horizon.tame);
    }
#pragma unroll 1
    for (Index key = from; key < end_key; key += KEYS) {
      if constexpr (H::NEEDS_TAME)
        nothing &= stays_below<T, THREADS, KEYS, DEPTH>(horizon.tame, k, key, keys, 0, depth);
      nothing &= stays_below<T, THREADS, COLUMNS, KEYS>(infinity(), v, 0, columns, key, keys);
    }
    return nothing;
  }

  // Keys and values arrive in turns, so that each product overlaps the loads for a later one.
  template <class QueryTile, class K, class V, class W>
  INLINE void attend(Running& running, const QueryTile& queries, const K& k, const V& v, const W& weights, Index from,
                     Index to) const {
    using KeyTile = typename Products::template Stage<KEYS, DEPTH, K::MAJOR>;
    using ValueTile = typename Products::template Stage<COLUMNS, KEYS, V::MAJOR>;
    const KeyTile key_tile{queries.base + QueryTile::BYTES};
    const ValueTile value_tile{key_tile.base + KeyTile::BYTES};
    const Stream<KeyTile, K, THREADS, Major::depth> key_stream(key_tile, k, keys, depth);
    const Stream<ValueTile, V, THREADS, Major::outer> value_stream(value_tile, v, keys, columns);
    const auto stage = [](Index key) { return unsigned(key) / KEYS % STAGES * (KeyTile::BYTES + ValueTile::BYTES); };

#pragma unroll(K::IS_COMPUTED || V::IS_COMPUTED ? 1 : STAGES)
    for (int ahead = 0; ahead < STAGES; ++ahead) {
      const Index key = from + ahead * KEYS;
      key_stream.fetch(key, to, stage(key));
      if (ahead < STAGES - 1) value_stream.fetch(key, to, stage(key));
    }
    using Warp = typename Products::template Warp<DOWN, QueryTile, KeyTile, ValueTile>;
    const auto await_oldest = [] {
      await_copies<2 * STAGES - 2>();
      Products::publish();
      __syncthreads();
    };
    if constexpr (Warp::HOLDS_QUERIES) await_oldest();
    const Warp warp{queries, key_tile, value_tile, warp_row(), warp_key()};
#pragma unroll(UNROLLED)
    for (Index key = from; key < to; key += KEYS) {
      const bool is_fresh = UNROLLED > 1 && key == first_key;
      // These keys have arrived, and no warp still reads the last values.
      if (!(is_fresh && Warp::HOLDS_QUERIES)) await_oldest();
      const Index last = key + (STAGES - 1) * KEYS;
      value_stream.fetch(last, to, stage(last));
      Scores scores = {};
      warp.score(scores, stage(key));
      await_oldest();  // these values have arrived, and no warp still reads these keys
      key_stream.fetch(last + KEYS, to, stage(key));
      if (key + KEYS <= keys) weigh<false>(scores, running, weights, key, is_fresh);
      else if (WARPS_ACROSS == 1 || key + warp_key() < keys) weigh<true>(scores, running, weights, key, is_fresh);
      else continue;
      warp.mix(running.sums, scores, stage(key));
    }
  }

  // Turns products into weights. Only the RAGGED last step has keys past the end, which weigh 0. Fresh sums are
  // known to be 0, and need no scaling.
  template <bool RAGGED, class W>
  INLINE void weigh(Scores& scores, Running& running, const W& weights, Index first, bool is_fresh) const {
    const auto exists = [&](int n) { return !RAGGED || first + own_key(n) < keys; };
    const auto key = [&](int n) { return exists(n) ? first + own_key(n) : first; };
    const auto row = [&](int i) { return smaller(first_row + own_row(i), rows - 1); };
    const auto at = [&](int i, int n) -> float& { return scores[i / 2][n / 2][i % 2 * 2 + n % 2]; };
    const float rate = weights.gain * LOG2_E;
    // All the scores come before any shuffle, so that rows share their loads of a mask.
#pragma unroll
    for (int number = 0; number < DOWN * 2 * ACROSS * 4; ++number) {
      const int i = number % (DOWN * 2), n = number / (DOWN * 2);
      at(i, n) = weights.score(row(i), key(n), at(i, n));
      if (!exists(n)) at(i, n) = -infinity();
    }
    float offsets[DOWN * 2];
    bool are_small = true;
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
      float peak = running.peak[i];
#pragma unroll
      for (int n = 0; n < ACROSS * 4; ++n) peak = fmaxf(peak, at(i, n));  // a NaN reaches the total by its exponential
      peak = across_row(peak, [](float a, float b) { return fmaxf(a, b); });
      const float kept = is_fresh ? 1 : share(running.peak[i], peak, weights.gain);
      running.peak[i] = peak;
      running.total[i] *= kept;
#pragma unroll
      for (int n = 0; n < COLUMNS / 4; ++n) running.sums[i / 2][n / 2][i % 2 * 2 + n % 2] *= kept;
      offsets[i] = multiply(peak, -rate);
      are_small &= fabsf(offsets[i]) < 64;
    }
    // One fma makes each power, with about the error that rounding the score has. For a large peak that is too much.
    if (__builtin_expect(!are_small, false)) {
#pragma unroll
      for (int i = 0; i < DOWN * 2; ++i) {
#pragma unroll
        for (int n = 0; n < ACROSS * 4; ++n) at(i, n) -= running.peak[i];
        offsets[i] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
#pragma unroll
      for (int n = 0; n < ACROSS * 4; ++n) {
        float weight = exp2f(fmaf(at(i, n), rate, offsets[i]));
        running.total[i] += weight;
        if constexpr (W::DROPS_NAN) weight = fmaxf(weight, 0.0f);
        const float factor = weights.factor(row(i), key(n));
        at(i, n) = weight * (exists(n) ? factor : 1.0f);
      }
    }
  }

  // The sums pass through shared memory, so that the epilogue sees whole rows, merged over the warps that shared them.
  template <int WIDTH, class Epilogue>
  INLINE void finish(const Running& running, unsigned staged, const Epilogue& epilogue) const {
    constexpr int PITCH = COLUMNS + 8;  // four rows of eight sums are written together; the gap holds peak and total
    // Eight lanes read half of a chunk of eight each, so the halves of every other four chunks trade places.
    const auto twist = [](unsigned chunk) { return WIDTH == 8 ? chunk & 4 : 0; };
    const unsigned own_line = staged + (warp_across() * ROWS + own_row(0)) * PITCH * 4;
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
      const unsigned line = own_line + i * 8 * PITCH * 4;
      unrolled<COLUMNS / 8>([&](auto j) {
        constexpr int J = decltype(j)::VALUE;
        store_pair<J * 8>(line + (threadIdx.x % 4 * 2 ^ twist(J)) * 4, running.sums[i / 2][J] + i % 2 * 2);
      });
      const float summary[] = {running.peak[i], across_row(running.total[i], [](float a, float b) { return a + b; })};
      if (threadIdx.x % 4 == 0) store_pair<COLUMNS>(line, summary);
    }
    __syncthreads();

    constexpr int LANES = (WIDTH > 1 && COLUMNS % 64 == 0 ? 64 : 32) / WIDTH;  // that read together, in one row
    constexpr int PIECE = WIDTH < 4 ? WIDTH : 4;
    const auto read = [&](unsigned line, unsigned chunk) {
      Vector<float, WIDTH> sums;
#pragma unroll
      for (int first = 0; first < WIDTH; first += PIECE) {
        const Vector<float, PIECE> piece = load_shared<PIECE>(line + (chunk * WIDTH + (first ^ twist(chunk))) * 4);
#pragma unroll
        for (int lane = 0; lane < PIECE; ++lane) sums[first + lane] = piece[lane];
      }
      return sums;
    };
#pragma unroll 1
    for (int chunk = threadIdx.x % LANES; chunk * WIDTH < columns; chunk += LANES) {
#pragma unroll 1
      for (int row = threadIdx.x / LANES; row < ROWS && first_row + row < rows; row += THREADS / LANES) {
        const auto line = [&](int warp) { return staged + (warp * ROWS + row) * PITCH * 4; };
        Vector<float, 2> summaries[WARPS_ACROSS];
#pragma unroll
        for (int warp = 0; warp < WARPS_ACROSS; ++warp) summaries[warp] = load_shared<2>(line(warp) + COLUMNS * 4);
        float peak = summaries[0][0], total;
#pragma unroll
        for (int warp = 1; warp < WARPS_ACROSS; ++warp) peak = fmaxf(peak, summaries[warp][0]);
        Vector<float, WIDTH> sums;
#pragma unroll
        for (int warp = 0; warp < WARPS_ACROSS; ++warp) {
          const Vector<float, WIDTH> more = read(line(warp), chunk);
          const float kept = WARPS_ACROSS == 1 ? 1 : share(summaries[warp][0], peak);
          const auto add = [&](float& sum, float part) { sum = warp ? sum + part * kept : part * kept; };
          add(total, summaries[warp][1]);
#pragma unroll
          for (int lane = 0; lane < WIDTH; ++lane) add(sums[lane], more[lane]);
        }
        epilogue(first_row + row, chunk, sums, peak, total);
        if (THREADS / LANES >= ROWS) break;  // which the compiler cannot tell
      }
      if (LANES * WIDTH >= COLUMNS) break;
    }
  }
};
