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

// One load of the right operand is WIDTH neighbours along its MAJOR axis. A warp's lanes are a grid, ACROSS wide, of
// such loads. In each step of the depth a thread has GROUPS loads across by TURNS along it in flight.
// A load gives `Weights`: a vector of elements, or a `Piece` of a compressed operand.
template <class T, class Sum, int ROWS, int WARPS, Major MAJOR, int WIDTH, int ACROSS, int GROUPS, int TURNS,
          class Weights = Vector<T, WIDTH>>
struct Gemv {
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int WIDE = BY_DEPTH ? 1 : WIDTH, DEEP = BY_DEPTH ? WIDTH : 1;  // the shape of one load
  static constexpr int ALONG = 32 / ACROSS;
  static constexpr int THREADS = WARPS * 32, TEAM = THREADS / ROWS;
  static constexpr int COLUMNS = GROUPS * ACROSS * WIDE, TURN = WARPS * ALONG * DEEP, STEP = TURNS * TURN;
  static constexpr int SUMS = ROWS * GROUPS * WIDE;  // in a thread
  static_assert(TEAM >= 32);

  Index rows, columns, depth;
  Index matrix, first_column;  // this block's strip
  Index row;                   // this thread's team's, or the last
  int member;                  // of that team
  int across, along;           // this lane's place in its warp
  int own_k;                   // where its first load lies in a step
  Weights weights[TURNS][GROUPS];

  INLINE Gemv(unsigned block, Index rows, Index columns, Index depth) : rows(rows), columns(columns), depth(depth) {
    const unsigned strips = quotient(columns + COLUMNS - 1, COLUMNS), lane = threadIdx.x % 32;
    matrix = block / strips;
    first_column = Index(block % strips) * COLUMNS;
    row = smaller(threadIdx.x / TEAM, rows - 1);
    member = threadIdx.x % TEAM;
    across = BY_DEPTH ? lane / ALONG : lane % ACROSS;
    along = BY_DEPTH ? lane % ALONG : lane / ACROSS;
    own_k = (threadIdx.x / 32 * ALONG + along) * DEEP;
  }

  // The kernel fetches the first step itself, so that it arrives while the teams fold their rows.
  template <class Right>
  INLINE void fetch(const Right& right, Index first_k) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const Index column = first_column + (group * ACROSS + across) * WIDE;
        const Index k = first_k + turn * TURN + own_k;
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
    Sum* lefts = partial + WARPS * ROWS * COLUMNS;
    Sum sums[SUMS] = {};
#pragma unroll 1
    for (Index k = 0;;) {
      const int line = threadIdx.x / TEAM;
      if constexpr (Right::IS_COMPRESSED) {
        // Each weight is expanded once for all rows, so those that are not there repeat the last.
        stage(left, k, [&](int at, const auto& chunk) { store_widened(lefts + line * STEP, at, chunk); });
        __syncthreads();
        accumulate_pieces(sums, lefts, depth - k);
      } else {
        T* narrow = reinterpret_cast<T*>(lefts);
        if (line < rows) stage(left, k, [&](int at, const auto& chunk) { store_shared(narrow + line * STEP + at, chunk); });
        __syncthreads();
        accumulate(sums, narrow + own_k);
      }
      if ((k += STEP) >= depth) break;
      fetch(right, k);
      __syncthreads();
    }
    fold_lanes<1>(sums);
#pragma unroll
    for (int i = 0; i < SUMS; i += ALONG) {
      if (along < SUMS) partial[(threadIdx.x / 32 * SUMS + i + along) * ACROSS + across] = sums[i / ALONG];
    }
    __syncthreads();
    finish<STRANDS>(partial, epilogue);
  }

  template <class Left, class Store>
  INLINE void stage(const Left& left, Index first_k, Store store) const {
    constexpr int PIECE = Left::BY_ELEMENT ? 1 : CHUNK_BYTES / sizeof(T);
    static_assert(STEP % PIECE == 0);
#pragma unroll 8
    for (int first = 0; first < STEP; first += TEAM * PIECE) {
      const int k = first + member * PIECE;
      if (k < STEP) store(k, read_chunk<T, PIECE>(left, 0, 1, first_k + k, depth));
    }
  }

  INLINE void accumulate(Sum (&sums)[SUMS], const T* lefts) const {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      if (i > 0 && i >= rows) break;  // a row that is not there was not staged, and costs nothing
#pragma unroll
      for (int turn = 0; turn < TURNS; ++turn) {
        const Vector<T, DEEP> factors = load<DEEP>(lefts + i * STEP + turn * TURN);
#pragma unroll
        for (int n = 0; n < GROUPS * WIDTH; ++n) {
          const int group = n / WIDTH, j = n % WIDTH;
          sums[(i * GROUPS + group) * WIDE + j % WIDE] += Sum(factors[j % DEEP]) * Sum(weights[turn][group][j]);
        }
      }
    }
  }

  // Beside compressed weights the left operand is held as floats, since each conversion would count. A lane reads
  // several chunks in a row, so their order is twisted to put neighbouring lanes in different banks.
  static INLINE unsigned twisted(unsigned k) { return k ^ k / 32 % (DEEP / 4) * 4; }

  template <int LANES>
  static INLINE void store_widened(Sum* line, int k, const Vector<T, LANES>& elements) {
    constexpr int PIECE = LANES == 1 ? 1 : 4;
#pragma unroll
    for (int first = 0; first < LANES; first += PIECE) {
      Vector<Sum, PIECE> wide;
#pragma unroll
      for (int i = 0; i < PIECE; ++i) wide[i] = elements[first + i];
      store_shared(line + twisted(k + first), wide);
    }
  }

  // The scale of a piece multiplies its sum, and not each of its weights.
  INLINE void accumulate_pieces(Sum (&sums)[SUMS], const Sum* lefts, Index remaining) const {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      if (turn * TURN + own_k >= remaining) break;
      Sum parts[SUMS] = {};
#pragma unroll
      for (int first = 0; first < DEEP; first += 4) {
        Vector<Sum, 4> factors[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; ++i) factors[i] = load<4>(lefts + i * STEP + turn * TURN + (twisted(own_k) ^ first));
#pragma unroll
        for (int n = 0; n < GROUPS * 4; ++n) {
          const Sum distance = weights[turn][n % GROUPS].distance(first + n / GROUPS);
#pragma unroll
          for (int i = 0; i < ROWS; ++i) parts[i * GROUPS + n % GROUPS] += factors[i][n / GROUPS] * distance;
        }
      }
#pragma unroll
      for (int n = 0; n < SUMS; ++n) sums[n] += parts[n] * weights[turn][n % GROUPS].scale;
    }
  }

  // Adds the sums of the lanes along the depth. In each round a lane hands half of its sums to its partner, so that
  // in the end `sums[i]` is the total of number `i * ALONG + along`.
  template <int BIT>
  INLINE void fold_lanes(Sum (&sums)[SUMS]) const {
    constexpr int DISTANCE = BY_DEPTH ? BIT : BIT * ACROSS;
    if constexpr (SUMS > BIT) {
      const bool odd = along & BIT;
#pragma unroll
      for (int i = 0; i < SUMS / BIT / 2; ++i) {
        const Sum low = sums[2 * i], high = sums[2 * i + 1];
        sums[i] = choose(odd, high, low) + exchange(choose(odd, low, high), DISTANCE);
      }
    } else {
      sums[0] += exchange(sums[0], DISTANCE);
    }
    if constexpr (BIT * 2 < ALONG) fold_lanes<BIT * 2>(sums);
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
      const Vector<Sum, STRANDS> totals = add_layers<WARPS, STRANDS>(partial + slot, ROWS * COLUMNS);
      Sum sums[STRANDS][1];
#pragma unroll
      for (int strand = 0; strand < STRANDS; ++strand) sums[strand][0] = totals[strand];
      epilogue(this_row, column, sums);
    }
  }
};
