// The operands of matrix products: from global memory into swizzled tiles in shared memory, and on to the tensor cores.
//
// Left and right operands are treated alike: each has a depth axis, which is summed over, and an outer axis.

constexpr int CHUNK_BYTES = 16;  // what one thread copies at once
[[maybe_unused]] constexpr int MMA_BYTES = 32;  // of depth in one mma

// The axis along which an operand's elements are neighbours. A line runs along it, and is made of chunks.
enum class Major { depth, outer };

// What an operand's hook is. It is only ever asked for an element inside the operand, or a chunk that starts there.
enum class Fetch {
  copies,          // (line, chunk) -> Origin
  ragged_copies,   // the same, but the depth may end within a chunk
  padded_copies,   // as `copies`, for bytes whose padding is not 0
  element_copies,  // (outer, k) -> Origin, for elements of 32 bits or more
  chunks,          // (line, chunk) -> Vector
  elements,        // (outer, k) -> number
};

// Where a copy comes from. One that is not `real` is all `padding`, and its address is not read.
template <class T>
struct Origin {
  const T* address;
  bool real;
  Uint8 padding = 0;

  INLINE uint4 padded_chunk() const {
    const unsigned word = padding * 0x01010101u;
    return {word, word, word, word};
  }
};

template <Major MAJOR_, Fetch FETCH_, class Hook>
struct Operand {
  static constexpr Major MAJOR = MAJOR_;
  static constexpr Fetch FETCH = FETCH_;
  static constexpr bool BY_ELEMENT = FETCH == Fetch::element_copies || FETCH == Fetch::elements;
  static constexpr bool IS_COMPUTED = FETCH == Fetch::chunks || FETCH == Fetch::elements;
  static constexpr bool IS_COMPRESSED = false;  // see compressed.cuh for the other kind
  Hook hook;

  // The hook's answer for the WIDTH elements from (outer, k) on, or for some inside the operand if that lies outside.
  template <int WIDTH>
  INLINE auto ask(Index outer, Index outers, Index k, Index depth) const {
    outer = smaller(outer, outers - 1), k = k < depth ? k : 0;
    return MAJOR == Major::depth || BY_ELEMENT ? hook(outer, quotient(k, WIDTH)) : hook(k, quotient(outer, WIDTH));
  }
};
template <Major MAJOR, Fetch FETCH, class Hook> INLINE Operand<MAJOR, FETCH, Hook> operand(Hook hook) { return {hook}; }

// WIDTH neighbours from (outer, k) on, in registers: a chunk, or any number if the hook gives elements.
// Past the end of the depth they are zeros.
template <class T, int WIDTH = CHUNK_BYTES / sizeof(T), class Source>
INLINE Vector<T, WIDTH> read_chunk(const Source& source, Index outer, Index outers, Index k, Index depth) {
  Vector<T, WIDTH> elements;
  if constexpr (Source::BY_ELEMENT) {
    constexpr bool BY_DEPTH = Source::MAJOR == Major::depth;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const Index this_k = k + (BY_DEPTH ? i : 0);
      const auto answer = source.template ask<1>(outer + (BY_DEPTH ? 0 : i), outers, this_k, depth);
      if constexpr (Source::IS_COMPUTED) elements[i] = T(this_k < depth ? answer : 0);
      else elements[i] = answer.real & (this_k < depth) ? *answer.address : T(0);
    }
  } else if constexpr (Source::IS_COMPUTED) {
    elements.pieces[0] = source.template ask<WIDTH>(outer, outers, k, depth).pieces[0];
    if (k >= depth) elements.pieces[0] = {};
  } else {
    const Origin<T> origin = source.template ask<WIDTH>(outer, outers, k, depth);
    elements.pieces[0] = {};
    if constexpr (Source::FETCH == Fetch::padded_copies) {
      if (k < depth) elements.pieces[0] = origin.padded_chunk();
    }
    if (origin.real & (k < depth)) elements = load<WIDTH>(origin.address);
    if constexpr (Source::FETCH == Fetch::ragged_copies) {
#pragma unroll
      for (int i = 1; i < WIDTH; ++i) elements[i] = k + i < depth ? elements[i] : T(0.0f);
    }
  }
  return elements;
}

INLINE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// In one instruction. The compiler is apt to split a plain store, and its halves then conflict in the banks.
template <class T, int LANES>
INLINE void store_shared(T* place, const Vector<T, LANES>& vector) {
  const auto bits = vector.pieces[0];
  if constexpr (sizeof(vector) == 16) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(shared_address(place)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
                 : "memory");
  } else if constexpr (sizeof(vector) == 8) {
    asm volatile("st.shared.b64 [%0], %1;" : : "r"(shared_address(place)), "l"(bits) : "memory");
  } else {
    store(place, vector);
  }
}

// Starts a copy of BYTES, of which only the first `real` are read and the rest are zeros.
// Pieces of a sector go through the L1 cache, where their neighbours find the rest.
template <int BYTES>
INLINE void copy_async(char* shared, const void* global, int real) {
#define COPY(CACHE)                                                                                 \
  asm volatile("cp.async." CACHE ".shared.global [%0], [%1], %2, %3;"                               \
               :                                                                                    \
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "n"(BYTES), "r"(real) \
               : "memory")
  if constexpr (BYTES == CHUNK_BYTES) COPY("cg");
  else COPY("ca");
#undef COPY
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// A warp's share of 16 outer positions by MMA_BYTES of depth: one left operand of an mma, or two right ones.
// On the left, bit 0 of a register's number picks the second 8 outer positions and bit 1 the second half of the depth.
// On the right it is the other way round, because the registers of each operand have to be neighbours.
enum class Side { left, right };
struct Fragment {
  unsigned part[4];
};

// An mma ignores the low 13 bits of a float, which would bias every sum toward zero; adding half of that first rounds
// instead. Unlike cvt.rna.tf32, this keeps the largest floats finite, and masks are made of those.
INLINE unsigned rounded_for_tf32(unsigned bits) {
  constexpr unsigned HALF = 0x1000, INFINITE = 0x7f800000;
  return fabsf(__uint_as_float(bits)) < __uint_as_float(INFINITE - HALF) ? bits + HALF : bits;
}

template <class T>
INLINE void mma(float (&sums)[4], const Fragment& left, const Fragment& right, int half) {
  const unsigned right_low = right.part[half * 2], right_high = right.part[half * 2 + 1];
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

// OUTER positions by DEPTH of one operand in shared memory, in the operand's own order.
// The lines that a warp reads together are SPACING apart. A tile of bytes serves either sign.
template <class T, int OUTER, int DEPTH, Major MAJOR, int SPACING = 1>
struct Tile {
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int BYTES = OUTER * DEPTH * sizeof(T);
  static constexpr int WIDTH = CHUNK_BYTES / sizeof(T);
  static constexpr int LINES_APART = SPACING;
  static constexpr int LINES = BY_DEPTH ? OUTER : DEPTH;
  static constexpr int CHUNKS = (BY_DEPTH ? DEPTH : OUTER) / WIDTH;  // in a line

  char* base;  // a multiple of 128

  // Each line's chunks are permuted, so that the lines that a warp reads together fall in different banks.
  INLINE char* at(unsigned line, unsigned chunk) const {
    // The banks span eight chunks, so this many lines in a row start in different banks anyway.
    constexpr int APART = CHUNKS % 8 == 0 ? 1 : CHUNKS % 4 == 0 ? 2 : CHUNKS % 2 == 0 ? 4 : 8;
    const unsigned turn = line / SPACING;
    const unsigned twist = !BY_DEPTH && sizeof(T) == 4 ? turn % 4 / APART * 2  // 4 lines by 2 chunks are read together
                                                       : turn % 8 / APART;     // 8 lines by 1 chunk
    return base + (line * CHUNKS + (chunk ^ twist)) * CHUNK_BYTES;
  }

  // Past the end of the depth the tile holds zeros. Past the end of the outer axis it holds anything, since those
  // sums are never stored. The caller commits and awaits the copies.
  template <int THREADS, class Source>
  INLINE void fill(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
    // Neighbouring threads take neighbouring pieces: what the hook gives at once, but a whole word of bytes.
    constexpr int PIECE = !Source::BY_ELEMENT ? WIDTH : sizeof(T) == 1 ? 4 : 1, PIECES = CHUNKS * WIDTH / PIECE;
    // A hook that computes may be long, and many copies of it would take minutes to compile.
#pragma unroll(Source::IS_COMPUTED ? (sizeof(T) == 1 ? 2 : 4) * WIDTH / PIECE : LINES * PIECES)
    for (int first = 0; first < LINES * PIECES; first += THREADS) {
      const unsigned number = first + threadIdx.x;
      if (first + THREADS > LINES * PIECES && number >= LINES * PIECES) break;
      const unsigned line = THREADS % PIECES ? number / PIECES : first / PIECES + threadIdx.x / PIECES;
      const unsigned position = (THREADS % PIECES ? number : threadIdx.x) % PIECES * PIECE;
      const Index outer = first_outer + (BY_DEPTH ? line : position), k = first_k + (BY_DEPTH ? position : line);
      char* place = at(line, position / WIDTH) + position % WIDTH * sizeof(T);
      if constexpr (Source::IS_COMPUTED) {
        store_shared(reinterpret_cast<T*>(place), read_chunk<T, PIECE>(source, outer, outers, k, depth));
      } else {
        const auto origin = source.template ask<PIECE>(outer, outers, k, depth);
        if constexpr (Source::FETCH == Fetch::padded_copies) {
          if (!origin.real & (k < depth)) {
            Vector<T, WIDTH> padding;
            padding.pieces[0] = origin.padded_chunk();
            store_shared(reinterpret_cast<T*>(place), padding);
            continue;
          }
        }
        const int count = Source::FETCH == Fetch::ragged_copies ? smaller(PIECE, depth - k) : PIECE;
        copy_async<PIECE * sizeof(T)>(place, origin.address, origin.real & (k < depth) ? count * sizeof(T) : 0);
      }
    }
  }

  // As `at` for the sums, if `first_line` does not change the twist and `chunk` does not carry into the next eight.
  // Written this way, fragments share a few addresses and differ by offsets that the instructions hold.
  INLINE char* at(unsigned first_line, unsigned first_chunk, unsigned line, unsigned chunk) const {
    return at(line, first_chunk % 8 + chunk) + (first_line * CHUNKS + first_chunk / 8 * 8) * CHUNK_BYTES;
  }

  // The 16 positions from `outer` on, in the given slice of MMA_BYTES of the depth. If INTERLEAVED, each eight
  // of them come in the order 0, 4, 1, 5, 2, 6, 3, 7.
  template <Side SIDE, bool INTERLEAVED = false>
  INLINE Fragment fragment(unsigned outer, unsigned slice) const {
    static_assert(SPACING == 1 && (!INTERLEAVED || sizeof(T) == 4));
    const unsigned lane = threadIdx.x % 32;
    const auto ordered = [](unsigned n) { return INTERLEAVED ? n / 2 + n % 2 * 4 : n; };
    const auto farther = [](unsigned part) { return SIDE == Side::left ? part % 2 : part / 2; };
    const auto deeper = [](unsigned part) { return SIDE == Side::left ? part / 2 : part % 2; };
    Fragment result;
#define LDMATRIX(MODIFIER, POINTER)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(result.part[0]), "=r"(result.part[1]), "=r"(result.part[2]), "=r"(result.part[3]) \
               : "r"(shared_address(POINTER))                                                          \
               : "memory")
    if constexpr (BY_DEPTH) {
      LDMATRIX("", at(outer, slice * 2, farther(lane / 8) * 8 + ordered(lane % 8), deeper(lane / 8)));
    } else if constexpr (sizeof(T) == 2) {
      LDMATRIX(".trans", at(slice * 16, outer / WIDTH, deeper(lane / 8) * 8 + lane % 8, farther(lane / 8)));
    } else {  // ldmatrix cannot transpose 32-bit elements
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned position = farther(i) * 8 + ordered(lane / 4);
        const char* chunk = at(slice * 8 + deeper(i) * 4, outer / WIDTH, lane % 4, position / WIDTH);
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

// The total of the partial sums that warps have left in shared memory, `apart` from each other.
template <int LAYERS, int WIDTH, class Sum>
INLINE Vector<Sum, WIDTH> add_layers(const Sum* first, int apart) {
  Vector<Sum, WIDTH> total = load<WIDTH>(first);
#pragma unroll
  for (int layer = 1; layer < LAYERS; ++layer) {
    const Vector<Sum, WIDTH> part = load<WIDTH>(first + layer * apart);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) total[i] += part[i];
  }
  return total;
}
