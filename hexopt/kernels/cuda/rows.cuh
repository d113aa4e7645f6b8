// What the threads of a team do together. Every thread of the block must make each call.
//
// A team is THREADS threads that lie ABREAST apart, so that ABREAST teams interleave. Both are powers of two, and
// together they are part of a warp or a whole block.

template <class T>
INLINE T exchange(T value, int distance) {
  if constexpr (sizeof(T) < sizeof(int)) return T(__shfl_xor_sync(~0u, int(value), distance));
  else return __shfl_xor_sync(~0u, value, distance);
}

INLINE float exchange(float value, int distance) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(distance));
  return other;
}

// Folds one value from each thread. Each gets the same result, to the last bit.
template <int THREADS, int ABREAST, class T, class Combine>
INLINE T fold_team(T value, Combine combine) {
  constexpr int SPAN = THREADS * ABREAST, WARPS = SPAN / 32;
#pragma unroll
  for (int distance = (SPAN < 32 ? SPAN : 32) / 2; distance >= ABREAST; distance /= 2) {
    value = combine(value, exchange(value, distance));
  }
  if constexpr (WARPS > 1) {
    // Each call brings a `Combine` type of its own, and so an array of its own: no second barrier is needed.
    __shared__ T of_warp[WARPS][ABREAST];
    if (threadIdx.x % 32 < ABREAST) of_warp[threadIdx.x / 32][threadIdx.x % ABREAST] = value;
    __syncthreads();
    // Each warp now folds all of those, with as many threads as it has of each team.
    constexpr int SHARERS = WARPS < 32 / ABREAST ? WARPS : 32 / ABREAST;
    const int first = threadIdx.x / ABREAST % SHARERS;
    value = of_warp[first][threadIdx.x % ABREAST];
#pragma unroll
    for (int warp = SHARERS; warp < WARPS; warp += SHARERS) {
      value = combine(value, of_warp[first + warp][threadIdx.x % ABREAST]);
    }
    value = fold_team<SHARERS, ABREAST>(value, combine);
  }
  return value;
}
