// A batched matrix product on tensor cores, for any sizes: TF32, float16 or bfloat16 operands, float32 sums.
//
// A block owns one tile of the result. It streams both operands through a ring of stages in shared memory, and at the
// end passes its sums through shared memory again, so that the epilogue sees whole rows. The kernel supplies three
// hooks: one to fetch each operand, and the epilogue. They are only ever called with indices inside the matrices.

constexpr int STEP_BYTES = 128;  // of depth in one stage

template <class T, int ROWS, int COLUMNS, int WARPS_DOWN, int WARPS_ACROSS, int STAGES>
struct Matmul {
  static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * 32;
  static constexpr int DEPTH = STEP_BYTES / sizeof(T);
  static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * STEP_BYTES;
  static constexpr int DOWN = ROWS / WARPS_DOWN / 16, ACROSS = COLUMNS / WARPS_ACROSS / 16;  // fragments for each warp
  using Sums = float[DOWN][ACROSS * 2][4];

  Index rows, columns, depth;
  Index matrix, first_row, first_column;  // this block's tile
  int warp_row, warp_column;              // this warp's corner in it

  INLINE Matmul(unsigned block, Index rows, Index columns, Index depth) : rows(rows), columns(columns), depth(depth) {
    const unsigned across = quotient(columns + COLUMNS - 1, COLUMNS), down = quotient(rows + ROWS - 1, ROWS);
    first_column = Index(block % across) * COLUMNS;
    first_row = Index(block / across % down) * ROWS;
    matrix = block / across / down;
    warp_row = threadIdx.x / 32 / WARPS_ACROSS * DOWN * 16;
    warp_column = threadIdx.x / 32 % WARPS_ACROSS * ACROSS * 16;
  }

  // The epilogue is `(row, chunk, sums)`, for the WIDTH columns from `chunk * WIDTH` on. WIDTH divides `columns`.
  template <int WIDTH, class Left, class Right, class Epilogue>
  INLINE void run(const Left& left, const Right& right, const Epilogue& epilogue) const {
    extern __shared__ __align__(128) char shared[];
    using LeftTile = Tile<T, ROWS, DEPTH, Left::MAJOR>;
    using RightTile = Tile<T, COLUMNS, DEPTH, Right::MAJOR>;
    const auto left_tile = [&](int stage) { return LeftTile{shared + stage * STAGE_BYTES}; };
    const auto right_tile = [&](int stage) { return RightTile{shared + stage * STAGE_BYTES + ROWS * STEP_BYTES}; };
    const auto fetch = [&](int stage, Index k) {
      if (k < depth) {
        left_tile(stage).template fill<THREADS>(left, first_row, rows, k, depth);
        right_tile(stage).template fill<THREADS>(right, first_column, columns, k, depth);
      }
      commit_copies();  // also when empty, so that the number of groups in flight stays the same
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, stage * DEPTH);
    Sums sums = {};
    int ready = 0, spent = STAGES - 1;
#pragma unroll 1
    for (Index k = 0; k < depth; k += DEPTH) {
      await_copies<STAGES - 2>();
      __syncthreads();  // `ready` has arrived for every thread, and none still reads `spent`
      fetch(spent, k + (STAGES - 1) * DEPTH);
      accumulate(sums, left_tile(ready), right_tile(ready));
      spent = ready;
      ready = ready == STAGES - 1 ? 0 : ready + 1;
    }
    __syncthreads();  // the stages are free: every copy was of a stage that has since been awaited
    finish<WIDTH>(sums, reinterpret_cast<float*>(shared), epilogue);
  }

  template <class LeftTile, class RightTile>
  INLINE void accumulate(Sums& sums, const LeftTile& left, const RightTile& right) const {
#pragma unroll
    for (int slice = 0; slice < STEP_BYTES / MMA_BYTES; ++slice) {
      Fragment rights[ACROSS];
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) rights[j] = right.fragment(warp_column + j * 16, slice);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
        const Fragment lefts = left.fragment(warp_row + i * 16, slice);
#pragma unroll
        for (int j = 0; j < ACROSS * 2; ++j) {
          mma<T>(sums[i][j], lefts, rights[j / 2].part[j % 2], rights[j / 2].part[j % 2 + 2]);
        }
      }
    }
  }

  template <int WIDTH, class Epilogue>
  INLINE void finish(const Sums& sums, float* staged, const Epilogue& epilogue) const {
    constexpr int PITCH = COLUMNS + 8;  // four rows of eight sums are written together
    static_assert(ROWS * PITCH * sizeof(float) <= STAGES * STAGE_BYTES);
    const int lane = threadIdx.x % 32;
    float* corner = staged + (warp_row + lane / 4) * PITCH + warp_column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
#pragma unroll
      for (int j = 0; j < ACROSS * 2; ++j) {
        const float* pair = sums[i / 2][j] + i % 2 * 2;
        *reinterpret_cast<float2*>(corner + i * 8 * PITCH + j * 8) = make_float2(pair[0], pair[1]);
      }
    }
    __syncthreads();

    constexpr int CHUNKS = COLUMNS / WIDTH;
    static_assert(THREADS % CHUNKS == 0);
    const int column = threadIdx.x % CHUNKS * WIDTH;
    if (first_column + column >= columns) return;
    const int height = smaller(ROWS, rows - first_row);
#pragma unroll 2
    for (int row = threadIdx.x / CHUNKS; row < height; row += THREADS / CHUNKS) {
      epilogue(first_row + row, quotient(first_column + column, WIDTH), load<WIDTH>(staged + row * PITCH + column));
    }
  }
};
