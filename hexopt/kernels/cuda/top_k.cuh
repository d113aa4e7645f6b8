// Sorting and merging values with their indices.

// A strict order: NaN is the largest value, and of equal values the one with the lower index comes first.
template <bool LARGEST, class T, class Place>
INLINE bool precedes(T a, Place a_index, T b, Place b_index) {
  const bool above = a > b || (a != a && b == b), below = a < b || (a == a && b != b);
  return above || below ? above == LARGEST : a_index < b_index;
}

// A bitonic sort of each TILE of two arrays in shared memory. Every thread of the block must make the call.
template <bool LARGEST, int TILE, int THREADS, class T, int SLOTS>
INLINE void sort_tiles(T (&values)[SLOTS], Uint16 (&places)[SLOTS]) {
#pragma unroll 1
  for (int sorted = 2; sorted <= TILE; sorted *= 2) {
#pragma unroll 1
    for (int distance = sorted / 2; distance > 0; distance /= 2) {
      __syncthreads();
#pragma unroll
      for (int turn = 0; turn < SLOTS / 2 / THREADS; ++turn) {
        const int pair = turn * THREADS + threadIdx.x;
        const int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        const bool forward = (low & sorted & (TILE - 1)) == 0;
        const T a = values[low], b = values[high];
        const Uint16 a_place = places[low], b_place = places[high];
        if (precedes<LARGEST>(b, b_place, a, a_place) == forward) {
          values[low] = b, places[low] = b_place;
          values[high] = a, places[high] = a_place;
        }
      }
    }
  }
  __syncthreads();
}

// How many elements of a sorted run precede a given one.
template <bool LARGEST, class Stored, class T>
INLINE Index count_ahead(const Stored* values, const Int64* indices, Index length, T value, Int64 index) {
  Index low = 0, high = length;
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (precedes<LARGEST>(T(values[middle]), indices[middle], value, index)) low = middle + 1;
    else high = middle;
  }
  return low;
}
