// The operands of matrix products: from global memory into swizzled tiles in shared memory, and on to the tensor cores.
//
// Left and right operands are treated alike: each has a depth axis, which is summed over, and an outer axis.

constexpr int CHUNK_BYTES = 16;  // what one thread copies at once
[[maybe_unused]] constexpr int MMA_BYTES = 32;  // of depth in one mma

// A loop whose index, `decltype(i)::VALUE`, can be a template argument, and so an instruction's own offset.
template <int N> struct Number { static constexpr int VALUE = N; };
template <int COUNT, int FIRST = 0, class Body>
INLINE void unrolled(const Body& body) {
  if constexpr (FIRST < COUNT) {
    body(Number<FIRST>{});
    unrolled<COUNT, FIRST + 1>(body);
  }
}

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
  static constexpr bool IS_LINEAR = false, IS_PERIODIC = false;
  Hook hook;

  // The hook's answer for the WIDTH elements from (outer, k) on, or for some inside the operand if that lies outside.
  template <int WIDTH>
  INLINE auto ask(Index outer, Index outers, Index k, Index depth) const {
    return ask<WIDTH>(smaller(outer, outers - 1), k < depth ? k : 0);
  }
  template <int WIDTH>
  INLINE auto ask(Index outer, Index k) const {
    return MAJOR == Major::depth || BY_ELEMENT ? hook(outer, quotient(k, WIDTH)) : hook(k, quotient(outer, WIDTH));
  }
};
template <Major MAJOR, Fetch FETCH, class Hook> INLINE Operand<MAJOR, FETCH, Hook> operand(Hook hook) { return {hook}; }

// One whose lines are copied from addresses that are `pitch` elements apart.
template <class Source>
struct Linear : Source {
  static constexpr bool IS_LINEAR = true;
  Index pitch;
};
template <class Source> INLINE Linear<Source> linear(const Source& source, Index pitch) { return {source, pitch}; }

// One of whole steps of the depth, each of which is copied from `period` elements after the one before it.
template <class Source>
struct Periodic : Source {
  static constexpr bool IS_PERIODIC = true;
  Index period;

  // As an operand of its own. All of them share the hook's arithmetic.
  INLINE auto step(Index number) const {
    return operand<Source::MAJOR, Source::FETCH>([this, number](Index line, Index chunk) {
      auto origin = this->hook(line, chunk);
      origin.address += Int64(number) * period;
      return origin;
    });
  }
};
template <class Source> INLINE Periodic<Source> periodic(const Source& source, Index period) { return {source, period}; }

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

// The same for two of an mma's sums, FURTHER floats on.
template <int FURTHER>
INLINE void store_pair(unsigned place, const float* pair) {
  asm volatile("st.shared.v2.f32 [%0 + %1], {%2, %3};"
               :
               : "r"(place), "n"(FURTHER * 4), "f"(pair[0]), "f"(pair[1])
               : "memory");
}

// Starts a copy of BYTES, of which only the first `real` are read and the rest are zeros.
// Pieces of a sector go through the L1 cache, where their neighbours find the rest.
template <int BYTES, int OFFSET = 0>
INLINE void copy_async(unsigned shared, const void* global, int real) {
#define COPY(CACHE)                                                                                    \
  asm volatile("cp.async." CACHE ".shared.global [%0 + %4], [%1], %2, %3;"                             \
               :                                                                                       \
               : "r"(shared), "l"(__cvta_generic_to_global(global)), "n"(BYTES), "r"(real), "n"(OFFSET) \
               : "memory")
  if constexpr (BYTES == CHUNK_BYTES) COPY("cg");
  else COPY("ca");
#undef COPY
}
template <int BYTES>
INLINE void copy_async(char* shared, const void* global, int real) {
  copy_async<BYTES>(shared_address(shared), global, real);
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
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"                               \
      : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])                                             \
      : "r"(left.part[0]), "r"(left.part[1]), "r"(left.part[2]), "r"(left.part[3]), "r"(right_low),            \
        "r"(right_high), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]))
  if constexpr (sizeof(T) == 4) MMA("m16n8k8", "tf32");
  else if constexpr (IS_BFLOAT<T>) MMA("m16n8k16", "bf16");
  else MMA("m16n8k16", "f16");
#undef MMA
}

// OUTER positions by DEPTH of one operand in shared memory, in the operand's own order.
// The lines that a warp reads together are SPACING apart. A tile of bytes serves either sign.
// IN_SLABS, as wgmma needs it, the first eight chunks of every line come before the next eight of any.
template <class T_, int OUTER, int DEPTH, Major MAJOR, int SPACING = 1, bool IN_SLABS = false>
struct Tile {
  using T = T_;
  static constexpr bool BY_DEPTH = MAJOR == Major::depth;
  static constexpr int BYTES = OUTER * DEPTH * sizeof(T);
  static constexpr int BYTES_OF_DEPTH = DEPTH * sizeof(T);
  static constexpr int WIDTH = CHUNK_BYTES / sizeof(T);
  static constexpr int LINES_APART = SPACING;
  static constexpr int LINES = BY_DEPTH ? OUTER : DEPTH;
  static constexpr int CHUNKS = (BY_DEPTH ? DEPTH : OUTER) / WIDTH;  // in a line
  static constexpr int LINE_BYTES = (IN_SLABS ? 8 : CHUNKS) * CHUNK_BYTES;  // from one line to the next
  static_assert(!IN_SLABS || CHUNKS % 8 == 0);

  // Whether each thread can copy one chunk of lines that share their twist, so that one address serves them all.
  template <int THREADS>
  static constexpr bool IS_REGULAR = THREADS % (CHUNKS * 8 * SPACING) == 0 && LINES * CHUNKS % THREADS == 0;

  char* base;          // a multiple of 128
  unsigned shift = 0;  // and so is this, which leads to the tile's stage

  INLINE unsigned address() const { return shared_address(base) + shift; }

  // Each line's chunks are permuted, so that the lines that a warp reads together fall in different banks.
  static INLINE unsigned offset(unsigned line, unsigned chunk) {
    // The banks span eight chunks, so this many lines in a row start in different banks anyway.
    constexpr int APART = CHUNKS % 8 == 0 ? 1 : CHUNKS % 4 == 0 ? 2 : CHUNKS % 2 == 0 ? 4 : 8;
    const unsigned turn = line / SPACING;
    const unsigned twist = !BY_DEPTH && sizeof(T) == 4 ? turn % 4 / APART * 2  // 4 lines by 2 chunks are read together
                                                       : turn % 8 / APART;     // 8 lines by 1 chunk
    if constexpr (IN_SLABS) return (chunk / 8 * LINES + line) * LINE_BYTES + (chunk % 8 ^ twist) * CHUNK_BYTES;
    else return (line * CHUNKS + (chunk ^ twist)) * CHUNK_BYTES;
  }
  INLINE char* at(unsigned line, unsigned chunk) const { return base + shift + offset(line, chunk); }

  // Past the end of the depth the tile holds zeros. Past the end of the outer axis it holds anything, since those
  // sums are never stored. `first_outer` is a multiple of OUTER below `outers`, and `first_k` one of DEPTH below
  // `depth`. The caller commits and awaits the copies.
  template <int THREADS, class Source>
  INLINE void fill(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
    if constexpr (Source::FETCH == Fetch::copies && IS_REGULAR<THREADS>) {
      copy_lines<THREADS>(source, first_outer, outers, first_k, depth);
    } else {
      fill_pieces<THREADS>(source, first_outer, outers, first_k, depth);
    }
  }

  template <int THREADS, class Source>
  INLINE void copy_lines(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
    const Index top = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    const unsigned place = address() + offset(top, chunk);
    constexpr Index UNBOUNDED = ~Word<sizeof(Index)>(0) / 2;  // which costs nothing if the tiles are known to be whole
    const Index last = residue(outers, OUTER) == 0 ? UNBOUNDED : outers - 1;
    unrolled<LINES * CHUNKS / THREADS>([&](auto i) {
      constexpr int FIRST = decltype(i)::VALUE * THREADS;
      const Index line = top + FIRST / CHUNKS, position = chunk * WIDTH;
      const Index outer = first_outer + (BY_DEPTH ? line : position), k = first_k + (BY_DEPTH ? position : line);
      const bool exists = (residue(depth, DEPTH) == 0) | (k < depth);
      const auto origin = source.template ask<WIDTH>(smaller(outer, last), exists ? k : 0);
      copy_async<CHUNK_BYTES, FIRST / CHUNKS * LINE_BYTES>(place, origin.address,
                                                           origin.real & exists ? CHUNK_BYTES : 0);
    });
  }

  template <int THREADS, class Source>
  INLINE void fill_pieces(const Source& source, Index first_outer, Index outers, Index first_k, Index depth) const {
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
        const unsigned target = address() + offset(line, position / WIDTH) + position % WIDTH * sizeof(T);
        copy_async<PIECE * sizeof(T)>(target, origin.address, origin.real & (k < depth) ? count * sizeof(T) : 0);
      }
    }
  }

  // As `at` for the sums, if `first_line` does not change the twist and `chunk` does not carry into the next eight.
  // Written this way, fragments share a few addresses and differ by offsets that the instructions hold.
  static INLINE unsigned offset(unsigned first_line, unsigned first_chunk, unsigned line, unsigned chunk) {
    return offset(line, first_chunk % 8 + chunk) + (first_line * CHUNKS + first_chunk / 8 * 8) * CHUNK_BYTES;
  }
  INLINE char* at(unsigned first_line, unsigned first_chunk, unsigned line, unsigned chunk) const {
    return base + shift + offset(first_line, first_chunk, line, chunk);
  }
};

// Keeps a value in its register. The compiler would compute an address again in each step of a loop, to save that.
INLINE void pin(unsigned& value) { asm("" : "+r"(value)); }
template <class T> INLINE void pin(const T*& address) { asm("" : "+l"(address)); }

// A warp's fragments of a tile, from a position and a slice of MMA_BYTES of the depth on. If INTERLEAVED, each eight
// positions come in the order 0, 4, 1, 5, 2, 6, 3, 7. Along a line, a warp that reads several fragments starts at a
// multiple of their number, rounded up to a power of two.
template <Side SIDE, class Source, bool INTERLEAVED = false>
struct Fragments {
  using T = typename Source::T;
  static constexpr bool BY_DEPTH = Source::BY_DEPTH;
  static constexpr bool BY_MATRIX = BY_DEPTH || sizeof(T) == 2;  // ldmatrix cannot transpose 32-bit elements
  static_assert(Source::LINES_APART == 1 && Source::LINE_BYTES == Source::CHUNKS * CHUNK_BYTES);
  static_assert(!INTERLEAVED || sizeof(T) == 4);

  Source tile;
  unsigned outer, slice;
  unsigned places[4];  // along a line. Further lines, and each further eight chunks, leave the twist alone.

  static INLINE unsigned ordered(unsigned n) { return INTERLEAVED ? n / 2 + n % 2 * 4 : n; }
  static INLINE unsigned farther(unsigned part) { return SIDE == Side::left ? part % 2 : part / 2; }
  static INLINE unsigned deeper(unsigned part) { return SIDE == Side::left ? part / 2 : part % 2; }

  INLINE Fragments(const Source& tile, unsigned outer, unsigned slice = 0) : tile(tile), outer(outer), slice(slice) {
    const unsigned part = threadIdx.x % 32 / 8, line = threadIdx.x % 8;
    const auto offset = [&](int n) {
      return BY_DEPTH ? tile.offset(outer + farther(part) * 8, (slice + n) * 2, ordered(line), deeper(part))
                      : tile.offset(slice * 16 + deeper(part) * 8, outer / 8 + n * 2, line, farther(part));
    };
    // Where each line starts in the first bank, the places differ only in the bits that number its chunks.
#pragma unroll
    for (int n = 0; n < 4; ++n)
      places[n] = tile.address() + (Source::CHUNKS % 8 == 0 ? offset(0) ^ n * MMA_BYTES : offset(n));
  }

  INLINE Fragments pinned() const {
    Fragments copy = *this;
#pragma unroll
    for (unsigned& place : copy.places) pin(place);
    return copy;
  }

  // The same in the tile that lies so many bytes further on.
  INLINE Fragments shifted(unsigned bytes) const {
    Fragments copy = *this;
    copy.tile.shift += bytes;
#pragma unroll
    for (unsigned& place : copy.places) place += bytes;
    return copy;
  }

  // The I-th 16 positions, in the SLICE-th slice.
  template <int I = 0, int SLICE = 0>
  INLINE Fragment read() const {
    constexpr int ALONG = BY_DEPTH ? SLICE : I, DOWN = BY_DEPTH ? I : SLICE;
    constexpr int OFFSET = (DOWN * 16 * Source::CHUNKS + ALONG / 4 * 8) * CHUNK_BYTES;
    Fragment result;
#define LDMATRIX(MODIFIER)                                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4 + %5];"      \
               : "=r"(result.part[0]), "=r"(result.part[1]), "=r"(result.part[2]), "=r"(result.part[3]) \
               : "r"(places[ALONG % 4]), "n"(OFFSET)                                                    \
               : "memory")
    if constexpr (BY_DEPTH) {
      LDMATRIX("");
    } else if constexpr (BY_MATRIX) {
      LDMATRIX(".trans");
    } else {
      const unsigned lane = threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned position = farther(i) * 8 + ordered(lane / 4);
        const char* chunk = tile.at((slice + SLICE) * 8 + deeper(i) * 4, outer / 4 + I * 4, lane % 4, position / 4);
        result.part[i] = reinterpret_cast<const unsigned*>(chunk)[position % 4];
      }
    }
#undef LDMATRIX
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (unsigned& part : result.part) part = rounded_for_tf32(part);
    }
    return result;
  }

  template <int SLICE, int COUNT>
  INLINE void read_all(Fragment (&fragments)[COUNT]) const {
    unrolled<COUNT>([&](auto i) { fragments[decltype(i)::VALUE] = read<decltype(i)::VALUE, SLICE>(); });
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
