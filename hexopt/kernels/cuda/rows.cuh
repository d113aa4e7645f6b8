// Folding one value from each thread of a team. Every thread of the block must make the call.

template <class T>
INLINE T exchange(T value, int distance) {
  if constexpr (sizeof(T) < sizeof(int)) return T(__shfl_xor_sync(~0u, int(value), distance));
  else return __shfl_xor_sync(~0u, value, distance);
}

// A team is a power of two of neighbouring threads: part of a warp, or a whole block. Each gets the result.
template <int THREADS, class T, class Combine>
INLINE T fold_team(T value, Combine combine) {
#pragma unroll
  for (int distance = (THREADS < 32 ? THREADS : 32) / 2; distance > 0; distance /= 2) {
    value = combine(value, exchange(value, distance));
  }
  if constexpr (THREADS > 32) {
    constexpr int WARPS = THREADS / 32;
    __shared__ T of_warp[WARPS];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    // Each call brings a `Combine` type of its own, and so an array of its own: no second barrier is needed.
    value = fold_team<WARPS>(of_warp[threadIdx.x % WARPS], combine);
  }
  return value;
}
