// c (m × n) = a (m × k) · b (k × n) in fp16 with fp32 accumulators, for any GPU from compute capability 8.0.
//
// It is tensor_core with the three things that WMMA hides or lacks:
// - cp.async copies from global to shared memory with no stop in registers, STAGES - 1 k-tiles ahead of their use.
// - ldmatrix reads fragments from swizzled rows, with no bank conflict and no padding, and transposes b on the way.
// - mma.sync takes those fragments. The next ones are read while these are multiplied, even across the k-tile's
// barrier. A warp's WARP_M × WARP_N accumulators stay in registers. At 64 × 64, it reads eight fragments for 32 MMAs.
#include "sm80.cuh"

using Element = half;

#include "gemm/pad.cuh"
#include "gemm/partials.cuh"

constexpr int WARPS_ACROSS = TILE_N / WARP_N, THREADS = 32 * TILE_M / WARP_M * WARPS_ACROSS;
constexpr int PIECE = 8;  // values in 16 bytes
constexpr int DEPTHS = TILE_K / 16, DOWN = WARP_M / 16, ACROSS = WARP_N / 16;
static_assert(DEPTHS % 2 == 0);

template <int ROWS, int COLUMNS>
struct Swizzled {
    static constexpr int PIECES = COLUMNS / PIECE, PASS_ROWS = THREADS / PIECES, PASSES = ROWS / PASS_ROWS;
    static_assert(PIECES >= 4 && PASSES * PASS_ROWS == ROWS);
    uint4 pieces[ROWS][PIECES];

    // Pieces are shuffled within their row, so that those of one column in eight rows span all the banks.
    __device__ uint4* at(int row, int piece) { return &pieces[row][piece ^ (PIECES == 4 ? row / 2 % 4 : row % 8)]; }

    // Starts this thread's copies of the box at `corner`, with zeros beyond `rows` and `columns` of it. The passes are
    // dealt out over `turns` calls, to leave room between them for ldmatrix.
    __device__ void copy(const half* corner, int pitch, int rows, int columns, int turn, int turns) {
        const int y = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
        const half* from = corner + size_t(y) * pitch + piece * PIECE;
        const int rows_left = piece * PIECE < columns ? rows - y : 0;
#pragma unroll
        for (int pass = turn * PASSES / turns; pass < (turn + 1) * PASSES / turns; ++pass)
            ptx::cp_async(at(y + pass * PASS_ROWS, piece), from + size_t(pass * PASS_ROWS) * pitch,
                          pass * PASS_ROWS < rows_left ? 16 : 0);
    }
};

struct Stage {
    Swizzled<TILE_M, TILE_K> a;
    Swizzled<TILE_K, TILE_N> b;
};

union Shared {
    Stage stages[STAGES];
    half c[TILE_M][TILE_N + PIECE];
};
static_assert(sizeof(Shared) == STAGES * sizeof(Stage) && sizeof(Shared) <= 99 * 1024);

struct Fragments {
    uint32_t a[DOWN][4], b[ACROSS][4];

    __device__ void read(Stage& stage, int depth, int top, int left) {
        const int row = threadIdx.x % 16, piece = threadIdx.x / 16 % 2;
#pragma unroll
        for (int i = 0; i < DOWN; ++i)
            ptx::ldmatrix(a[i], stage.a.at(top + row, 2 * depth + piece) + 16 * i * stage.a.PIECES);
#pragma unroll
        for (int j = 0; j < ACROSS; ++j)
            ptx::ldmatrix_trans(b[j], stage.b.at(row, left / PIECE + 2 * j + piece) + 16 * depth * stage.b.PIECES);
    }

    __device__ void multiply(float (&acc)[DOWN][2 * ACROSS][4]) const {
#pragma unroll
        for (int j = 0; j < 2 * ACROSS; ++j)
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
                const int y = j % 2 ? DOWN - 1 - i : i;  // Going back and forth reuses a fragment at each turn.
                ptx::mma_m16n8k16(acc[y][j], a[y], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
            }
    }
};

// Copies a finished tile out in whole rows.
__device__ void store_tile(const Shared& shared, half* corner, int pitch, int rows, int columns) {
    if (pitch % PIECE == 0) {
        for (int i = threadIdx.x; i < rows * TILE_N / PIECE; i += THREADS) {
            const int y = i / (TILE_N / PIECE), x = i % (TILE_N / PIECE) * PIECE;
            if (x < columns)
                reinterpret_cast<uint4&>(corner[size_t(y) * pitch + x]) =
                    reinterpret_cast<const uint4&>(shared.c[y][x]);
        }
    } else {
        for (int i = threadIdx.x; i < rows * TILE_N; i += THREADS)
            if (i % TILE_N < columns)
                corner[size_t(i / TILE_N) * pitch + i % TILE_N] = shared.c[i / TILE_N][i % TILE_N];
    }
}

// A block takes tile blockIdx.x, and split blockIdx.y of k, which is `split_depth` deep. Tiles are numbered down the
// columns of a band that is BAND tiles high, so that those in progress share their operands in L2.
extern "C" __global__ void __launch_bounds__(THREADS)
    gemm(const half* a, const half* b, half* c, float* partials, int m, int n, int k, int a_pitch, int b_pitch,
         int split_depth) {
    extern __shared__ __align__(128) uint8_t memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    const int down = (m - 1) / TILE_M + 1, across = (n - 1) / TILE_N + 1;
    const int band = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x - band * across;
    const int height = min(BAND, down - band);
    const int row = (band + within % height) * TILE_M, column = within / height * TILE_N;
    const int top = threadIdx.x / 32 / WARPS_ACROSS * WARP_M, left = threadIdx.x / 32 % WARPS_ACROSS * WARP_N;
    const int start = blockIdx.y * split_depth, end = min(start + split_depth, k);

    const auto copy = [&](Stage& stage, int depth, int turn, int turns) {
        stage.a.copy(a + size_t(row) * a_pitch + depth, a_pitch, m - row, end - depth, turn, turns);
        stage.b.copy(b + size_t(depth) * b_pitch + column, b_pitch, end - depth, n - column, turn, turns);
    };
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; ++stage) {
        copy(shared.stages[stage], start + stage * TILE_K, 0, 1);
        ptx::cp_async_commit_group();
    }
    ptx::cp_async_wait_group<STAGES - 2>();
    __syncthreads();

    float acc[DOWN][2 * ACROSS][4] = {};
    Fragments fragments[2];
    fragments[0].read(shared.stages[0], 0, top, left);
    for (int depth = start, reading = 0, writing = STAGES - 1; depth < end; depth += TILE_K) {
#pragma unroll
        for (int i = 0; i < DEPTHS; ++i) {
            if (i == DEPTHS - 1) {
                // This k-tile's last fragments are in registers, so its stage is the next to be filled.
                ptx::cp_async_commit_group();
                ptx::cp_async_wait_group<STAGES - 2>();
                __syncthreads();
                writing = reading, reading = reading == STAGES - 1 ? 0 : reading + 1;
            }
            fragments[(i + 1) % 2].read(shared.stages[reading], (i + 1) % DEPTHS, top, left);
            if (i < DEPTHS - 1) copy(shared.stages[writing], depth + (STAGES - 1) * TILE_K, i, DEPTHS - 1);
            fragments[i % 2].multiply(acc);
        }
    }
    ptx::cp_async_wait_group();
    __syncthreads();

    float* partial = partials + blockIdx.y * partial_pitch(size_t(m) * n);
    const auto for_each_pair = [&](auto use) {
#pragma unroll
        for (int i = 0; i < 2 * DOWN; ++i)
#pragma unroll
            for (int j = 0; j < 2 * ACROSS; ++j)
                use(top + 8 * i + threadIdx.x % 32 / 4, left + 8 * j + threadIdx.x % 4 * 2, acc[i / 2][j][i % 2 * 2],
                    acc[i / 2][j][i % 2 * 2 + 1]);
    };
    if (gridDim.y > 1) {
        for_each_pair([&](int y, int x, float first, float second) {
            float* to = partial + size_t(row + y) * n + column + x;
            if (row + y < m && column + x < n) to[0] = first;
            if (row + y < m && column + x + 1 < n) to[1] = second;
        });
    } else {
        for_each_pair([&](int y, int x, float first, float second) {
            reinterpret_cast<uint32_t&>(shared.c[y][x]) = ptx::cvt_x2(first, second);
        });
        __syncthreads();
        store_tile(shared, c + size_t(row) * n + column, n, min(TILE_M, m - row), n - column);
    }
}
