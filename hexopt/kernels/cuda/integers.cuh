// Products of signed or unsigned bytes on the tensor cores. The sums are 32 bits wide, and wrap around.

template <class T> constexpr bool IS_SIGNED = T(-1) < T(1);

template <class Left, class Right>
INLINE void integer_mma(Uint32 (&sums)[4], const Fragment& left, const Fragment& right, int half) {
  const unsigned right_low = right.part[half * 2], right_high = right.part[half * 2 + 1];
#define MMA(TYPES)                                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." TYPES                             \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])               \
      : "r"(left.part[0]), "r"(left.part[1]), "r"(left.part[2]), "r"(left.part[3]), "r"(right_low), "r"(right_high))
  if constexpr (IS_SIGNED<Left> && IS_SIGNED<Right>) MMA("s8.s8");
  else if constexpr (IS_SIGNED<Left>) MMA("s8.u8");
  else if constexpr (IS_SIGNED<Right>) MMA("u8.s8");
  else MMA("u8.u8");
#undef MMA
}

// One operand of an IntegerCore. If SUMMED, a warp also adds up each of its LINES rows or columns, since the other
// operand's zero point has to be multiplied by those sums.
//
// A fragment has two halves of eight lines. They are the first and the second eight if the operand lies along the
// depth. Otherwise ldmatrix transposes pairs of bytes, and the halves take one line of each pair.
template <class T_, Side SIDE, Major MAJOR, int LINES, bool SUMMED>
struct ByteSide {
  using T = T_;
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;

  Uint32 partial[LINES / 8] = {};  // for each half, of this lane's quarter of the depth

  // Which line is the given one of a half. Rows take turns at being the even one, which keeps a spill's banks apart.
  static INLINE unsigned line(unsigned half, unsigned number) {
    const unsigned turn = SIDE == Side::left ? number / 2 : 0;
    return BY_DEPTH ? half * 8 + number : half / 2 * 16 + number * 2 + (half + turn) % 2;
  }
  static INLINE constexpr int part(int half, int deeper) { return SIDE == Side::left ? deeper * 2 + half : half * 2 + deeper; }

  // Fragment number `i` of the warp, whose lines start at `first`.
  template <class Source>
  INLINE Fragment read(const Source& tile, int first, int i, int slice) {
    Fragment result;
    if constexpr (BY_DEPTH) result = Fragments<SIDE, Source>(tile, first + i * 16, slice).read();
    else result = transposing(tile, first + i * 16, slice);
    if constexpr (SUMMED) {
#pragma unroll
      for (int n = 0; n < 4; ++n) add_bytes(partial[i * 2 + n / 2], result.part[part(n / 2, n % 2)]);
    }
    return result;
  }

  // The sum of a line. Every lane must make the call.
  INLINE Uint32 total(int half, unsigned number) const {
    if constexpr (SUMMED) {
      Uint32 sum = partial[half];
      sum += __shfl_xor_sync(~0u, sum, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      return SIDE == Side::left ? sum : __shfl_sync(~0u, sum, number * 4);
    } else {
      return 0;
    }
  }

  static INLINE void add_bytes(Uint32& sum, unsigned bytes) {
    if constexpr (IS_SIGNED<T>) asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(bytes));
    else asm("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(bytes));
  }

  // A lane needs four steps of the depth for each of two lines. It gets two steps of both from each of two matrices.
  // The lanes of the last two quarters get theirs in the other order, so that a matrix's rows lie in different banks.
  template <class Source>
  static INLINE Fragment transposing(const Source& tile, unsigned outer, unsigned slice) {
    const unsigned lane = threadIdx.x % 32, matrix = lane / 8, quarter = lane % 8 / 2;
    const unsigned k = matrix / 2 * 16 + quarter * 4 + (matrix + quarter / 2) % 2 * 2 + lane % 2;
    unsigned pairs[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(tile.at(slice * MMA_BYTES, outer / CHUNK_BYTES, k, 0)))
                 : "memory");
    Fragment result;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int half = n % 2, deeper = n / 2;
      const unsigned bytes = (lane % 4 < 2 ? 0x6420 : 0x2064) + line(half, lane / 4) % 2 * 0x1111;
      result.part[part(half, deeper)] = __byte_perm(pairs[deeper * 2], pairs[deeper * 2 + 1], bytes);
    }
    return result;
  }
};

// A core, as in cores.cuh, for two ByteSides.
template <class LeftSide, class RightSide, int ROWS_, int COLUMNS_>
struct IntegerCore {
  using T = typename LeftSide::T;
  using Sum = Uint32;
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_;
  static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 16;  // fragments

  LeftSide left_side;
  RightSide right_side;
  Sum sums[DOWN][ACROSS * 2][4] = {};

  template <int OUTER, int DEPTH, Major MAJOR> using Stage = Tile<T, OUTER, DEPTH, MAJOR>;

  template <int SLICES, class Left, class Right>
  INLINE void accumulate(const Left& left, int row, const Right& right, int column, int first_slice) {
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
      Fragment rights[ACROSS];
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) rights[j] = right_side.read(right, column, j, first_slice + slice);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
        const Fragment lefts = left_side.read(left, row, i, first_slice + slice);
#pragma unroll
        for (int j = 0; j < ACROSS * 2; ++j) {
          integer_mma<typename LeftSide::T, typename RightSide::T>(sums[i][j], lefts, rights[j / 2], j % 2);
        }
      }
    }
  }

  // Replaces each sum with `correction(row, column, sum, the row's sum, the column's sum)`.
  template <class Correction>
  INLINE void correct(const Correction& correction) {
    const unsigned lane = threadIdx.x % 32;
    Sum of_rows[DOWN * 2];
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) of_rows[i] = left_side.total(i, lane / 4);
#pragma unroll
    for (int n = 0; n < ACROSS * 4; ++n) {
      const unsigned j = n / 2, number = lane % 4 * 2 + n % 2;
      const Sum of_column = right_side.total(j, number);
#pragma unroll
      for (int i = 0; i < DOWN * 2; ++i) {
        Sum& sum = sums[i / 2][j][i % 2 * 2 + n % 2];
        sum = correction(LeftSide::line(i, lane / 4), RightSide::line(j, number), sum, of_rows[i], of_column);
      }
    }
  }

  INLINE void spill(Sum* corner, int pitch) const {
    const unsigned lane = threadIdx.x % 32, quarter = lane % 4;
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
      Sum* row = corner + LeftSide::line(i, lane / 4) * pitch;
#pragma unroll
      for (int j = 0; j < ACROSS * 2; ++j) {
        const auto sum = [&](int half, int n) { return sums[i / 2][j / 2 * 2 + half][i % 2 * 2 + n]; };
        if constexpr (RightSide::BY_DEPTH) {
          store_shared(row + j * 8 + quarter * 2, Vector<Sum, 2>{{{sum(j % 2, 0), sum(j % 2, 1)}}});
        } else {  // A lane has four neighbours. Half of the lanes start with their second pair, in other banks.
          const bool is_second = (j + quarter / 2) % 2;
          const Vector<Sum, 2> pair{{{is_second ? sum(0, 1) : sum(0, 0), is_second ? sum(1, 1) : sum(1, 0)}}};
          store_shared(row + j / 2 * 16 + quarter * 4 + is_second * 2, pair);
        }
      }
    }
  }
};
