// A batched matrix product on tensor cores, for any sizes: TF32, float16 or bfloat16 operands, float32 sums.
//
// A block owns one tile of the result. It streams both operands through a ring of stages in shared memory, and at the
// end passes its sums through shared memory again, so that the epilogue sees whole rows. The kernel supplies three
// hooks: one to fetch each operand, and the epilogue. They are only ever called with indices inside the matrices.
//
// The two operands are treated alike: each has a depth axis, which is summed over, and an outer axis.

constexpr int CHUNK_BYTES = 16;  // what one thread copies at once
constexpr int STEP_BYTES = 128;  // of depth in one stage
constexpr int MMA_BYTES = 32;    // of depth in one mma

// The axis along which an operand's elements are neighbours. A line runs along it, and is made of chunks.
enum class Major { depth, outer };

// An operand is copied as it lies in memory, by a hook `(line, chunk) -> address`,
// or computed element by element, by a hook `(outer, k) -> float`.
template <Major MAJOR_, bool COPIED_, class Hook>
struct Operand {
  static constexpr Major MAJOR = MAJOR_;
  static constexpr bool COPIED = COPIED_;
  Hook hook;
};
template <Major MAJOR, class Hook> INLINE Operand<MAJOR, true, Hook> copied(Hook hook) { return {hook}; }
template <Major MAJOR, class Hook> INLINE Operand<MAJOR, false, Hook> computed(Hook hook) { return {hook}; }

INLINE unsigned shared_address(const char* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// Starts the copy of a chunk, or of zeros in its place.
INLINE void copy_async(char* shared, const void* global, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(real ? CHUNK_BYTES : 0)
               : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// A warp's share of 16 outer positions by MMA_BYTES of depth. Bit 0 of a register's number picks the second 8 outer
// positions and bit 1 the second half of the depth. That is one left operand of an mma, or two right ones.
struct Fragment {
  unsigned part[4];
};

// An mma ignores the low 13 bits of a float, which would bias every sum toward zero; adding half of that first rounds
// instead. Unlike cvt.rna.tf32, this keeps the largest floats finite, and masks are made of those.
INLINE unsigned rounded_for_tf32(unsigned bits) {
  constexpr unsigned HALF = 0x1000, INFINITE = 0x7f800000;
  return fabsf(__uint_as_float(bits)) < __uint_as_float(INFINITE - HALF) ? bits + HALF : bits;
}

template <class T> constexpr bool IS_BFLOAT = false;
template <> constexpr bool IS_BFLOAT<BFloat> = true;

template <class T>
INLINE void mma(float (&sums)[4], const Fragment& left, unsigned right_low, unsigned right_high) {
#define MMA(SHAPE, TYPE)                                                                                       \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE                                                  \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                             \
      : "r"(left.part[0]), "r"(left.part[1]), "r"(left.part[2]), "r"(left.part[3]), "r"(right_low), "r"(right_high))
  if constexpr (sizeof(T) == 4) MMA("m16n8k8", "tf32");
  else if constexpr (IS_BFLOAT<T>) MMA("m16n8k16", "bf16");
  else MMA("m16n8k16", "f16");
#undef MMA
}

// One stage of one operand in shared memory: OUTER positions by STEP_BYTES of depth, in the operand's own order.
template <class T, int OUTER, Major MAJOR>
struct Tile {
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int WIDTH = CHUNK_BYTES / sizeof(T);
  static constexpr int DEPTH = STEP_BYTES / sizeof(T);
  static constexpr int LINES = BY_DEPTH ? OUTER : DEPTH;
  static constexpr int CHUNKS = (BY_DEPTH ? DEPTH : OUTER) / WIDTH;  // in a line

  char* base;

  // Each line's chunks are permuted, so that the lines that a warp reads together fall in different banks.
  INLINE char* at(int line, int chunk) const {
    const int twist = !BY_DEPTH && sizeof(T) == 4 ? line % 4 * 2  // 4 lines by 2 chunks are read together
                      : CHUNKS < 8                ? line / 2 % 4  // 8 lines by 1 chunk, and two lines span the banks
                                                  : line % 8;     // 8 lines by 1 chunk
    return base + (line * CHUNKS + (chunk ^ twist)) * CHUNK_BYTES;
  }

  // Past the end of the depth the tile holds zeros. Past the end of the outer axis it repeats valid elements, whose
  // sums are never stored.
  template <int THREADS, class Source>
  INLINE void fill(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
    static_assert(LINES * CHUNKS % THREADS == 0);
#pragma unroll
    for (int turn = 0; turn < LINES * CHUNKS / THREADS; ++turn) {
      const int line = (turn * THREADS + threadIdx.x) / CHUNKS, chunk = threadIdx.x % CHUNKS;
      const Index outer = first_outer + (BY_DEPTH ? line : chunk * WIDTH);
      const Index k = first_k + (BY_DEPTH ? chunk * WIDTH : line);
      if constexpr (Source::COPIED) {
        const Index valid_k = k < depth ? k : 0;
        const T* address = BY_DEPTH ? source.hook(smaller(outer, outers - 1), quotient(valid_k, WIDTH))
                                    : source.hook(valid_k, quotient(smaller(outer, outers - 1), WIDTH));
        copy_async(at(line, chunk), address, k < depth);
      } else {
        Vector<T, WIDTH> elements;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
          const Index this_outer = outer + (BY_DEPTH ? 0 : i), this_k = k + (BY_DEPTH ? i : 0);
          const float element = source.hook(smaller(this_outer, outers - 1), smaller(this_k, depth - 1));
          elements[i] = T(this_k < depth ? element : 0.0f);
        }
        store(reinterpret_cast<T*>(at(line, chunk)), elements);
      }
    }
  }

  INLINE Fragment fragment(int outer, int slice) const {
    const int lane = threadIdx.x % 32;
    Fragment result;
#define LDMATRIX(MODIFIER, POINTER)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(result.part[0]), "=r"(result.part[1]), "=r"(result.part[2]), "=r"(result.part[3]) \
               : "r"(shared_address(POINTER))                                                          \
               : "memory")
    if constexpr (BY_DEPTH) {
      LDMATRIX("", at(outer + lane % 16, slice * 2 + lane / 16));
    } else if constexpr (sizeof(T) == 2) {
      LDMATRIX(".trans", at(slice * 16 + lane / 16 * 8 + lane % 8, outer / WIDTH + lane / 8 % 2));
    } else {  // ldmatrix cannot transpose 32-bit elements
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int position = outer + i % 2 * 8 + lane / 4;
        const char* chunk = at(slice * 8 + i / 2 * 4 + lane % 4, position / WIDTH);
        result.part[i] = reinterpret_cast<const unsigned*>(chunk)[position % WIDTH];
      }
    }
#undef LDMATRIX
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (unsigned& part : result.part) part = rounded_for_tf32(part);
    }
    return result;
  }
};

template <class T, int ROWS, int COLUMNS, int WARPS_DOWN, int WARPS_ACROSS, int STAGES>
struct Matmul {
  static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * 32;
  static constexpr int DEPTH = STEP_BYTES / sizeof(T);
  static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * STEP_BYTES;
  static constexpr int DOWN = ROWS / WARPS_DOWN / 16, ACROSS = COLUMNS / WARPS_ACROSS / 16;  // fragments for each warp
  using Sums = float[DOWN][ACROSS * 2][4];

  Index rows, columns, depth;
  Index matrix, first_row, first_column;  // this block's tile
  int warp_row, warp_column;              // this warp's corner in it

  INLINE Matmul(unsigned block, Index rows, Index columns, Index depth) : rows(rows), columns(columns), depth(depth) {
    const unsigned across = quotient(columns + COLUMNS - 1, COLUMNS), down = quotient(rows + ROWS - 1, ROWS);
    first_column = Index(block % across) * COLUMNS;
    first_row = Index(block / across % down) * ROWS;
    matrix = block / across / down;
    warp_row = threadIdx.x / 32 / WARPS_ACROSS * DOWN * 16;
    warp_column = threadIdx.x / 32 % WARPS_ACROSS * ACROSS * 16;
  }

  // The epilogue is `(row, chunk, sums)`, for the WIDTH columns from `chunk * WIDTH` on. WIDTH divides `columns`.
  template <int WIDTH, class Left, class Right, class Epilogue>
  INLINE void run(const Left& left, const Right& right, const Epilogue& epilogue) const {
    extern __shared__ __align__(128) char shared[];
    using LeftTile = Tile<T, ROWS, Left::MAJOR>;
    using RightTile = Tile<T, COLUMNS, Right::MAJOR>;
    const auto left_tile = [&](int stage) { return LeftTile{shared + stage * STAGE_BYTES}; };
    const auto right_tile = [&](int stage) { return RightTile{shared + stage * STAGE_BYTES + ROWS * STEP_BYTES}; };
    const auto fetch = [&](int stage, Index k) {
      if (k < depth) {
        left_tile(stage).template fill<THREADS>(left, first_row, rows, k, depth);
        right_tile(stage).template fill<THREADS>(right, first_column, columns, k, depth);
      }
      commit_copies();  // also when empty, so that the number of groups in flight stays the same
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, stage * DEPTH);
    Sums sums = {};
    int ready = 0, spent = STAGES - 1;
#pragma unroll 1
    for (Index k = 0; k < depth; k += DEPTH) {
      await_copies<STAGES - 2>();
      __syncthreads();  // `ready` has arrived for every thread, and none still reads `spent`
      fetch(spent, k + (STAGES - 1) * DEPTH);
      accumulate(sums, left_tile(ready), right_tile(ready));
      spent = ready;
      ready = ready == STAGES - 1 ? 0 : ready + 1;
    }
    __syncthreads();  // the stages are free: every copy was of a stage that has since been awaited
    finish<WIDTH>(sums, reinterpret_cast<float*>(shared), epilogue);
  }

  template <class LeftTile, class RightTile>
  INLINE void accumulate(Sums& sums, const LeftTile& left, const RightTile& right) const {
#pragma unroll
    for (int slice = 0; slice < STEP_BYTES / MMA_BYTES; ++slice) {
      Fragment rights[ACROSS];
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) rights[j] = right.fragment(warp_column + j * 16, slice);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
        const Fragment lefts = left.fragment(warp_row + i * 16, slice);
#pragma unroll
        for (int j = 0; j < ACROSS * 2; ++j) {
          mma<T>(sums[i][j], lefts, rights[j / 2].part[j % 2], rights[j / 2].part[j % 2 + 2]);
        }
      }
    }
  }

  template <int WIDTH, class Epilogue>
  INLINE void finish(const Sums& sums, float* staged, const Epilogue& epilogue) const {
    constexpr int PITCH = COLUMNS + 8;  // four rows of eight sums are written together
    static_assert(ROWS * PITCH * sizeof(float) <= STAGES * STAGE_BYTES);
    const int lane = threadIdx.x % 32;
    float* corner = staged + (warp_row + lane / 4) * PITCH + warp_column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
#pragma unroll
      for (int j = 0; j < ACROSS * 2; ++j) {
        const float* pair = sums[i / 2][j] + i % 2 * 2;
        *reinterpret_cast<float2*>(corner + i * 8 * PITCH + j * 8) = make_float2(pair[0], pair[1]);
      }
    }
    __syncthreads();

    constexpr int CHUNKS = COLUMNS / WIDTH;
    static_assert(THREADS % CHUNKS == 0);
    const int column = threadIdx.x % CHUNKS * WIDTH;
    if (first_column + column >= columns) return;
    const int height = smaller(ROWS, rows - first_row);
#pragma unroll 2
    for (int row = threadIdx.x / CHUNKS; row < height; row += THREADS / CHUNKS) {
      epilogue(first_row + row, quotient(first_column + column, WIDTH), load<WIDTH>(staged + row * PITCH + column));
    }
  }
};
