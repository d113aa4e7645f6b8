// A step of a scan by a team, as `rows.cuh` describes it. Every thread of the block must make the call.

// Each thread brings LANES neighbouring terms, which become their running totals. `carry` is the total of all earlier
// steps, and takes in this one.
template <int THREADS, int ABREAST, bool EXCLUSIVE, class T, int LANES, class Combine>
INLINE void scan_team(T (&terms)[LANES], T& carry, T neutral, Combine combine) {
  constexpr int SPAN = THREADS * ABREAST, WARPS = SPAN / 32, IN_WARP = SPAN < 32 ? SPAN : 32;
  const int place = threadIdx.x % IN_WARP, team = threadIdx.x % ABREAST;
#pragma unroll
  for (int lane = 1; lane < LANES; ++lane) terms[lane] = combine(terms[lane - 1], terms[lane]);

  // The totals within the warp, up to this thread and up to the one before.
  T through = terms[LANES - 1], before = neutral;
#pragma unroll
  for (int distance = ABREAST; distance < IN_WARP; distance *= 2) {
    const T lower = __shfl_up_sync(~0u, through, distance);
    if (place >= distance) {
      through = combine(lower, through);
      before = combine(lower, before);
    }
  }

  T start = carry;
  if constexpr (WARPS > 1) {
    __shared__ T of_warp[WARPS][ABREAST];
    if (place >= 32 - ABREAST) of_warp[threadIdx.x / 32][team] = through;
    __syncthreads();
    // Summed apart from the carry, which then is rounded only once in each step.
    T step = neutral;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      if (warp == threadIdx.x / 32) before = combine(step, before);
      step = combine(step, of_warp[warp][team]);
    }
    carry = combine(carry, step);
    __syncthreads();
  } else {
    carry = combine(carry, __shfl_sync(~0u, through, IN_WARP - ABREAST + team, IN_WARP));
  }

  start = combine(start, before);
#pragma unroll
  for (int lane = LANES - 1; lane >= 0; --lane) {
    terms[lane] = lane < int(EXCLUSIVE) ? start : combine(start, terms[lane - EXCLUSIVE]);
  }
}
