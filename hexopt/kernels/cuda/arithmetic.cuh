// The primitive operations that are not plain C++ operators or functions of the math library.

// Integer arithmetic wraps around, also where the smallest integer is divided by -1.

template <class T> INLINE T add(T a, T b) { return T(Uint64(a) + Uint64(b)); }
template <class T> INLINE T subtract(T a, T b) { return T(Uint64(a) - Uint64(b)); }
template <class T> INLINE T multiply(T a, T b) { return T(Uint64(a) * Uint64(b)); }
template <class T> INLINE T negate(T a) { return subtract(T(0), a); }
template <class T> INLINE bool is_minus_one(T a) { return T(-1) < T(1) && a == T(-1); }
template <class T> INLINE T divide(T a, T b) { return is_minus_one(b) ? negate(a) : T(a / b); }
template <class T> INLINE T truncated_remainder(T a, T b) { return is_minus_one(b) ? T(0) : T(a % b); }
template <class T> INLINE T absolute(T a) { return a > T(0) ? a : negate(a); }

// A negative power is rounded toward zero.
template <class T, class Exponent>
INLINE T integer_power(T base, Exponent exponent) {
  if (Exponent(-1) < Exponent(1) && exponent < Exponent(1) && exponent && absolute(base) != T(1)) return T(0);
  T result = 1;
  for (Uint64 bits = exponent; bits; bits >>= 1, base = multiply(base, base)) {
    if (bits & 1) result = multiply(result, base);
  }
  return result;
}

// A shift by a negative distance, or by the whole width or more, moves every bit out.
template <class T> INLINE bool is_within_width(T distance) { return Uint64(distance) < 8 * sizeof(T); }
template <class T> INLINE T shift_left(T a, T by) { return is_within_width(by) ? T(Uint64(a) << by) : T(0); }
template <class T> INLINE T sign_bits(T a) { return a >> 1 >> (8 * sizeof(T) - 1); }
template <class T> INLINE T shift_right(T a, T by) { return is_within_width(by) ? T(a >> by) : sign_bits(a); }

// A product is rounded before it is used, as ONNX has it. Fused into `x * scale - maximum`, it could leave a large
// positive number where a softmax counts on 0.
INLINE float multiply(float a, float b) { return __fmul_rn(a, b); }
INLINE double multiply(double a, double b) { return __dmul_rn(a, b); }
INLINE float truncated_remainder(float a, float b) { return fmodf(a, b); }
INLINE double truncated_remainder(double a, double b) { return fmod(a, b); }
INLINE float absolute(float a) { return fabsf(a); }
INLINE double absolute(double a) { return fabs(a); }

INLINE float infinity() { return __uint_as_float(0x7f800000); }
INLINE float not_a_number() { return __uint_as_float(0x7fffffff); }

// 1 + erf(x), as GELU has it, to within 3e-7 and with no branch. erfc(t) is 2 to a polynomial, which is a minimax fit
// of the absolute error, and falls for good beyond the fitted range.
INLINE float one_plus_erf(float x) {
  constexpr float TERMS[] = {3.164811e-4f, -1.1138252e-3f, -1.3202357e-3f, 0.028671918f,
                             -0.14864577f, -0.91838723f,   -1.6279103f};
  const float t = fabsf(x);
  float power = -2.8036158e-5f;
#pragma unroll
  for (const float term : TERMS) power = fmaf(power, t, term);
  const float tail = exp2f(power * t);
  return x < 0 ? tail : 2 - tail;
}

// A NaN on either side wins.
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// A float becomes a narrow integer by way of a wide one, so that it wraps as on a CPU instead of saturating.
template <class To, class From>
INLINE To convert(From value) {
  constexpr bool is_bool = To(2) == To(1);
  if constexpr (sizeof(To) < sizeof(Int32) && !is_bool) return To(Int32(value));
  else return To(value);
}

template <class To, class From>
INLINE To reinterpret_like(To, From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// Halves convert two at a time, in one instruction.

template <class T> constexpr bool IS_BFLOAT = false;
template <> constexpr bool IS_BFLOAT<BFloat> = true;

template <class T>
INLINE unsigned packed(float low, float high) {
  unsigned pair;
  if constexpr (IS_BFLOAT<T>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <int LANES, class T>
INLINE void store_narrowed(T* address, const Vector<float, LANES>& values) {
  Vector<unsigned, LANES / 2> pairs;
#pragma unroll
  for (int i = 0; i < LANES / 2; ++i) pairs[i] = packed<T>(values[2 * i], values[2 * i + 1]);
  store(reinterpret_cast<unsigned*>(address), pairs);
}

// Once for all uses: the compiler shares nothing that is computed from two `asm` statements in different branches.
template <int LANES, class T>
INLINE Vector<float, LANES> load_widened(const T* address) {
  const auto pairs = load<LANES / 2>(reinterpret_cast<const unsigned*>(address));
  Vector<float, LANES> values;
#pragma unroll
  for (int i = 0; i < LANES / 2; ++i) {
    if constexpr (IS_BFLOAT<T>) {
      values[2 * i] = __uint_as_float(pairs[i] << 16), values[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000);
    } else {
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
          : "=f"(values[2 * i]), "=f"(values[2 * i + 1])
          : "r"(pairs[i]));
    }
  }
  return values;
}

// Cuts a double to the digits of a float, the last of which is set if any were lost. Rounding that to half precision
// gives what rounding the double itself would.
INLINE double round_to_odd(double value) {
  constexpr Int64 LOST = (1ll << 29) - 1;
  const Int64 bits = __double_as_longlong(value);
  return __longlong_as_double(bits & LOST ? (bits & ~LOST) | (LOST + 1) : bits);
}
