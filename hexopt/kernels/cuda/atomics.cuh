// The primitives that a scatter applies to global memory, for types of 32 and 64 bits.

template <class T> constexpr bool IS_INTEGER = T(1) / T(2) == T(0);

// For what has no instruction: tries until no other thread has come between the read and the write.
template <class T, class Change>
INLINE void atomic_change(T* place, Change change) {
  using Bits = Word<sizeof(T)>;
  union {
    Bits bits;
    T value;
  } found, changed;
  Bits expected;
  found.bits = *reinterpret_cast<volatile Bits*>(place);
  do {
    expected = found.bits;
    changed.value = change(found.value);
    if (changed.bits == expected) return;
    found.bits = atomicCAS(reinterpret_cast<Bits*>(place), expected, changed.bits);
  } while (found.bits != expected);
}

template <class T>
INLINE void atomic_add(T* place, T value) {
  if constexpr (IS_INTEGER<T>) atomicAdd(reinterpret_cast<Word<sizeof(T)>*>(place), Word<sizeof(T)>(value));
  else atomicAdd(place, value);
}

template <class T>
INLINE void atomic_multiply(T* place, T value) {
  atomic_change(place, [=](T old) { return multiply(old, value); });
}

template <class T>
INLINE void atomic_maximum(T* place, T value) {
  if constexpr (IS_INTEGER<T>) atomicMax(place, value);
  else atomic_change(place, [=](T old) { return maximum(old, value); });
}

template <class T>
INLINE void atomic_minimum(T* place, T value) {
  if constexpr (IS_INTEGER<T>) atomicMin(place, value);
  else atomic_change(place, [=](T old) { return minimum(old, value); });
}
