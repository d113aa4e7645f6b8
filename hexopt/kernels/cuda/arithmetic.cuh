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

// Cuts a double to the digits of a float, the last of which is set if any were lost. Rounding that to half precision
// gives what rounding the double itself would.
INLINE double round_to_odd(double value) {
  constexpr Int64 LOST = (1ll << 29) - 1;
  const Int64 bits = __double_as_longlong(value);
  return __longlong_as_double(bits & LOST ? (bits & ~LOST) | (LOST + 1) : bits);
}
