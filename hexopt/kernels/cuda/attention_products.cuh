// The two products of an attention, as one warp computes them: on tensor cores, or in strict float32.
//
// Both ways keep scores and sums as an mma leaves them. Four neighbouring lanes hold a row, and a lane's i-th row is
// [i / 2][j][i % 2 * 2] and the float after it, for each j-th group of eight columns.

// In one instruction. The compiler is apt to split a plain load, and its parts then conflict in the banks.
template <int WIDTH>
INLINE Vector<float, WIDTH> load_shared(unsigned address) {
  Vector<float, WIDTH> v;
  if constexpr (WIDTH == 4) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3])
                 : "r"(address)
                 : "memory");
  } else if constexpr (WIDTH == 2) {
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(v[0]), "=f"(v[1]) : "r"(address) : "memory");
  } else {
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(v[0]) : "r"(address) : "memory");
  }
  return v;
}
template <int WIDTH>
INLINE Vector<float, WIDTH> load_shared(const void* place) {
  return load_shared<WIDTH>(shared_address(place));
}

// Warps that read the keys and values from shared memory themselves.
template <class T_>
struct WarpProducts {
  using T = T_;
  static constexpr int ALIGNMENT = 128;
  template <int OUTER, int DEPTH, Major MAJOR> using Stage = Tile<T, OUTER, DEPTH, MAJOR>;

  // What a thread must do between its copies' arrival and the barrier after which the products read them.
  INLINE static void publish() {}
};

template <class T>
struct TensorProducts : WarpProducts<T> {
  static constexpr int SLICE = MMA_BYTES / sizeof(T);
  // An mma gives a lane two neighbouring columns, but in TF32 takes two that are four apart. So the keys go in
  // interleaved, and the scores come out as the second product needs them.
  static constexpr bool INTERLEAVED = sizeof(T) == 4;

  // One warp's part in them, for its DOWN fragments of queries from `row` on, and its keys from `key` on. The tiles are
  // the first stage's. The queries stay in registers if they take few, and must then have arrived.
  template <int DOWN, class Queries, class Keys, class Values>
  struct Warp {
    static constexpr int SLICES = Queries::BYTES_OF_DEPTH / MMA_BYTES;
    static constexpr bool HOLDS_QUERIES = DOWN * SLICES <= 4;
    Fragments<Side::left, Queries> queries;
    Fragments<Side::right, Keys, INTERLEAVED> keys;
    Fragments<Side::right, Values> values;
    Fragment held[HOLDS_QUERIES ? SLICES : 1][DOWN];

    INLINE Warp(const Queries& all_queries, const Keys& all_keys, const Values& all_values, int row, int key)
        : queries(all_queries, row), keys(all_keys, key), values(all_values, 0, key / SLICE) {
      keys = keys.pinned(), values = values.pinned();
      if constexpr (HOLDS_QUERIES) {
        unrolled<SLICES>([&](auto n) { queries.template read_all<decltype(n)::VALUE>(held[decltype(n)::VALUE]); });
      }
    }

    // A `stage` is so many bytes after the first.
    template <int GROUPS>
    INLINE void score(float (&scores)[DOWN][GROUPS][4], unsigned stage) const {
      const auto these = keys.shifted(stage);
      unrolled<SLICES>([&](auto n) {
        constexpr int N = decltype(n)::VALUE;
        [[maybe_unused]] Fragment lefts[DOWN];
        if constexpr (!HOLDS_QUERIES) queries.template read_all<N>(lefts);
        unrolled<GROUPS / 2>([&](auto j) {
          constexpr int J = decltype(j)::VALUE;
          if constexpr (HOLDS_QUERIES) accumulate(scores, J, held[N], these.template read<J, N>());
          else accumulate(scores, J, lefts, these.template read<J, N>());
        });
      });
    }

    // Adds the weighted values.
    template <int COLUMN_GROUPS, int GROUPS>
    INLINE void mix(float (&sums)[DOWN][COLUMN_GROUPS][4], const float (&weights)[DOWN][GROUPS][4],
                    unsigned stage) const {
      const auto these = values.shifted(stage);
      unrolled<GROUPS * 8 / SLICE>([&](auto n) {
        constexpr int N = decltype(n)::VALUE;
        Fragment lefts[DOWN];
        narrow(lefts, weights, N);
        unrolled<COLUMN_GROUPS / 2>([&](auto j) {
          constexpr int J = decltype(j)::VALUE;
          accumulate(sums, J, lefts, these.template read<J, N>());
        });
      });
    }
  };

  // The weights of one slice of the keys, as left operands.
  template <int DOWN, class Weights>
  INLINE static void narrow(Fragment (&lefts)[DOWN], const Weights& weights, int slice) {
#pragma unroll
    for (int i = 0; i < DOWN * 4; ++i) {
      const int lower = i % 2, later = i / 2 % 2;
      const float* pair = weights[i / 4][INTERLEAVED ? slice : slice * 2 + later] + lower * 2;
      lefts[i / 4].part[i % 4] =
          INTERLEAVED ? rounded_for_tf32(__float_as_uint(pair[later])) : packed<T>(pair[0], pair[1]);
    }
  }

  // Adds to the j-th 16 columns.
  template <int DOWN, class Sums>
  INLINE static void accumulate(Sums& sums, int j, const Fragment (&lefts)[DOWN], const Fragment& right) {
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) mma<T>(sums[i / 2][j * 2 + i % 2], lefts[i / 2], right, i % 2);
  }
};

// The tiles' lines must be whole queries, keys and values.
struct StrictProducts : WarpProducts<float> {
  static constexpr bool INTERLEAVED = true;

  template <int DOWN, class Queries, class Keys, class Values>
  struct Warp {
    static_assert(Queries::BY_DEPTH && Keys::BY_DEPTH && !Values::BY_DEPTH);
    static constexpr bool HOLDS_QUERIES = false;
    Queries queries;
    Keys first_keys;
    Values first_values;
    int row, key;

    template <int GROUPS>
    INLINE void score(float (&scores)[DOWN][GROUPS][4], unsigned stage) const {
      const Keys keys{first_keys.base, stage};
      const unsigned lane = threadIdx.x % 32;
#pragma unroll 1
      for (int chunk = 0; chunk < Keys::CHUNKS; ++chunk) {
        Vector<float, 4> lefts[DOWN * 2];
#pragma unroll
        for (int i = 0; i < DOWN * 2; ++i) lefts[i] = load_shared<4>(queries.at(row + i * 8 + lane / 4, chunk));
#pragma unroll
        for (int n = 0; n < GROUPS * 2; ++n) {
          const Vector<float, 4> right = load_shared<4>(keys.at(key + n * 4 + lane % 4, chunk));
#pragma unroll
          for (int step = 0; step < DOWN * 2 * 4; ++step) {
            const int i = step % (DOWN * 2), k = step / (DOWN * 2);
            scores[i / 2][n / 2][i % 2 * 2 + n % 2] += lefts[i][k] * right[k];
          }
        }
      }
    }

    // The four lanes of a row take turns to hand their weights to all.
    template <int COLUMN_GROUPS, int GROUPS>
    INLINE void mix(float (&sums)[DOWN][COLUMN_GROUPS][4], const float (&weights)[DOWN][GROUPS][4],
                    unsigned stage) const {
      const Values values{first_values.base, stage};
      const unsigned quarter = threadIdx.x % 4;
#pragma unroll 1
      for (int turn = 0; turn < 4; ++turn) {
#pragma unroll
        for (int n = 0; n < GROUPS * 2; ++n) {
          float lefts[DOWN * 2];
#pragma unroll
          for (int i = 0; i < DOWN * 2; ++i)
            lefts[i] = __shfl_sync(~0u, weights[i / 2][n / 2][i % 2 * 2 + n % 2], turn, 4);
#pragma unroll
          for (int j = 0; j < COLUMN_GROUPS; ++j) {
            const Vector<float, 2> right =
                load_shared<2>(values.at(key + n * 4, j * 2, turn, quarter / 2) + quarter % 2 * 8);
#pragma unroll
            for (int i = 0; i < DOWN * 4; ++i) sums[i / 4][j][i % 4] += lefts[i / 2] * right[i % 2];
          }
        }
      }
    }
  };
};
