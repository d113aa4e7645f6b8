// The two products of an attention, as one warp computes them: on tensor cores, or in strict float32.
//
// Both ways keep scores and sums as an mma leaves them. Four neighbouring lanes hold a row, and a lane's i-th row is
// [i / 2][j][i % 2 * 2] and the float after it, for each j-th group of eight columns.

// In one instruction. The compiler is apt to split a plain load, and its parts then conflict in the banks.
template <int WIDTH>
INLINE Vector<float, WIDTH> load_shared(const void* place) {
  Vector<float, WIDTH> v;
  const unsigned address = shared_address(place);
  if constexpr (WIDTH == 4) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3])
                 : "r"(address)
                 : "memory");
  } else if constexpr (WIDTH == 2) {
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(v[0]), "=f"(v[1]) : "r"(address) : "memory");
  } else {
    v[0] = *static_cast<const float*>(place);
  }
  return v;
}

template <class T_>
struct TensorProducts {
  using T = T_;
  static constexpr int SLICE = MMA_BYTES / sizeof(T);
  // An mma gives a lane two neighbouring columns, but in TF32 takes two that are four apart. So the keys go in
  // interleaved, and the scores come out as the second product needs them.
  static constexpr bool INTERLEAVED = sizeof(T) == 4;

  // The scores of the queries from `row` on and the keys from `key` on.
  template <int DEPTH, int DOWN, int GROUPS, class Queries, class Keys>
  INLINE static void score(float (&scores)[DOWN][GROUPS][4], const Queries& queries, int row, const Keys& keys,
                           int key) {
    // The swizzle's period. Further copies would each hold their addresses in registers.
#pragma unroll 4
    for (int slice = 0; slice < DEPTH / SLICE; ++slice) {
      Fragment lefts[DOWN];
#pragma unroll
      for (int i = 0; i < DOWN; ++i) lefts[i] = queries.template fragment<Side::left>(row + i * 16, slice);
#pragma unroll
      for (int j = 0; j < GROUPS / 2; ++j) {
        accumulate(scores, j, lefts, keys.template fragment<Side::right, INTERLEAVED>(key + j * 16, slice));
      }
    }
  }

  // Adds the weighted values from `key` on.
  template <int DOWN, int COLUMN_GROUPS, int GROUPS, class Values>
  INLINE static void mix(float (&sums)[DOWN][COLUMN_GROUPS][4], const float (&weights)[DOWN][GROUPS][4],
                         const Values& values, int key) {
#pragma unroll
    for (int slice = 0; slice < GROUPS * 8 / SLICE; ++slice) {
      Fragment lefts[DOWN];
#pragma unroll
      for (int i = 0; i < DOWN * 4; ++i) {
        const int lower = i % 2, later = i / 2 % 2;
        const float* pair = weights[i / 4][INTERLEAVED ? slice : slice * 2 + later] + lower * 2;
        lefts[i / 4].part[i % 4] =
            INTERLEAVED ? rounded_for_tf32(__float_as_uint(pair[later])) : packed<T>(pair[0], pair[1]);
      }
#pragma unroll
      for (int j = 0; j < COLUMN_GROUPS / 2; ++j)
        accumulate(sums, j, lefts, values.template fragment<Side::right>(j * 16, key / SLICE + slice));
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
struct StrictProducts {
  using T = float;
  static constexpr bool INTERLEAVED = true;

  template <int DEPTH, int DOWN, int GROUPS, class Queries, class Keys>
  INLINE static void score(float (&scores)[DOWN][GROUPS][4], const Queries& queries, int row, const Keys& keys,
                           int key) {
    static_assert(Queries::BY_DEPTH && Keys::BY_DEPTH);
    const unsigned lane = threadIdx.x % 32;
#pragma unroll 1
    for (int chunk = 0; chunk < DEPTH / 4; ++chunk) {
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
  template <int DOWN, int COLUMN_GROUPS, int GROUPS, class Values>
  INLINE static void mix(float (&sums)[DOWN][COLUMN_GROUPS][4], const float (&weights)[DOWN][GROUPS][4],
                         const Values& values, int key) {
    static_assert(!Values::BY_DEPTH);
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
