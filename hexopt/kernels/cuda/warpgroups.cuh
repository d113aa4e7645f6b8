// A batched product of 16-bit matrices with the instructions of sm_90a, for any sizes.
//
// A block stays on its multiprocessor and takes tile after tile. One thread has the tensor memory accelerator (TMA)
// copy the operands into a ring of stages, and runs ahead into the next tile during the epilogue. Two warpgroups
// multiply straight from the stages, 64 rows each. Each stage has two mbarriers: `full` completes a phase when its
// bytes have landed, and `empty` when every warp has finished reading them.

// CUtensorMap, which the host fills in. The copy engine reads it in place, among the kernel's parameters.
struct alignas(64) TensorMap {
  Uint64 opaque[16];
};

struct Mbarrier {
  unsigned address;

  INLINE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  INLINE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  // For the end of the latest phase of this parity. A new barrier counts as having ended one of parity 1.
  INLINE void await(unsigned parity) const {
    asm volatile(
        "{\n"
        ".reg .pred complete;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 complete, [%0], %1;\n"
        "@!complete bra again;\n"
        "}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// The box of a tensor map that starts at `corner`. Whatever of it lies outside the tensor arrives as zeros.
template <int RANK>
struct Box {
  const TensorMap& map;
  int corner[RANK];

  INLINE void copy(unsigned target, Mbarrier barrier) const {
    const auto at = [&](int axis) { return axis < RANK ? corner[axis] : 0; };
#define COPY(DIMENSIONS, CORNER)                                                                               \
  asm volatile("cp.async.bulk.tensor." DIMENSIONS ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], " \
               "[%1, {" CORNER "}], [%2];" ::"r"(target), "l"(&map), "r"(barrier.address), "r"(at(0)),          \
               "r"(at(1)), "r"(at(2)), "r"(at(3)), "r"(at(4))                                                   \
               : "memory")
    if constexpr (RANK == 2) COPY("2d", "%3, %4");
    else if constexpr (RANK == 3) COPY("3d", "%3, %4, %5");
    else if constexpr (RANK == 4) COPY("4d", "%3, %4, %5, %6");
    else COPY("5d", "%3, %4, %5, %6, %7");
#undef COPY
  }
};

constexpr int STAGE_DEPTH = 64, SLICE_DEPTH = 16;  // elements; a wgmma takes one slice

// OUTER positions by STAGE_DEPTH of an operand in shared memory, as TMA leaves them: in slabs of swizzled lines of SPAN
// bytes. If the lines run along the depth, a slab has one for each position, and one box holds all the slabs.
// Otherwise a slab has one for each step of the depth, and is a box of its own.
template <int OUTER_, Major MAJOR, int SPAN>
struct Slabs {
  static constexpr int OUTER = OUTER_, BYTES = OUTER * STAGE_DEPTH * 2;
  static constexpr bool IS_TRANSPOSED = MAJOR == Major::outer;
  static constexpr int SLAB_BYTES = (IS_TRANSPOSED ? STAGE_DEPTH : OUTER) * SPAN;
  static_assert(!IS_TRANSPOSED || SPAN == 128);

  // The hook is `(matrix, outer, k) -> Box`.
  template <class Hook>
  static INLINE void fill(unsigned base, const Hook& hook, Index matrix, Index first_outer, Index k, Mbarrier full) {
#pragma unroll
    for (int box = 0; box < (IS_TRANSPOSED ? BYTES / SLAB_BYTES : 1); ++box) {
      hook(matrix, first_outer + box * SPAN / 2, k).copy(base + box * SLAB_BYTES, full);
    }
  }

  // The matrix descriptor of the first slice, from a position that is a multiple of 64. It counts in 16 bytes.
  static INLINE Uint64 descriptor(unsigned base, unsigned outer) {
    constexpr int LEADING = IS_TRANSPOSED || SPAN == 16 ? SLAB_BYTES : 16;  // unused within one slab
    return matrix_descriptor<SPAN, LEADING>(base + outer * SPAN);
  }

  // What a later slice adds to that.
  static INLINE constexpr int offset(int slice) {
    const int bytes = slice * SLICE_DEPTH * 2;
    return (IS_TRANSPOSED ? slice * SLICE_DEPTH * SPAN : bytes / SPAN * SLAB_BYTES + bytes % SPAN) / 16;
  }
};

// A warpgroup's 64 by COLUMNS sums. Each warp has 16 rows, in tiles of 8 columns that lie as those of an mma do.
template <class T, int COLUMNS>
struct WarpgroupSums {
  float sums[COLUMNS / 2] = {};

  template <bool LEFT_TRANSPOSED, bool RIGHT_TRANSPOSED>
  INLINE void accumulate(Uint64 left, Uint64 right) {
    // clang-format off
#define SUMS_4(n) "+f"(sums[n]), "+f"(sums[n + 1]), "+f"(sums[n + 2]), "+f"(sums[n + 3])
#define SUMS_16(n) SUMS_4(n), SUMS_4(n + 4), SUMS_4(n + 8), SUMS_4(n + 12)
#define SUMS_64(n) SUMS_16(n), SUMS_16(n + 16), SUMS_16(n + 32), SUMS_16(n + 48)
#define TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#define SIXTY TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define WGMMA(SHAPE, TYPE, OPERANDS, ...)                                                              \
  asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32." TYPE "." TYPE " " OPERANDS ";"           \
               : __VA_ARGS__                                                                           \
               : "l"(left), "l"(right), "n"(int(LEFT_TRANSPOSED)), "n"(int(RIGHT_TRANSPOSED)) : "memory")
#define NARROW(TYPE) WGMMA("m64n128k16", TYPE, "{" SIXTY "%60, %61, %62, %63}, %64, %65, 1, 1, 1, %66, %67", SUMS_64(0))
#define WIDE(TYPE)                                                                                     \
  WGMMA("m64n256k16", TYPE, "{" SIXTY TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)                      \
        "%120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, 1, 1, 1, %130, %131", SUMS_64(0), SUMS_64(64))
    // clang-format on
    static_assert(COLUMNS == 128 || COLUMNS == 256);
    if constexpr (COLUMNS == 128 && IS_BFLOAT<T>) NARROW("bf16");
    else if constexpr (COLUMNS == 128) NARROW("f16");
    else if constexpr (IS_BFLOAT<T>) WIDE("bf16");
    else WIDE("f16");
#undef WIDE
#undef NARROW
#undef WGMMA
#undef SIXTY
#undef TEN
#undef SUMS_64
#undef SUMS_16
#undef SUMS_4
  }
};

// Left and Right are Slabs. The block has three warpgroups.
template <class T, class Left, class Right, int STAGES>
struct WarpgroupMatmul {
  static constexpr int ROWS = Left::OUTER, COLUMNS = Right::OUTER, WARPS = ROWS / 16;  // that multiply
  static constexpr int STAGE_BYTES = Left::BYTES + Right::BYTES;
  static constexpr int PIECE = 64;   // columns that a warp passes through shared memory at a time
  static constexpr int GRANULE = 8;  // neighbouring columns of one strand
  // Shared memory holds the stages, a piece for each warp, and the barriers.
  static constexpr int PIECES_AT = STAGES * STAGE_BYTES, BARRIERS_AT = PIECES_AT + ROWS * PIECE * sizeof(float);
  static_assert(WARPS == 8);
  using Sums = WarpgroupSums<T, COLUMNS>;

  Index batch, rows, columns, depth;

  struct Place {
    Index matrix, row, column;
  };

  struct Ring {
    unsigned base, stage = 0, parity = 0;

    INLINE unsigned left() const { return base + stage * STAGE_BYTES; }
    INLINE unsigned right() const { return left() + Left::BYTES; }
    INLINE Mbarrier full() const { return {base + BARRIERS_AT + stage * 8}; }
    INLINE Mbarrier empty() const { return {base + BARRIERS_AT + (STAGES + stage) * 8}; }
    INLINE void advance() {
      if (++stage == STAGES) stage = 0, parity ^= 1;
    }
  };

  // `left` and `right` are the hooks of Slabs::fill. `with_epilogue(matrix, use)` calls `use` with the epilogue of one
  // matrix, which is as for Matmul::run. Only the columns can be strands.
  template <int WIDTH, int STRANDS, class LeftHook, class RightHook, class WithEpilogue>
  INLINE void run(const LeftHook& left, const RightHook& right, const WithEpilogue& with_epilogue) const {
    extern __shared__ __align__(1024) char stages[];  // where the pattern of the widest swizzle starts
    Ring ring{shared_address(stages)};
    if (threadIdx.x < STAGES) {
      const Ring own{ring.base, threadIdx.x};
      own.full().initialize(1);
      own.empty().initialize(WARPS);
      publish_shared();
    }
    __syncthreads();

    // The shuffle tells the compiler that a warp's lanes agree, so descriptors stay in its uniform registers.
    const unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    // Every thread starts with 168 registers, and the warpgroup that copies gives most of its own to the others.
    if (warp >= WARPS) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (threadIdx.x == WARPS * 32) for_each_tile([&](const Place& tile) { fetch(tile, ring, left, right); });
      return;
    }
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    float* staged = reinterpret_cast<float*>(stages + PIECES_AT) + warp * 16 * PIECE;
    for_each_tile([&](const Place& tile) {
      Sums sums;
      multiply(sums, ring, warp / 4 * 64);
      with_epilogue(tile.matrix, [&](const auto& epilogue) {
        finish<WIDTH, STRANDS>(sums, staged, tile.row + warp * 16, tile.column, epilogue);
      });
    });
  }

  // Tiles go down a band before they go across, so that those which are computed together share both operands.
  template <class Visit>
  INLINE void for_each_tile(const Visit& visit) const {
    constexpr Index BAND = 16;
    const Index across = quotient(columns + COLUMNS - 1, COLUMNS), down = quotient(rows + ROWS - 1, ROWS);
#pragma unroll 1
    for (Index number = blockIdx.x; number < batch * across * down; number += gridDim.x) {
      const Index tile = residue(number, across * down), top = quotient(tile, BAND * across) * BAND;
      const Index height = smaller(BAND, down - top), in_band = tile - top * across;
      const Index row = (top + residue(in_band, height)) * ROWS;
      visit(Place{quotient(number, across * down), row, quotient(in_band, height) * COLUMNS});
    }
  }

  template <class LeftHook, class RightHook>
  INLINE void fetch(const Place& tile, Ring& ring, const LeftHook& left, const RightHook& right) const {
#pragma unroll 1
    for (Index k = 0; k < depth; k += STAGE_DEPTH, ring.advance()) {
      ring.empty().await(ring.parity ^ 1);
      ring.full().arrive_expecting(STAGE_BYTES);
      Left::fill(ring.left(), left, tile.matrix, tile.row, k, ring.full());
      Right::fill(ring.right(), right, tile.matrix, tile.column, k, ring.full());
    }
  }

  // One stage's products are in flight while the warp awaits the next, so each stage is given back a step late.
  INLINE void multiply(Sums& sums, Ring& ring, unsigned first_row) const {
    const bool is_first_lane = threadIdx.x % 32 == 0;
    Mbarrier spent{};
    hold(sums.sums);
    Index k = 0;
#pragma unroll 1
    do {
      ring.full().await(ring.parity);
      const Uint64 left = Left::descriptor(ring.left(), first_row), right = Right::descriptor(ring.right(), 0);
      begin_products();
#pragma unroll
      for (int slice = 0; slice < STAGE_DEPTH / SLICE_DEPTH; ++slice) {
        sums.template accumulate<Left::IS_TRANSPOSED, Right::IS_TRANSPOSED>(left + Left::offset(slice),
                                                                            right + Right::offset(slice));
      }
      commit_products();
      await_products<1>();
      if (k > 0 && is_first_lane) spent.arrive();
      spent = ring.empty();
      ring.advance();
    } while ((k += STAGE_DEPTH) < depth);
    await_products<0>();
    hold(sums.sums);
    if (is_first_lane) spent.arrive();
  }

  // A warp passes its 16 rows through its own shared memory, piece by piece, so that the epilogue sees whole rows.
  template <int WIDTH, int STRANDS, class Epilogue>
  INLINE void finish(const Sums& sums, float* staged, Index first_row, Index first_column,
                     const Epilogue& epilogue) const {
    constexpr int CHUNKS = PIECE / STRANDS / WIDTH;  // in a row
    constexpr int LANES = CHUNKS < 32 ? CHUNKS : 32;  // that share one
    const unsigned lane = threadIdx.x % 32;
    // Granules are permuted so that neither four rows of one, nor one row or two of a strand, meet in the banks.
    const auto at = [&](unsigned row, unsigned granule) {
      return staged + row * PIECE + (granule ^ (granule / 4) ^ (row % 2 * 2 + row / 2 % 2)) * GRANULE;
    };
    const int height = smaller(16, rows - first_row);
    const int pieces = quotient(smaller(COLUMNS, columns - first_column) + PIECE - 1, PIECE);
#pragma unroll 1
    for (int piece = 0; piece < pieces; ++piece) {
      // Registers have no addresses, so each piece has its own stores. The epilogue is written only once.
#pragma unroll
      for (int each = 0; each < COLUMNS / PIECE; ++each) {
        if (each != piece) continue;
#pragma unroll
        for (int pair = 0; pair < PIECE / 4; ++pair) {
          const float* two = sums.sums + each * PIECE / 2 + pair * 2;
          store_shared(at(lane / 4 + pair % 2 * 8, pair / 2) + lane % 4 * 2, Vector<float, 2>{{{two[0], two[1]}}});
        }
      }
      __syncwarp();
      // A lane keeps to its columns, so it loads their bias once.
#pragma unroll 1
      for (unsigned column = lane % LANES * WIDTH; column < CHUNKS * WIDTH; column += LANES * WIDTH) {
        const Index whole_column = quotient(first_column + piece * PIECE, STRANDS) + column;
        if (whole_column >= quotient(columns, STRANDS)) break;
#pragma unroll 2
        for (int row = lane / LANES; row < height; row += 32 / LANES) {
          Vector<float, WIDTH> strands[STRANDS];
#pragma unroll
          for (int strand = 0; strand < STRANDS; ++strand) {
            strands[strand] = load<WIDTH>(at(row, column / GRANULE * STRANDS + strand) + column % GRANULE);
          }
          epilogue(first_row + row, quotient(whole_column, WIDTH), strands);
        }
      }
      __syncwarp();
    }
  }
};
