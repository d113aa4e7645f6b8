// The two cores of gemv.cuh for a compressed operand. Both expand a weight once, whatever the number of rows.
//
// A lane reads several chunks of the left operand in a row, so their order is twisted to spread over the banks.

// On the ordinary units. The factors are floats, since each conversion would count, and a scale multiplies a whole sum.
template <class Gemv>
struct PieceCore : LaneSums<Gemv> {
  using Factor = float;
  static constexpr int ROWS = Gemv::ROWS, GROUPS = Gemv::GROUPS, DEEP = Gemv::DEEP;

  static INLINE unsigned twisted(unsigned k) { return k ^ k / 32 % (DEEP / 4) * 4; }

  template <class T, int LANES>
  static INLINE void store(float* lefts, int row, int k, const Vector<T, LANES>& elements) {
    constexpr int RUN = LANES == 1 ? 1 : 4;
#pragma unroll
    for (int first = 0; first < LANES; first += RUN) {
      Vector<float, RUN> wide;
#pragma unroll
      for (int i = 0; i < RUN; ++i) wide[i] = elements[first + i];
      store_shared(lefts + row * Gemv::STEP + twisted(k + first), wide);
    }
  }

  INLINE void accumulate(const float* lefts, Index remaining) {
    const Gemv& gemv = this->gemv;
#pragma unroll
    for (int turn = 0; turn < Gemv::TURNS; ++turn) {
      if (turn * Gemv::TURN + gemv.own_k >= remaining) break;
      float parts[ROWS * GROUPS] = {};
#pragma unroll
      for (int first = 0; first < DEEP; first += 4) {
        const float* chunk = lefts + turn * Gemv::TURN + (twisted(gemv.own_k) ^ first);
        Vector<float, 4> factors[ROWS];  // a row that is not there repeats the last
#pragma unroll
        for (int i = 0; i < ROWS; ++i) factors[i] = load<4>(chunk + (i ? smaller(i, gemv.rows - 1) : 0) * Gemv::STEP);
#pragma unroll
        for (int n = 0; n < GROUPS * 4; ++n) {
          const float distance = gemv.weights[turn][n % GROUPS].distance(first + n / GROUPS);
#pragma unroll
          for (int i = 0; i < ROWS; ++i) parts[i * GROUPS + n % GROUPS] += factors[i][n / GROUPS] * distance;
        }
      }
#pragma unroll
      for (int n = 0; n < ROWS * GROUPS; ++n) this->sums[n] += parts[n] * gemv.weights[turn][n % GROUPS].scale;
    }
  }
};

// For half types, on the tensor cores. Lanes that are 8 across by 4 along lie as an mma wants them, and the order
// within its depth is free. So two groups of weights are its left operand, as they were loaded, and the rows its right.
template <class Gemv>
struct PairCore {
  using Factor = typename Gemv::T;
  static constexpr int GROUPS = Gemv::GROUPS, DEEP = Gemv::DEEP, CHUNK = CHUNK_BYTES / sizeof(Factor);
  static constexpr bool KEEPS_NEIGHBOURS = false;
  static_assert(Gemv::ACROSS == 8 && Gemv::ROWS <= 8);

  const Gemv& gemv;
  // Column `n` of the mma is row `n / 2 + n % 2 * 4`, so a lane has the sums of rows `along` and `along + 4`.
  float sums[(GROUPS + 1) / 2][4] = {};

  static INLINE unsigned twisted(unsigned row, unsigned k) {
    constexpr int HALF = DEEP / CHUNK / 2;  // of a lane's chunks
    return row * Gemv::STEP + (k ^ (k / (8 * CHUNK) % HALF + row / 4 * HALF) * CHUNK);
  }
  static INLINE unsigned place_of(unsigned number) { return number ^ number / 32 % GROUPS * 8; }

  template <int LANES>
  static INLINE void store(Factor* lefts, int row, int k, const Vector<Factor, LANES>& elements) {
    store_shared(lefts + twisted(row, k), elements);
  }

  INLINE void accumulate(const Factor* lefts, Index remaining) {
    const int row = gemv.across / 2 + gemv.across % 2 * 4;
#pragma unroll
    for (int turn = 0; turn < Gemv::TURNS; ++turn) {
      if (turn * Gemv::TURN + gemv.own_k - gemv.along * DEEP >= remaining) break;  // for the whole warp
#pragma unroll
      for (int first = 0; first < DEEP; first += CHUNK) {
        const Factor* chunk = lefts + turn * Gemv::TURN + (twisted(row, gemv.own_k) ^ first);
        uint4 factors = {};
        if (row < gemv.rows) factors = *reinterpret_cast<const uint4*>(chunk);
#pragma unroll
        for (int n = 0; n < (GROUPS + 1) / 2 * 2; ++n) {
          const Fragment weights = fragment(turn, n / 2 * 2, first + n % 2 * 4);
          mma<Factor>(sums[n / 2], weights, {{factors.x, factors.y, factors.z, factors.w}}, n % 2);
        }
      }
    }
  }

  // Four weights from each of two groups.
  INLINE Fragment fragment(int turn, int group, int first) const {
    Fragment result = {};
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (n % 2 < GROUPS) result.part[n] = gemv.weights[turn][group + n % 2].template pair<Factor>(first + n / 2 * 2);
    }
    return result;
  }

  INLINE void spill(float* places) const {
#pragma unroll
    for (int n = 0; n < GROUPS * 2; ++n) {
      const int row = gemv.along + n % 2 * 4;
      if (row < Gemv::ROWS) places[place_of((row * GROUPS + n / 2) * 8 + gemv.across)] = sums[n / 4][n % 4];
    }
  }
};
