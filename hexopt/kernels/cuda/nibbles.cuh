// Four-bit integers, which are only ever read. As in an ONNX file, the even one of a pair is the low half of its byte.

template <bool SIGNED>
struct NibblePair {
  Uint8 bits;
};
using Int4 = NibblePair<true>;
using Uint4 = NibblePair<false>;

template <bool SIGNED>
INLINE int nibble_in(Uint32 word, int position) {
  return SIGNED ? int(word << (28 - 4 * position)) >> 28 : word >> 4 * position & 15;
}

template <bool SIGNED>
INLINE int nibble(const NibblePair<SIGNED>* pairs, Index offset) {
  return nibble_in<SIGNED>(pairs[quotient(offset, 2)].bits, offset & 1);
}

template <bool SIGNED, int LANES>
struct Nibbles {
  Vector<Uint8, LANES / 2> pairs;
  INLINE int operator[](int lane) const { return nibble_in<SIGNED>(pairs[lane / 2], lane % 2); }
};

template <int LANES, bool SIGNED>
INLINE Nibbles<SIGNED, LANES> load_nibbles(const NibblePair<SIGNED>* first) {
  return {load<LANES / 2>(&first->bits)};
}
