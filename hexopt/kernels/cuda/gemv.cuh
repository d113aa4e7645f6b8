// A batched product with at most ROWS rows, whose time is that of reading the right operand once.
//
// A block owns a strip of columns, and all its threads split the depth, so a small matrix still makes many blocks. The
// right operand goes straight into registers. The left one is computed into shared memory, by a team for each row.

// `test ? a : b`. The compiler would turn a run of those into a branch, and so split the warp around its shuffles.
template <class T>
INLINE T choose(bool test, T a, T b) {
  Vector<T, 1> first{{{a}}}, second{{{b}}};
#define CHOOSE(TYPE, KIND)                                                  \
  asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; selp." TYPE " %0, %0, %1, p; }" \
      : "+" KIND(first.pieces[0])                                           \
      : KIND(second.pieces[0]), "r"(int(test)))
  if constexpr (sizeof(T) == 4) CHOOSE("b32", "r");
  else CHOOSE("b64", "l");
#undef CHOOSE
  return first[0];
}

// A core is how a warp multiplies. It stores a row's chunks as `Factor`s, accumulates a step, and spills the warp's
// sums, ordered by row, load and lane, each to the `place_of` its number. If it KEEPS_NEIGHBOURS, a lane's loads are of
// neighbouring columns, and the order is that of the columns. See gemv_pieces.cuh for two more cores.

// Sums that are each one thread's own.
template <class Gemv>
struct LaneSums {
  using Sum = typename Gemv::Sum;
  static constexpr int SUMS = Gemv::ROWS * Gemv::GROUPS * Gemv::WIDE, ACROSS = Gemv::ACROSS, ALONG = Gemv::ALONG;
  static constexpr bool KEEPS_NEIGHBOURS = false;

  const Gemv& gemv;
  Sum sums[SUMS] = {};

  static INLINE unsigned place_of(unsigned number) { return number; }

  INLINE void spill(Sum* places) {
    fold_lanes<1>();
#pragma unroll
    for (int i = 0; i < SUMS; i += ALONG) {
      if (gemv.along < SUMS) places[(i + gemv.along) * ACROSS + gemv.across] = sums[i / ALONG];
    }
  }

  // Adds the sums of the lanes along the depth. In each round a lane hands half of its sums to its partner, so that
  // in the end `sums[i]` is the total of number `i * ALONG + along`.
  template <int BIT>
  INLINE void fold_lanes() {
    constexpr int DISTANCE = Gemv::BY_DEPTH ? BIT : BIT * ACROSS;
    if constexpr (SUMS > BIT) {
      const bool odd = gemv.along & BIT;
#pragma unroll
      for (int i = 0; i < SUMS / BIT / 2; ++i) {
        const Sum low = sums[2 * i], high = sums[2 * i + 1];
        sums[i] = choose(odd, high, low) + exchange(choose(odd, low, high), DISTANCE);
      }
    } else {
      sums[0] += exchange(sums[0], DISTANCE);
    }
    if constexpr (BIT * 2 < ALONG) fold_lanes<BIT * 2>();
  }
};

template <class Gemv>
struct ElementCore : LaneSums<Gemv> {
  using Factor = typename Gemv::T;
  using Sum = typename Gemv::Sum;
  static constexpr int GROUPS = Gemv::GROUPS, WIDTH = Gemv::WIDTH, WIDE = Gemv::WIDE, DEEP = Gemv::DEEP;

  template <int LANES>
  static INLINE void store(Factor* lefts, int row, int k, const Vector<Factor, LANES>& elements) {
    store_shared(lefts + row * Gemv::STEP + k, elements);
  }

  INLINE void accumulate(const Factor* lefts, Index) {
    const Gemv& gemv = this->gemv;
#pragma unroll
    for (int i = 0; i < Gemv::ROWS; ++i) {
      if (i > 0 && i >= gemv.rows) break;  // a row that is not there was not staged, and costs nothing
#pragma unroll
      for (int turn = 0; turn < Gemv::TURNS; ++turn) {
        const Vector<Factor, DEEP> factors = load<DEEP>(lefts + gemv.own_k + i * Gemv::STEP + turn * Gemv::TURN);
#pragma unroll
        for (int n = 0; n < GROUPS * WIDTH; ++n) {
          const int group = n / WIDTH, j = n % WIDTH;
          const Sum weight = Sum(gemv.weights[turn][group][j]);
          this->sums[(i * GROUPS + group) * WIDE + j % WIDE] += Sum(factors[j % DEEP]) * weight;
        }
      }
    }
  }
};

// Halves that lie along the depth, on the tensor cores, which need no conversion and multiply all the rows at once.
//
// The weights are an mma's right operand just as they were loaded: its columns are 4 of theirs by the two halves of a
// warp's depth. The upper eight rows of its left operand meet the first half, and the lower eight the second.
template <class Gemv>
struct HalfCore {
  using Factor = typename Gemv::T;
  static constexpr int GROUPS = Gemv::GROUPS, TURNS = Gemv::TURNS;
  static constexpr bool KEEPS_NEIGHBOURS = true;
  static_assert(Gemv::ACROSS == 4 && Gemv::DEEP == 8 && Gemv::ROWS <= 8);

  const Gemv& gemv;
  float sums[GROUPS][4] = {};

  static INLINE unsigned place_of(unsigned number) { return number; }
  static INLINE unsigned twisted(unsigned row, unsigned k) { return row * Gemv::STEP + (k ^ row % 2 * 32); }

  template <int LANES>
  static INLINE void store(Factor* lefts, int row, int k, const Vector<Factor, LANES>& elements) {
    store_shared(lefts + twisted(row, k), elements);
  }

  INLINE void accumulate(const Factor* lefts, Index) {
    accumulate([&](int k) { return load<8>(lefts + twisted(Gemv::lane_row(), k)); });
  }

  // `read(k)` is a chunk of this lane's row, from a place in the step on.
  template <class Read>
  INLINE void accumulate(const Read& read) {
    uint4 factors[TURNS][2] = {};
    if (Gemv::lane_row() < gemv.rows) {
#pragma unroll
      for (int n = 0; n < TURNS * 2; ++n) {
        factors[n / 2][n % 2] = read(n / 2 * Gemv::TURN + n % 2 * 32 + (gemv.own_k & ~32)).pieces[0];
      }
    }
#pragma unroll
    for (int n = 0; n < TURNS * GROUPS; ++n) {
      const uint4 first = factors[n / GROUPS][0], second = factors[n / GROUPS][1];
      const uint4 words = gemv.weights[n / GROUPS][n % GROUPS].pieces[0];
      const Fragment weights{{words.x, words.y, words.z, words.w}};
      mma<Factor>(sums[n % GROUPS], {{first.x, second.x, first.y, second.y}}, weights, 0);
      mma<Factor>(sums[n % GROUPS], {{first.z, second.z, first.w, second.w}}, weights, 1);
    }
  }

  INLINE void spill(float* places) const {
    Vector<float, GROUPS> totals;
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) totals[group] = sums[group][0] + sums[group][3];
    if (Gemv::lane_row() < gemv.rows) store_shared(places + threadIdx.x % 32 * GROUPS, totals);
  }
};

// One load of the right operand is WIDTH neighbours along its MAJOR axis. A warp's lanes are a grid, ACROSS wide, of
// such loads. In each step of the depth a thread has GROUPS loads across by TURNS along it in flight.
// A load gives `Weights`: a vector of elements, or a `Piece` of a compressed operand.
template <class T_, class Sum_, int ROWS_, int WARPS, Major MAJOR, int WIDTH_, int ACROSS_, int GROUPS_, int TURNS_,
          class Weights = Vector<T_, WIDTH_>, template <class> class Core = ElementCore>
struct Gemv {
  using T = T_;
  using Sum = Sum_;
  static constexpr int ROWS = ROWS_, WIDTH = WIDTH_, ACROSS = ACROSS_, GROUPS = GROUPS_, TURNS = TURNS_;
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int WIDE = BY_DEPTH ? 1 : WIDTH, DEEP = BY_DEPTH ? WIDTH : 1;  // the shape of one load
  static constexpr int ALONG = 32 / ACROSS;
  static constexpr int THREADS = WARPS * 32, TEAM = THREADS / ROWS;
  static constexpr int COLUMNS = GROUPS * ACROSS * WIDE, TURN = WARPS * ALONG * DEEP, STEP = TURNS * TURN;

  Index rows, columns, depth;
  Index matrix, first_column;  // this block's strip
  Index row;                   // this thread's team's, or the last
  int member;                  // of that team
  int across, along;           // this lane's place in its warp
  int own_k;                   // where its first load lies in a step
  Weights weights[TURNS][GROUPS];

  INLINE Gemv(unsigned block, Index rows, Index columns, Index depth) : rows(rows), columns(columns), depth(depth) {
    __builtin_assume(threadIdx.x < THREADS);
    const unsigned strips = quotient(columns + COLUMNS - 1, COLUMNS), lane = threadIdx.x % 32;
    matrix = block / strips;
    first_column = Index(block % strips) * COLUMNS;
    row = smaller(threadIdx.x / TEAM, rows - 1);
    member = threadIdx.x % TEAM;
    across = BY_DEPTH ? lane / ALONG : lane % ACROSS;
    along = BY_DEPTH ? lane % ALONG : lane / ACROSS;
    own_k = (threadIdx.x / 32 * ALONG + along) * DEEP;
  }

  static INLINE Index lane_row() { return threadIdx.x % 32 / 4; }  // in an operand of the tensor cores

  // The kernel fetches the first step itself, so that it arrives while the teams fold their rows.
  template <class Right>
  INLINE void fetch(const Right& right, Index first_k) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const int position = Core<Gemv>::KEEPS_NEIGHBOURS ? across * GROUPS + group : group * ACROSS + across;
        const Index column = first_column + position * WIDE;
        const Index k = first_k + turn * TURN + own_k;
        // Where the sizes are constants, these let the compiler drop the tests.
        __builtin_assume((residue(columns, COLUMNS) != 0) | (column < columns));
        __builtin_assume((residue(depth, STEP) != 0) | (k < depth));
        if constexpr (Right::IS_COMPRESSED) weights[turn][group] = right.read(column, columns, k, depth);
        else weights[turn][group] = read_chunk<T, WIDTH>(right, column, columns, k, depth);
      }
    }
  }

  // Folds one value from each member of a team, for all of them. Every thread of the block must make the call.
  template <class Value, class Combine>
  INLINE Value fold_row(Value value, Combine combine) const {
    value = fold_team<32, 1>(value, combine);
    if constexpr (TEAM > 32) {
      __shared__ Value of_warp[WARPS];  // each call has its own, since it brings a `Combine` type of its own
      if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
      __syncthreads();
      value = fold_team<TEAM / 32, 1>(of_warp[threadIdx.x / TEAM * (TEAM / 32) + threadIdx.x % (TEAM / 32)], combine);
    }
    return value;
  }

  // `left` is an operand of one line, the team's row. The epilogue is `(row, column, sums)`. The columns may be several
  // strands, interleaved load by load. The epilogue then counts within one strand, and gets a sum from each.
  template <int STRANDS, class Left, class Right, class Epilogue>
  INLINE void run(const Left& left, const Right& right, const Epilogue& epilogue) {
    extern __shared__ __align__(128) char shared[];
    Sum* partial = reinterpret_cast<Sum*>(shared);
    auto* lefts = reinterpret_cast<typename Core<Gemv>::Factor*>(partial + WARPS * ROWS * COLUMNS);
    Core<Gemv> core{*this};
#pragma unroll 1
    for (Index k = 0;;) {
      if (threadIdx.x / TEAM < rows) stage(left, k, lefts);
      __syncthreads();
      core.accumulate(lefts, depth - k);
      if ((k += STEP) >= depth) break;
      fetch(right, k);
      __syncthreads();
    }
    core.spill(partial + threadIdx.x / 32 * ROWS * COLUMNS);
    __syncthreads();
    finish<STRANDS>(partial, epilogue);
  }

  // The same for a HalfCore whose left operand is in memory. Each lane reads its own part of that, from its `lane_row`.
  template <int STRANDS, class Left, class Right, class Epilogue>
  INLINE void run_unstaged(const Left& left, const Right& right, const Epilogue& epilogue) {
    extern __shared__ __align__(128) char shared[];
    Sum* partial = reinterpret_cast<Sum*>(shared);
    Core<Gemv> core{*this};
#pragma unroll 1
    for (Index k = 0;;) {
      core.accumulate([&](int further) {
        __builtin_assume((residue(depth, STEP) != 0) | (k + further < depth));
        return read_chunk<T>(left, 0, 1, k + further, depth);
      });
      if ((k += STEP) >= depth) break;
      fetch(right, k);
    }
    core.spill(partial + threadIdx.x / 32 * ROWS * COLUMNS);
    __syncthreads();
    finish<STRANDS>(partial, epilogue);
  }

  template <class Left, class Factor>
  INLINE void stage(const Left& left, Index first_k, Factor* lefts) const {
    static_assert(TEAM >= 32);
    constexpr int PIECE = Left::BY_ELEMENT ? 1 : CHUNK_BYTES / sizeof(T);
    static_assert(STEP % PIECE == 0);
#pragma unroll 8
    for (int first = 0; first < STEP; first += TEAM * PIECE) {
      const int k = first + member * PIECE, line = threadIdx.x / TEAM;
      if (k < STEP) Core<Gemv>::store(lefts, line, k, read_chunk<T, PIECE>(left, 0, 1, first_k + k, depth));
    }
  }

  template <int STRANDS, class Epilogue>
  INLINE void finish(const Sum* partial, const Epilogue& epilogue) const {
    static_assert(ACROSS % STRANDS == 0);
#pragma unroll
    for (int first = 0; first < ROWS * COLUMNS; first += THREADS * STRANDS) {
      const unsigned slot = first + threadIdx.x * STRANDS, number = slot / ACROSS;
      const Index this_row = number / (GROUPS * WIDE), position = number / WIDE % GROUPS * ACROSS + slot % ACROSS;
      const Index column = quotient(first_column + position * WIDE, STRANDS) + number % WIDE;
      if (this_row >= rows || column >= quotient(columns, STRANDS)) continue;
      const unsigned place = Core<Gemv>::place_of(slot);
      const Vector<Sum, STRANDS> totals = add_layers<WARPS, STRANDS>(partial + place, ROWS * COLUMNS);
      Sum sums[STRANDS][1];
#pragma unroll
      for (int strand = 0; strand < STRANDS; ++strand) sums[strand][0] = totals[strand];
      epilogue(this_row, column, sums);
    }
  }
};
