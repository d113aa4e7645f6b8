// A batched matrix product, for any sizes.
//
// A block owns one tile of the result. It streams both operands through a ring of stages in shared memory, and at the
// end passes its sums through shared memory again, so that the epilogue sees whole rows. The kernel supplies three
// hooks: one to fetch each operand, and the epilogue. They are only ever called with indices inside the matrices.

// Each warp is a Core. WARPS_DEEP of them share a part of the tile, and split the STEP_BYTES of depth in each stage.
// The loop over the depth is written out UNROLLED times: once, or for each of its steps.
template <class Core, int WARPS_DOWN, int WARPS_ACROSS, int WARPS_DEEP, int STAGES, int STEP_BYTES, int UNROLLED,
          class Split = WholeDepth>
struct Matmul {
  using Sum = typename Core::Sum;
  static constexpr int ROWS = WARPS_DOWN * Core::ROWS, COLUMNS = WARPS_ACROSS * Core::COLUMNS;
  static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARPS_DEEP * 32;
  static constexpr int DEPTH = STEP_BYTES / sizeof(typename Core::T);
  static constexpr int SLICES = STEP_BYTES / MMA_BYTES / WARPS_DEEP;  // of a stage, for each warp
  static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * STEP_BYTES;
  static constexpr int GRANULE = 8;          // neighbouring rows or columns of one strand
  static constexpr int PITCH = COLUMNS + 8;  // of the staged sums, of which four rows of eight are written together

  Index rows, columns, depth;
  Index matrix, first_row, first_column;  // this block's tile
  Index first_k = 0, end_k;               // and its piece of the depth
  Split pieces;
  unsigned number, piece;  // of its tile among all, and of its piece among the tile's

  INLINE Matmul(unsigned block, bool is_batched, Index rows, Index columns, Index depth, Split pieces = {})
      : rows(rows), columns(columns), depth(depth), end_k(depth), pieces(pieces) {
    number = block / pieces.count, piece = block % pieces.count;
    if constexpr (Split::IS_SPLIT) {
      const Index steps = quotient(depth + DEPTH - 1, DEPTH);
      first_k = quotient(steps * piece, pieces.count) * DEPTH;
      end_k = smaller(quotient(steps * (piece + 1), pieces.count) * DEPTH, depth);
    }
    // Blocks go down a band of tiles before they go across, so that those which run together share both operands.
    constexpr unsigned BAND = 8;
    const unsigned across = quotient(columns + COLUMNS - 1, COLUMNS), down = quotient(rows + ROWS - 1, ROWS);
    // The first copies wait for this, and dividing by a dynamic size takes long. Few rows and one matrix skip that.
    if (down == 1) {
      matrix = is_batched ? number / across : 0;
      first_row = 0, first_column = Index(number - matrix * across) * COLUMNS;
      return;
    }
    matrix = 0;
    if (is_batched && number >= across * down) matrix = number / (across * down);
    const unsigned tile = number - matrix * across * down, top = tile / BAND / across * BAND;
    const unsigned height = min(BAND, down - top), in_band = tile - top * across;
    first_row = Index(top + in_band % height) * ROWS;
    first_column = Index(in_band / height) * COLUMNS;
  }

  // The epilogue is `(row, chunk, sums)`, for the WIDTH columns from `chunk * WIDTH` on. WIDTH divides `columns`.
  // The rows or else the columns may be several strands, interleaved. The epilogue then counts within one strand, and
  // gets a vector from each.
  // A core of integers may have a correction, `(row, column, sum, row's sum, column's sum, depth) -> sum`. It is
  // linear, so each layer of warps applies it to its own share, and the first one stands for the block's depth.
  template <int WIDTH, int STRANDS_DOWN, int STRANDS_ACROSS, class Left, class Right, class Epilogue, class... Correction>
  INLINE void run(const Left& left, const Right& right, const Epilogue& epilogue, const Correction&... correction) const {
    extern __shared__ __align__(128) char shared[];
    __builtin_assume(threadIdx.x < THREADS);
    using LeftTile = typename Core::template Stage<ROWS, DEPTH, Left::MAJOR>;
    using RightTile = typename Core::template Stage<COLUMNS, DEPTH, Right::MAJOR>;
    // A stage is so many bytes after the first.
    const auto left_tile = [&](unsigned stage) { return LeftTile{shared, stage}; };
    const auto right_tile = [&](unsigned stage) { return RightTile{shared + LeftTile::BYTES, stage}; };
    const auto fetch = [&](unsigned stage, Index k) {
      if (k < end_k) {
        start(left_tile(stage), left, first_row, rows, k);
        start(right_tile(stage), right, first_column, columns, k);
      }
      commit_copies();  // also when empty, so that the number of groups in flight stays the same
    };
    const unsigned warp = threadIdx.x / 32, layer = warp / (WARPS_DOWN * WARPS_ACROSS) % WARPS_DEEP;
    const int warp_row = warp / WARPS_ACROSS % WARPS_DOWN * Core::ROWS, warp_column = warp % WARPS_ACROSS * Core::COLUMNS;

#pragma unroll(is_plain<Left>() && is_plain<Right>() ? STAGES : 1)
    for (int ahead = 0; ahead < STAGES - 1; ++ahead) fetch(ahead * STAGE_BYTES, first_k + ahead * DEPTH);
    Core core;
    constexpr unsigned LAST = (STAGES - 1) * STAGE_BYTES;
    unsigned ready = 0, spent = LAST;
#pragma unroll(is_plain<Left>() && is_plain<Right>() ? UNROLLED : 1)
    for (Index k = first_k; k < end_k; k += DEPTH) {
      await_copies<STAGES - 2>();
      complete(left_tile(ready), left, first_row, rows, k);
      complete(right_tile(ready), right, first_column, columns, k);
      __syncthreads();  // `ready` has arrived for every thread, and none still reads `spent`
      fetch(spent, k + (STAGES - 1) * DEPTH);
      core.template accumulate<SLICES>(left_tile(ready), warp_row, right_tile(ready), warp_column, layer * SLICES);
      spent = ready;
      ready = ready == LAST ? 0 : ready + STAGE_BYTES;
    }
    if constexpr (sizeof...(Correction) > 0) {
      core.correct([&](int row, int column, auto... sums) {
        const Index whole_row = smaller(first_row + warp_row + row, rows - 1);
        const Index whole_column = smaller(first_column + warp_column + column, columns - 1);
        return (correction(whole_row, whole_column, sums..., layer == 0 ? end_k - first_k : 0), ...);
      });
    }
    __syncthreads();  // the stages are free: every copy was of a stage that has since been awaited
    Sum* staged = reinterpret_cast<Sum*>(shared);
    core.spill(staged + (layer * ROWS + warp_row) * PITCH + warp_column, PITCH);
    __syncthreads();
    if constexpr (Split::IS_SPLIT) {
      if (pieces.count > 1 && !hand_over(staged)) return;
    }
    finish<WIDTH, STRANDS_DOWN, STRANDS_ACROSS>(staged, epilogue);
  }

  // Whether the code that fetches an operand is short enough to repeat.
  template <class Source>
  static INLINE constexpr bool is_plain() {
    if constexpr (Source::IS_COMPRESSED) return false;
    else return Source::FETCH == Fetch::copies;
  }

  // A thread's share of filling a tile: before its copies arrive, and after.
  template <class Tile, class Source>
  INLINE void start(const Tile& tile, const Source& source, Index first, Index outers, Index k) const {
    if constexpr (Source::IS_COMPRESSED) source.template copy<THREADS>(tile, first, outers, k, depth);
    else if constexpr (Source::IS_PERIODIC)
      tile.template fill<THREADS>(source.step(quotient(k, DEPTH)), first, outers, 0, DEPTH);
    else tile.template fill<THREADS>(source, first, outers, k, depth);
  }
  template <class Tile, class Source>
  INLINE void complete(const Tile& tile, const Source& source, Index first, Index outers, Index k) const {
    if constexpr (Source::IS_COMPRESSED) source.template expand<typename Core::T, THREADS>(tile, first, outers, k, depth);
  }

  // Leaves this piece's sums for the tile's last block, and says whether that is this one.
  INLINE bool hand_over(const Sum* staged) const {
    constexpr int WIDTH = CHUNK_BYTES / sizeof(Sum), CHUNKS = COLUMNS / WIDTH;
    Sum* partial = pieces.partials + (number * pieces.count + piece) * (ROWS * COLUMNS);
    const int column = threadIdx.x % CHUNKS * WIDTH, height = smaller(ROWS, rows - first_row);
#pragma unroll 2
    for (int row = spread(threadIdx.x / CHUNKS); row < height; row += THREADS / CHUNKS) {
      pieces.write(partial + row * COLUMNS + column, add_layers<WARPS_DEEP, WIDTH>(staged + row * PITCH + column, ROWS * PITCH));
    }
    return pieces.is_last(number);
  }

  // The whole sums from one place in the tile on.
  template <int WIDTH>
  INLINE Vector<Sum, WIDTH> total(const Sum* staged, int row, int column) const {
    if constexpr (Split::IS_SPLIT) {
      const Sum* first = pieces.partials + (number * pieces.count * ROWS + row) * COLUMNS + column;
      if (pieces.count > 1) return pieces.template total<WIDTH>(first, ROWS * COLUMNS);
    }
    return add_layers<WARPS_DEEP, WIDTH>(staged + row * PITCH + column, ROWS * PITCH);
  }

  // A row of 16 sums has half of the banks, and shares none with the row after the next.
  static INLINE unsigned spread(unsigned row) { return COLUMNS > 16 ? row : row / 4 * 4 + row % 2 * 2 + row / 2 % 2; }

  template <int WIDTH, int DOWN, int ACROSS, class Epilogue>
  INLINE void finish(const Sum* staged, const Epilogue& epilogue) const {
    // A strand has only a share of the banks in each row, so the threads that read together take ACROSS rows.
    constexpr int CHUNKS = COLUMNS / ACROSS / WIDTH, BANKS = 128 / sizeof(Sum) / WIDTH / ACROSS;
    constexpr int RUN = CHUNKS < BANKS ? CHUNKS : BANKS;
    static_assert(CHUNKS % RUN == 0 && THREADS % (CHUNKS * ACROSS) == 0 && ROWS % (GRANULE * DOWN) == 0);
    const unsigned thread = threadIdx.x;
    const int column = (thread / (RUN * ACROSS) % (CHUNKS / RUN) * RUN + thread % RUN) * WIDTH;
    const int top = spread(thread / (CHUNKS * ACROSS) * ACROSS + thread / RUN % ACROSS);
    const Index whole_column = quotient(first_column, ACROSS) + column;
    if (residue(columns, COLUMNS) != 0 && whole_column >= quotient(columns, ACROSS)) return;
    const int height = quotient(smaller(ROWS, rows - first_row), DOWN);
#pragma unroll 2
    for (int row = top; row < height; row += THREADS / CHUNKS) {
      Vector<Sum, WIDTH> sums[DOWN * ACROSS];
#pragma unroll
      for (int strand = 0; strand < DOWN * ACROSS; ++strand) {
        const int down = DOWN > 1 ? strand * GRANULE : 0, across = ACROSS > 1 ? strand * GRANULE : 0;
        sums[strand] = total<WIDTH>(staged, interleaved<DOWN>(row) + down, interleaved<ACROSS>(column) + across);
      }
      epilogue(quotient(first_row, DOWN) + row, quotient(whole_column, WIDTH), sums);
      if (THREADS / CHUNKS >= ROWS / DOWN) break;  // which the compiler cannot tell
    }
  }

  // Where a position of the first strand lies.
  template <int STRANDS>
  static INLINE unsigned interleaved(unsigned position) {
    return position / GRANULE * GRANULE * STRANDS + position % GRANULE;
  }
};

// Starts to bring a small input into the cache, for a hook that is going to read it bit by bit.
template <unsigned BYTES>
INLINE void warm(const void* input) {
#pragma unroll 1
  for (unsigned offset = threadIdx.x * 32; offset < BYTES; offset += blockDim.x * 32) {
    asm volatile("prefetch.global.L1 [%0];" : : "l"(__cvta_generic_to_global(input) + offset));
  }
}
