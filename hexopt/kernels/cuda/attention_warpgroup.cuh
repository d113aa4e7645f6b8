// The two products of an attention with wgmma, for 16-bit operands. The block is one warpgroup.
//
// Each warp supplies its own rows of the left operand from registers, and gets their sums as an mma leaves them. The
// keys and values are read from shared memory once for all four warps, so those must not divide the keys.

template <class T_>
struct WarpgroupProducts {
  using T = T_;
  static constexpr bool INTERLEAVED = false;
  static constexpr int SIDE = 64, SLICE = 16;  // of the right operand of one wgmma
  static constexpr int ALIGNMENT = 1024;       // where the pattern of the swizzle starts
  template <int OUTER, int DEPTH, Major MAJOR> using Stage = Tile<T, OUTER, DEPTH, MAJOR, 1, true>;

  INLINE static void publish() { publish_shared(); }

  template <int DOWN, class Queries, class Keys, class Values>
  struct Warp {
    static constexpr int SLICES = Queries::BYTES_OF_DEPTH / MMA_BYTES;
    static constexpr bool HOLDS_QUERIES = true;
    Uint64 keys, values;  // the descriptors of the first stage
    Fragment held[SLICES][DOWN];

    INLINE Warp(const Queries& all_queries, const Keys& all_keys, const Values& all_values, int row, int)
        : keys(matrix_descriptor<128, 16>(all_keys.address())),
          values(matrix_descriptor<128, 16>(all_values.address())) {
      const Fragments<Side::left, Queries> queries(all_queries, row);
      unrolled<SLICES>([&](auto n) { queries.template read_all<decltype(n)::VALUE>(held[decltype(n)::VALUE]); });
    }

    INLINE void score(float (&scores)[DOWN][SIDE / 8][4], unsigned stage) const {
      multiply<Keys>(scores, held, keys + stage / 16);
    }

    template <int COLUMN_GROUPS>
    INLINE void mix(float (&sums)[DOWN][COLUMN_GROUPS][4], const float (&weights)[DOWN][SIDE / 8][4],
                    unsigned stage) const {
      Fragment lefts[SIDE / SLICE][DOWN];
#pragma unroll
      for (int n = 0; n < SIDE / SLICE; ++n) TensorProducts<T>::narrow(lefts[n], weights, n);
      hold(lefts);
      multiply<Values>(sums, lefts, values + stage / 16);
    }
  };

  // Adds the product with a whole tile, and waits for it.
  template <class Right, int DOWN, int GROUPS, int SLICES>
  INLINE static void multiply(float (&sums)[DOWN][GROUPS][4], const Fragment (&lefts)[SLICES][DOWN], Uint64 right) {
    static_assert(Right::LINE_BYTES == 128 && GROUPS * 8 % SIDE == 0);
    hold(sums);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
#pragma unroll
      for (int outer = 0; outer < GROUPS * 8; outer += SIDE) {
        const int k = slice * SLICE;
        const unsigned corner = Right::BY_DEPTH ? Right::offset(outer, k / 8) : Right::offset(k, outer / 8);
#pragma unroll
        for (int i = 0; i < DOWN; ++i)
          accumulate<!Right::BY_DEPTH>(sums[i] + outer / 8, lefts[slice][i], right + corner / 16);
      }
    }
    commit_products();
    await_products<0>();
    hold(sums);
  }

  template <bool IS_TRANSPOSED>
  INLINE static void accumulate(float (*sums)[4], const Fragment& left, Uint64 right) {
    // clang-format off
#define GROUP(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#define WGMMA(TYPE)                                                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                                \
               " {" TEN() TEN(1) TEN(2) "%30, %31}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;"             \
               : GROUP(0), GROUP(1), GROUP(2), GROUP(3), GROUP(4), GROUP(5), GROUP(6), GROUP(7)           \
               : "r"(left.part[0]), "r"(left.part[1]), "r"(left.part[2]), "r"(left.part[3]), "l"(right),  \
                 "n"(int(IS_TRANSPOSED))                                                                  \
               : "memory")
    // clang-format on
    if constexpr (IS_BFLOAT<T>) WGMMA("bf16");
    else WGMMA("f16");
#undef WGMMA
#undef TEN
#undef GROUP
  }
};
