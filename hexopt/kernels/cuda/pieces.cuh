// Split-K in one launch. Several blocks each sum a piece of a tile's depth, and leave their sums in global memory. The
// last to arrive adds them all in the order of the pieces, so the result does not depend on which that is.

// The only piece.
struct WholeDepth {
  static constexpr bool IS_SPLIT = false;
  static constexpr unsigned count = 1;
};

template <class Sum>
struct Pieces {
  static constexpr bool IS_SPLIT = true;
  unsigned count;     // for each tile; if it is 1, there is no memory behind the pointers
  Sum* partials;      // a tile for each block
  unsigned* tickets;  // one for each tile; 0 before the launch and after it

  // All the threads of a block ask, once they have stored their sums. The barriers extend one thread's fences to all.
  INLINE bool is_last(unsigned tile) const {
    __syncthreads();
    unsigned earlier = 0;
    if (threadIdx.x == 0) {
      __threadfence();
      earlier = atomicInc(tickets + tile, count - 1);
      __threadfence();
    }
    return __syncthreads_or(earlier == count - 1);
  }

  // The total of the sums at one place in each piece's tile.
  template <int WIDTH>
  INLINE Vector<Sum, WIDTH> total(const Sum* first, int apart) const {
    Vector<Sum, WIDTH> sums = read<WIDTH>(first);
#pragma unroll 4
    for (unsigned piece = 1; piece < count; ++piece) {
      const Vector<Sum, WIDTH> part = read<WIDTH>(first + piece * apart);
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) sums[i] += part[i];
    }
    return sums;
  }

  // In one instruction, which a plain store is not sure to be.
  template <int WIDTH>
  static INLINE void write(Sum* address, const Vector<Sum, WIDTH>& sums) {
    __stcg(reinterpret_cast<uint4*>(address), sums.pieces[0]);
  }

  // From L2, where the other multiprocessors have written.
  template <int WIDTH>
  static INLINE Vector<Sum, WIDTH> read(const Sum* address) {
    Vector<Sum, WIDTH> sums;
    sums.pieces[0] = __ldcg(reinterpret_cast<const typename Vector<Sum, WIDTH>::Piece*>(address));
    return sums;
  }
};
