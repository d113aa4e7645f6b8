// The operands of matrix products: from global memory into swizzled tiles in shared memory, and on to the tensor cores.
//
// Left and right operands are treated alike: each has a depth axis, which is summed over, and an outer axis.

constexpr int CHUNK_BYTES = 16;  // what one thread copies at once
constexpr int MMA_BYTES = 32;    // of depth in one mma

// The axis along which an operand's elements are neighbours. A line runs along it, and is made of chunks.
enum class Major { depth, outer };

// What an operand's hook is. It is only ever called with indices inside the operand.
enum class Fetch {
  copies,    // (line, chunk) -> Origin
  chunks,    // (line, chunk) -> Vector
  elements,  // (outer, k) -> number
};

// Where a chunk is copied from. One that is not `real` is padding: it is all zeros, and its address is not read.
template <class T>
struct Origin {
  const T* address;
  bool real;
};

template <Major MAJOR_, Fetch FETCH_, class Hook>
struct Operand {
  static constexpr Major MAJOR = MAJOR_;
  static constexpr Fetch FETCH = FETCH_;
  Hook hook;
};
template <Major MAJOR, class Hook> INLINE Operand<MAJOR, Fetch::copies, Hook> copied(Hook hook) { return {hook}; }
template <Major MAJOR, class Hook> INLINE Operand<MAJOR, Fetch::chunks, Hook> chunked(Hook hook) { return {hook}; }
template <Major MAJOR, class Hook> INLINE Operand<MAJOR, Fetch::elements, Hook> computed(Hook hook) { return {hook}; }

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

// A hook's answer for the chunk that starts at (outer, k), or for one inside the operand if that lies outside.
template <int WIDTH, class Source>
INLINE auto call_hook(const Source& source, Index outer, Index outers, Index k, Index depth) {
  outer = smaller(outer, outers - 1), k = k < depth ? k : 0;
  return Source::MAJOR == Major::depth ? source.hook(outer, quotient(k, WIDTH)) : source.hook(k, quotient(outer, WIDTH));
}

// The chunk that starts at (outer, k), in registers. Past the end of the depth it holds zeros.
template <class T, int WIDTH = CHUNK_BYTES / sizeof(T), class Source>
INLINE Vector<T, WIDTH> read_chunk(const Source& source, Index outer, Index outers, Index k, Index depth) {
  Vector<T, WIDTH> elements;
  if constexpr (Source::FETCH == Fetch::copies) {
    const Origin<T> origin = call_hook<WIDTH>(source, outer, outers, k, depth);
    elements.pieces[0] = {};
    if (origin.real & (k < depth)) elements = load<WIDTH>(origin.address);
  } else if constexpr (Source::FETCH == Fetch::chunks) {
    elements = call_hook<WIDTH>(source, outer, outers, k, depth);
    if (k >= depth) elements.pieces[0] = {};
  } else {
    constexpr bool BY_DEPTH = Source::MAJOR == Major::depth;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const Index this_outer = outer + (BY_DEPTH ? 0 : i), this_k = k + (BY_DEPTH ? i : 0);
      const auto element = source.hook(smaller(this_outer, outers - 1), smaller(this_k, depth - 1));
      elements[i] = T(this_k < depth ? element : 0);
    }
  }
  return elements;
}

// OUTER positions by DEPTH of one operand in shared memory, in the operand's own order.
template <class T, int OUTER, int DEPTH, Major MAJOR>
struct Tile {
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int BYTES = OUTER * DEPTH * sizeof(T);
  static constexpr int WIDTH = CHUNK_BYTES / sizeof(T);
  static constexpr int LINES = BY_DEPTH ? OUTER : DEPTH;
  static constexpr int CHUNKS = (BY_DEPTH ? DEPTH : OUTER) / WIDTH;  // in a line

  char* base;  // a multiple of 128

  // Each line's chunks are permuted, so that the lines that a warp reads together fall in different banks.
  INLINE char* at(int line, int chunk) const {
    // The banks span eight chunks, so this many lines in a row start in different banks anyway.
    constexpr int APART = CHUNKS % 8 == 0 ? 1 : CHUNKS % 4 == 0 ? 2 : CHUNKS % 2 == 0 ? 4 : 8;
    const int twist = !BY_DEPTH && sizeof(T) == 4 ? (line & 3) / APART * 2  // 4 lines by 2 chunks are read together
                                                  : (line & 7) / APART;     // 8 lines by 1 chunk
    return base + (line * CHUNKS + (chunk ^ twist)) * CHUNK_BYTES;
  }

  // Past the end of the depth the tile holds zeros. Past the end of the outer axis it repeats valid elements, whose
  // sums are never stored. The caller commits and awaits the copies.
  template <int THREADS, class Source>
  INLINE void fill(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
#pragma unroll
    for (int first = 0; first < LINES * CHUNKS; first += THREADS) {
      const unsigned number = first + threadIdx.x;
      if (first + THREADS > LINES * CHUNKS && number >= LINES * CHUNKS) break;
      const int line = number / CHUNKS, chunk = (THREADS % CHUNKS ? number : threadIdx.x) % CHUNKS;
      const Index outer = first_outer + (BY_DEPTH ? line : chunk * WIDTH);
      const Index k = first_k + (BY_DEPTH ? chunk * WIDTH : line);
      if constexpr (Source::FETCH == Fetch::copies) {
        const Origin<T> origin = call_hook<WIDTH>(source, outer, outers, k, depth);
        copy_async(at(line, chunk), origin.address, origin.real & (k < depth));
      } else {
        store(reinterpret_cast<T*>(at(line, chunk)), read_chunk<T>(source, outer, outers, k, depth));
      }
    }
  }

  // The 16 positions from `outer` on, in the given slice of MMA_BYTES of the depth. If INTERLEAVED, each eight
  // of them come in the order 0, 4, 1, 5, 2, 6, 3, 7.
  template <bool INTERLEAVED = false>
  INLINE Fragment fragment(int outer, int slice) const {
    static_assert(!INTERLEAVED || sizeof(T) == 4);
    const int lane = threadIdx.x % 32;
    const auto ordered = [](int n) { return INTERLEAVED ? n / 8 * 8 + n % 8 / 2 + n % 2 * 4 : n; };
    Fragment result;
#define LDMATRIX(MODIFIER, POINTER)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(result.part[0]), "=r"(result.part[1]), "=r"(result.part[2]), "=r"(result.part[3]) \
               : "r"(shared_address(POINTER))                                                          \
               : "memory")
    if constexpr (BY_DEPTH) {
      LDMATRIX("", at(outer + ordered(lane % 16), slice * 2 + lane / 16));
    } else if constexpr (sizeof(T) == 2) {
      LDMATRIX(".trans", at(slice * 16 + lane / 16 * 8 + lane % 8, outer / WIDTH + lane / 8 % 2));
    } else {  // ldmatrix cannot transpose 32-bit elements
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int position = outer + i % 2 * 8 + ordered(lane / 4);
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
