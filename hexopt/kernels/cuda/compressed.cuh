// Operands of products whose elements are `(level - zero) * scale`, with levels of 4 or 8 bits.
//
// They are fetched in pieces: WIDTH neighbours along the depth that share a scale and a zero point.

template <class T> constexpr int BITS = 8 * sizeof(T);
template <bool SIGNED> constexpr int BITS<NibblePair<SIGNED>> = 4;
template <class Level> constexpr bool IS_SIGNED = false;
template <> constexpr bool IS_SIGNED<Int8> = true;
template <> constexpr bool IS_SIGNED<Int4> = true;

template <class T> INLINE T element_at(const T* buffer, Index offset) { return buffer[offset]; }
template <bool SIGNED> INLINE int element_at(const NibblePair<SIGNED>* pairs, Index at) { return nibble(pairs, at); }

// No asynchronous copy is shorter than a word. This one stops after the element, which may be the buffer's last.
template <class T>
INLINE void copy_word(char* place, const T* buffer, Index offset) {
  constexpr int IN_WORD = 32 / BITS<T>;
  const int bytes = ((residue(offset, IN_WORD) + 1) * BITS<T> + 7) / 8;
  copy_async<4>(place, reinterpret_cast<const Uint32*>(buffer) + quotient(offset, IN_WORD), bytes);
}
template <class T>
INLINE auto element_in_word(const T* word, Index offset) {
  return element_at(word, residue(offset, 32 / BITS<T>));
}

// What the hook tells of a piece.
template <class Level>
struct PieceOrigin {
  const Level* address;
  float scale, zero, gain;
};

// What is known of a piece's parameters. Each includes the one before.
enum class Known {
  nothing,     // a level is multiplied by the gain first
  whole_zero,  // the gain is 1, and the zero point is a small integer
  half_scale,  // the scale is a float16
};

// A piece in registers. A conversion from an integer runs at an eighth of the usual rate, so there is none: a level is
// put in the mantissa of a float whose exponent makes its lowest bit worth 1.
template <class Level_, int WIDTH_, Known KNOWN>
struct Piece {
  using Level = Level_;
  static constexpr int WIDTH = WIDTH_, IN_WORD = 32 / BITS<Level>, WORDS = WIDTH / IN_WORD;
  static constexpr Uint32 MASK = (1 << BITS<Level>) - 1, SIGN = IS_SIGNED<Level> ? MASK / 2 + 1 : 0;

  Vector<Uint32, WORDS> words;
  float scale, zero, gain;

  // `level - zero`, in two instructions.
  INLINE float distance(int i) const {
    const int position = BITS<Level> == 4 ? i % 4 * 4 : 0;
    const Uint32 word = words[i / IN_WORD], power = (127 + 23 - position) << 23, base = power | SIGN << position;
    const Uint32 bits = BITS<Level> == 4 ? masked(i % 8 < 4 ? word : word >> 16, MASK << position, base)
                                         : __byte_perm(word ^ SIGN * 0x01010101, power, 0x7650 + i % 4);
    const float biased = __uint_as_float(bits), bias = __uint_as_float(base);
    return KNOWN == Known::nothing ? (biased - bias) * gain - zero : biased - (bias + zero);
  }

  // Elements `i` and `i + 1`, each rounded once to the half type T. With a float16 scale that takes four instructions.
  template <class T>
  INLINE Uint32 pair(int i) const {
    if constexpr (KNOWN == Known::half_scale && !IS_BFLOAT<T>) {
      constexpr Uint32 POWER_10 = 0x6400, POWER_6 = 0x5400;  // the second for a level that lies four bits higher
      const Uint32 word = words[i / IN_WORD];
      Uint32 bits = BITS<Level> == 4 ? masked(__byte_perm(word, 0, i % 8 / 2 * 0x1111), 0x00f0000f,
                                              POWER_10 | SIGN | (POWER_6 | SIGN << 4) << 16)
                                     : __byte_perm(word ^ SIGN * 0x01010101, POWER_10, 0x5150 + i % 4 * 0x0101);
      const Uint32 zeros = packed<T>(zero + (1024 + SIGN), zero + ((BITS<Level> == 4 ? 64 : 1024) + SIGN));
      asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(bits) : "r"(zeros));
      asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(bits) : "r"(packed<T>(scale, scale)));
      return bits;
    } else {
      return packed<T>(distance(i) * scale, distance(i + 1) * scale);
    }
  }

  // `word & mask ^ base`. With two constants the compiler would spend two instructions.
  static INLINE Uint32 masked(Uint32 word, Uint32 mask, Uint32 base) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(base));
    return word;
  }
};

// The hook is `(outer, piece, parameter) -> PieceOrigin`. For each number that a scale or a zero point is made of,
// it calls `parameter(slot, buffer, offset)`. If the depth is RAGGED, it may end within a piece.
template <class Piece, bool RAGGED, class Hook>
struct Compressed {
  static constexpr Major MAJOR = Major::depth;
  static constexpr bool IS_COMPRESSED = true;
  static constexpr int WIDTH = Piece::WIDTH, BYTES = Piece::WORDS * 4;
  Hook hook;

  // For the piece from (outer, k) on, or for some inside the operand if that lies outside.
  template <class Parameter>
  INLINE auto ask(Index outer, Index outers, Index k, Index depth, Parameter parameter) const {
    return hook(smaller(outer, outers - 1), quotient(k < depth ? k : 0, WIDTH), parameter);
  }

  // Straight into registers. Past the end of the depth the scale is 0, but the rest of a ragged piece is anything.
  INLINE Piece read(Index outer, Index outers, Index k, Index depth) const {
    const auto parameter = [](int, auto* buffer, Index offset) { return element_at(buffer, offset); };
    const auto origin = ask(outer, outers, k, depth, parameter);
    Piece piece{{}, k < depth ? origin.scale : 0.0f, origin.zero, origin.gain};
    if (k < depth) piece.words = load<Piece::WORDS>(reinterpret_cast<const Uint32*>(origin.address));
    return piece;
  }

  // Through a tile in shared memory, in two steps. A thread first starts to copy each of its pieces to the place of
  // the piece's elements: the levels to the first chunk there, and the parameters to the second.
  template <int THREADS, class Tile>
  INLINE void copy(const Tile& tile, Index first_outer, Index outers, Index first_k, Index depth) const {
    each_piece<THREADS, Tile>([&](unsigned line, unsigned chunk) {
      const auto parameter = [&](int slot, auto* buffer, Index offset) {
        copy_word(place_in<4>(tile.at(line, chunk + 1), slot), buffer, offset);
        return 0.0f;
      };
      const Index k = first_k + chunk * Tile::WIDTH;
      const auto origin = ask(first_outer + line, outers, k, depth, parameter);
      copy_async<BYTES>(place_in<BYTES>(tile.at(line, chunk)), origin.address, BYTES);
    });
  }

  // Once those copies have arrived, it overwrites them with the elements. Past the end of the depth they are zeros.
  template <class T, int THREADS, class Tile>
  INLINE void expand(const Tile& tile, Index first_outer, Index outers, Index first_k, Index depth) const {
    each_piece<THREADS, Tile>([&](unsigned line, unsigned chunk) {
      const auto parameter = [&](int slot, auto* buffer, Index offset) {
        return element_in_word(reinterpret_cast<decltype(buffer)>(place_in<4>(tile.at(line, chunk + 1), slot)), offset);
      };
      const Index k = first_k + chunk * Tile::WIDTH;
      const auto origin = ask(first_outer + line, outers, k, depth, parameter);
      const Piece piece{load<Piece::WORDS>(reinterpret_cast<const Uint32*>(place_in<BYTES>(tile.at(line, chunk)))),
                        k < depth ? origin.scale : 0.0f, origin.zero, origin.gain};
#pragma unroll
      for (int first = 0; first < WIDTH; first += Tile::WIDTH) {
        store_shared(reinterpret_cast<Uint32*>(tile.at(line, chunk + first / Tile::WIDTH)),
                     chunk_of<T>(piece, first, depth - k));
      }
    });
  }

  template <class T>
  static INLINE Vector<Uint32, 4> chunk_of(const Piece& piece, int first, Index remaining) {
    Vector<Uint32, 4> words;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int i = first + word * 4 / sizeof(T);
      if constexpr (sizeof(T) == 4) words[word] = __float_as_uint(piece.distance(i) * piece.scale);
      else words[word] = piece.template pair<T>(i);
      if (RAGGED && i >= remaining) words[word] = 0;
      if (RAGGED && sizeof(T) == 2 && i + 1 == remaining) words[word] &= 0xffff;
    }
    return words;
  }

  // Each eight threads have their chunks in different banks, and the next eight take other parts of those.
  template <int SIZE>
  static INLINE char* place_in(char* chunk, int slot = 0) {
    return chunk + (slot + threadIdx.x / 8) % (CHUNK_BYTES / SIZE) * SIZE;
  }

  // Calls `visit(line, chunk)` where each of this thread's pieces starts. Neighbouring threads cover eight chunks of
  // a line and then go on to a line that the tile has twisted into other banks.
  template <int THREADS, class Tile, class Visit>
  static INLINE void each_piece(Visit visit) {
    // The chunks in a piece, the pieces in a run, and the runs in a line.
    constexpr int SPAN = WIDTH / Tile::WIDTH, RUN = 8 / SPAN, RUNS = Tile::CHUNKS / 8;
    constexpr int PIECES = Tile::LINES * RUNS * RUN;
    constexpr int APART = Tile::LINES < 8 * Tile::LINES_APART ? Tile::LINES / 8 : Tile::LINES_APART;
    static_assert(Tile::CHUNKS % 8 == 0 && SPAN >= 2);
#pragma unroll
    for (int first = 0; first < PIECES; first += THREADS) {
      const unsigned number = first + threadIdx.x, band = number / (8 * RUN);
      if (first + THREADS > PIECES && number >= PIECES) break;
      const unsigned eight = band / RUNS, line = (eight / APART * 8 + number / RUN % 8) * APART + eight % APART;
      visit(line, band % RUNS * 8 + number % RUN * SPAN);
    }
  }
};

template <class Piece, bool RAGGED, class Hook>
INLINE Compressed<Piece, RAGGED, Hook> compressed(Hook hook) {
  return {hook};
}
