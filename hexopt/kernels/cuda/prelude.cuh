// What every generated kernel builds on. It includes nothing, which keeps a compilation short.
// The kernel defines `Index` first.

#define INLINE __device__ __forceinline__

using Int8 = signed char;
using Int16 = short;
using Int32 = int;
using Int64 = long long;
using Uint8 = unsigned char;
using Uint16 = unsigned short;
using Uint32 = unsigned;
using Uint64 = unsigned long long;

// The unsigned type that moves a given number of bytes in one instruction.
template <int BYTES> struct WordOf { using Type = uint4; };
template <> struct WordOf<1> { using Type = Uint8; };
template <> struct WordOf<2> { using Type = Uint16; };
template <> struct WordOf<4> { using Type = Uint32; };
template <> struct WordOf<8> { using Type = Uint64; };
template <int BYTES> using Word = typename WordOf<BYTES>::Type;

// Half-precision types are for storage only. All arithmetic is in float.

struct Half {
  Uint16 bits;
  Half() = default;
  INLINE explicit Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  INLINE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct BFloat {
  Uint16 bits;
  BFloat() = default;
  INLINE explicit BFloat(float value) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  INLINE operator float() const { return __uint_as_float(Uint32(bits) << 16); }
};

// Neighbouring elements, moved in accesses of up to 128 bits. The address must be a multiple of the access.

template <class T, int LANES>
struct Vector {
  using Piece = Word<sizeof(T) * LANES>;
  static constexpr int PIECES = sizeof(T) * LANES / sizeof(Piece);
  union {
    T lanes[LANES];
    Piece pieces[PIECES];
  };
  INLINE T& operator[](int lane) { return lanes[lane]; }
  INLINE T operator[](int lane) const { return lanes[lane]; }
};

template <int LANES, class T>
INLINE Vector<T, LANES> load(const T* address) {
  Vector<T, LANES> vector;
#pragma unroll
  for (int i = 0; i < vector.PIECES; ++i) {
    vector.pieces[i] = reinterpret_cast<const typename Vector<T, LANES>::Piece*>(address)[i];
  }
  return vector;
}

// An input is constant for the whole life of a kernel only where kernels do not overlap: see overlap.cuh.
#if __CUDA_ARCH__ >= 900
#define LOAD_INPUT(...) asm volatile("ld.global" __VA_ARGS__)
#else
#define LOAD_INPUT(...) asm("ld.global.nc" __VA_ARGS__)
#endif

// From an input, in one instruction. The compiler is apt to split a plain load whose lanes are used under conditions.
template <int LANES, class T>
INLINE Vector<T, LANES> load_whole(const T* address) {
  if constexpr (sizeof(T) * LANES == 16) {
    Vector<T, LANES> vector;
    uint4& bits = vector.pieces[0];
    LOAD_INPUT(".v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(__cvta_generic_to_global(address)));
    return vector;
  } else {
    return load<LANES>(address);
  }
}

template <int LANES, class T>
INLINE void store(T* address, const Vector<T, LANES>& vector) {
#pragma unroll
  for (int i = 0; i < vector.PIECES; ++i) {
    reinterpret_cast<typename Vector<T, LANES>::Piece*>(address)[i] = vector.pieces[i];
  }
}

// Indices. A divisor is positive; so is a dividend, except in the `floor_` forms.

INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
INLINE Index larger(Index a, Index b) { return a < b ? b : a; }
INLINE Index quotient(Index a, Index b) { return Word<sizeof(Index)>(a) / Word<sizeof(Index)>(b); }
INLINE Index residue(Index a, Index b) { return Word<sizeof(Index)>(a) % Word<sizeof(Index)>(b); }

// A GPU has no instruction that divides. The compiler multiplies instead where the divisor is a constant, and this does
// where the host knows it: `reciprocal` is 2^63 / value, rounded up, which is exact for all 31-bit operands.
struct Divisor {
  Index value;
  Uint64 reciprocal;
  INLINE operator Index() const { return value; }
};

INLINE Index quotient(Index a, Divisor b) {
  if (sizeof(Index) > 4 && Uint64(a | b.value) >> 31) return quotient(a, b.value);
  return Index(__umul64hi(b.reciprocal, Uint32(a) * 2u));
}
INLINE Index residue(Index a, Divisor b) { return a - quotient(a, b) * b.value; }

template <class T> INLINE Index floor_quotient(Index a, T b) { return a < 0 ? ~quotient(~a, b) : quotient(a, b); }
template <class T> INLINE Index floor_residue(Index a, T b) { return a - floor_quotient(a, b) * Index(b); }
