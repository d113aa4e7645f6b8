// Two ways for a warp to multiply tiles in shared memory into ROWS by COLUMNS sums, which it holds in registers.
//
// `accumulate` adds the products over SLICES slices of MMA_BYTES of depth, for the warp's corner in the tiles.
// `spill` writes the sums to shared memory.

// TF32, float16 or bfloat16 operands, and float32 sums.
template <class T_, class Sum_, int ROWS_, int COLUMNS_>
struct TensorCore {
  using T = T_;
  using Sum = Sum_;
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_;
  static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 16;  // fragments
  template <int OUTER, int DEPTH, Major MAJOR> using Stage = Tile<T, OUTER, DEPTH, MAJOR>;

  Sum sums[DOWN][ACROSS * 2][4] = {};

  template <int SLICES, class Left, class Right>
  INLINE void accumulate(const Left& left, int row, const Right& right, int column, int first_slice) {
    const Fragments<Side::left, Left> of_left(left, row, first_slice);
    const Fragments<Side::right, Right> of_right(right, column, first_slice);
    unrolled<SLICES>([&](auto slice) {
      Fragment lefts[DOWN], rights[ACROSS];
      of_right.template read_all<decltype(slice)::VALUE>(rights);
      of_left.template read_all<decltype(slice)::VALUE>(lefts);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int j = 0; j < ACROSS * 2; ++j) mma<T>(sums[i][j], lefts[i], rights[j / 2], j % 2);
      }
    });
  }

  INLINE void spill(Sum* corner, int pitch) const {
    const unsigned first = shared_address(corner + (threadIdx.x / 4 % 8 * pitch + threadIdx.x % 4 * 2));
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
      const unsigned line = first + i * 8 * pitch * 4;
      unrolled<ACROSS * 2>([&](auto j) {
        constexpr int J = decltype(j)::VALUE;
        store_pair<J * 8>(line, sums[i / 2][J] + i % 2 * 2);
      });
    }
  }
};

// Operands of 32 or 64 bits at their full precision, on the ordinary units.
// The lanes form a grid of 4 by 8. Each owns squares whose side is a chunk, which it reads whole in either order.
template <class T_, class Sum_, int ROWS_, int COLUMNS_>
struct PlainCore {
  using T = T_;
  using Sum = Sum_;
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_;
  static constexpr int SIDE = CHUNK_BYTES / sizeof(T);
  static constexpr int DOWN = ROWS / 4 / SIDE, ACROSS = COLUMNS / 8 / SIDE;  // squares
  template <int OUTER, int DEPTH, Major MAJOR>
  using Stage = Tile<T, OUTER, DEPTH, MAJOR, MAJOR == Major::depth ? SIDE : 1>;

  Vector<Sum, SIDE> sums[DOWN * SIDE][ACROSS] = {};

  template <class Source>
  struct Square {
    Vector<Sum, SIDE> lines[SIDE];

    INLINE void read(const Source& tile, int outer_chunk, int depth_chunk) {
#pragma unroll
      for (int i = 0; i < SIDE; ++i) {
        const char* chunk = Source::BY_DEPTH ? tile.at(outer_chunk * SIDE + i, depth_chunk)
                                             : tile.at(depth_chunk * SIDE + i, outer_chunk);
        lines[i] = load<SIDE>(reinterpret_cast<const Sum*>(chunk));
      }
    }
    INLINE Sum at(int outer, int k) const { return Source::BY_DEPTH ? lines[outer][k] : lines[k][outer]; }
  };

  template <int SLICES, class Left, class Right>
  INLINE void accumulate(const Left& left, int row, const Right& right, int column, int first_slice) {
    constexpr int CHUNKS = MMA_BYTES / CHUNK_BYTES;  // in a slice
    const int lane = threadIdx.x % 32;
#pragma unroll 2
    for (int step = 0; step < SLICES * CHUNKS; ++step) {
      const int chunk = first_slice * CHUNKS + step;
      Square<Right> rights[ACROSS];
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) rights[j].read(right, column / SIDE + j * 8 + lane % 8, chunk);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
        Square<Left> lefts;
        lefts.read(left, row / SIDE + i * 4 + lane / 8, chunk);
#pragma unroll
        for (int j = 0; j < ACROSS; ++j) multiply_add(i, j, lefts, rights[j]);
      }
    }
  }

  template <class Lefts, class Rights>
  INLINE void multiply_add(int i, int j, const Lefts& lefts, const Rights& rights) {
#pragma unroll
    for (int k = 0; k < SIDE; ++k) {
#pragma unroll
      for (int n = 0; n < SIDE * SIDE; ++n) {
        sums[i * SIDE + n / SIDE][j][n % SIDE] += lefts.at(n / SIDE, k) * rights.at(n % SIDE, k);
      }
    }
  }

  INLINE void spill(Sum* corner, int pitch) const {
    const int lane = threadIdx.x % 32;
    corner += (lane / 8 * pitch + lane % 8) * SIDE;
#pragma unroll
    for (int i = 0; i < DOWN * SIDE; ++i) {
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        store_shared(corner + (i / SIDE * 4 * SIDE + i % SIDE) * pitch + j * 8 * SIDE, sums[i][j]);
      }
    }
  }
};
