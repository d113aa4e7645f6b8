// What every user of wgmma needs. It is an instruction of sm_90a, which four warps execute together, asynchronously.

// Of a matrix in shared memory, in slabs of swizzled lines of SPAN bytes. The next slab is LEADING bytes on.
// Its low bits count in 16 bytes, so adding to it moves the matrix.
template <int SPAN, int LEADING>
INLINE Uint64 matrix_descriptor(unsigned address) {
  constexpr Uint64 SWIZZLE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : SPAN == 32 ? 3 : 0;
  constexpr Uint64 STRIDE = 8 * SPAN;  // to the next eight lines
  return SWIZZLE << 62 | STRIDE / 16 << 32 | LEADING / 16 << 16 | address % (1 << 18) / 16;
}

// Without this, wgmma and TMA may not see what this thread has written to shared memory.
INLINE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The compiler does not know that wgmma uses its registers after it has returned. No use of one moves across this.
INLINE void hold(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void hold(unsigned& part) { asm volatile("" : "+r"(part)::"memory"); }
INLINE void hold(Fragment& fragment) {
#pragma unroll
  for (unsigned& part : fragment.part) hold(part);
}
template <class T, int COUNT>
INLINE void hold(T (&registers)[COUNT]) {
#pragma unroll
  for (T& each : registers) hold(each);
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
