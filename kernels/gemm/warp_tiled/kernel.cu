// c (m × n) = a (m × k) · b (k × n) in fp32. A multiprocessor issues one instruction a cycle on each scheduler, so the
// aim is that nearly all of them are multiply-adds, and that none waits.
//
// - A thread sums THREAD_M × THREAD_N outputs, as squares of 4 × 4 spread over its warp's tile. One step of k is then
//   six 16-byte loads, free of bank conflicts, for 128 multiply-adds.
// - Slices of a and b arrive in a ring of STAGES buffers by cp.async, which passes no register. a is transposed on
//   the way, so the operands need no preparation.
// - The operands of the next step load during the arithmetic of this one, across the block's barrier too.
// - The main loop tests no bounds. Rows and columns past the edge repeat the last one and are never stored, and the
//   slice that k does not fill comes first.
#include "gemm/tiles.cuh"
#include "ptx.cuh"

constexpr int LANES_M = THREAD_M >= THREAD_N ? 4 : 8, LANES_N = 32 / LANES_M;
constexpr int WARP_M = LANES_M * THREAD_M, WARP_N = LANES_N * THREAD_N;
constexpr int THREADS = TILE_M * TILE_N / (THREAD_M * THREAD_N);
constexpr int BLOCKS_PER_MULTIPROCESSOR = 32768 / (TILE_M * TILE_N);  // Sums take half of its registers.
static_assert(TILE_M % WARP_M == 0 && TILE_N % WARP_N == 0 && TILE_K % 8 == 0 && STAGES >= 2);

struct Slice {
    float a[TILE_K][TILE_M + 4];  // The padding spreads a warp's 8 depths × 4 rows over all banks.
    float b[TILE_K][TILE_N];
};

// One thread's share of copying slice after slice. It takes b in pieces of WIDTH floats.
template <int WIDTH>
struct Copier {
    static constexpr int A_ROWS = THREADS / 8, B_ROWS = THREADS * WIDTH / TILE_N;  // that the block copies at once
    static_assert(B_ROWS >= 1 && TILE_K % B_ROWS == 0);
    const int a_row = threadIdx.x / 8, a_depth = threadIdx.x % 8;
    const int b_depth = threadIdx.x / (TILE_N / WIDTH), b_column = threadIdx.x % (TILE_N / WIDTH) * WIDTH;
    const float *a_from[TILE_M / A_ROWS], *b_from;
    const int n;

    __device__ Copier(const float* a, const float* b, Corner corner, int start, int m, int n, int k) : n(n) {
#pragma unroll
        for (int i = 0; i < TILE_M / A_ROWS; ++i)
            a_from[i] = a + size_t(min(corner.row + a_row + i * A_ROWS, m - 1)) * k + start + a_depth;
        b_from = b + ptrdiff_t(start + b_depth) * n + min(corner.column + b_column, n - WIDTH);
    }

    // Depths below `blank` become zeros.
    __device__ void copy_next(Slice& slice, int blank = 0) {
#pragma unroll
        for (int i = 0; i < TILE_M / A_ROWS; ++i) {
#pragma unroll
            for (int depth = 0; depth < TILE_K; depth += 8)
                copy_async<4>(&slice.a[a_depth + depth][a_row + i * A_ROWS], a_from[i] + depth,
                              a_depth + depth >= blank);
            a_from[i] += TILE_K;
        }
#pragma unroll
        for (int depth = 0; depth < TILE_K; depth += B_ROWS) {
            copy_async<4 * WIDTH>(&slice.b[b_depth + depth][b_column], b_from, b_depth + depth >= blank);
            b_from += size_t(B_ROWS) * n;
        }
    }
};

// A thread's values at one depth: runs of four, with the other lanes' runs between them.
template <int LANES, int COUNT>
__device__ inline void load_runs(float (&values)[COUNT], const float* first) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4)
        reinterpret_cast<float4&>(values[i]) = *reinterpret_cast<const float4*>(first + i * LANES);
}

__device__ inline void add_outer_product(float (&sums)[THREAD_M][THREAD_N], const float (&a)[THREAD_M],
                                         const float (&b)[THREAD_N]) {
#if ORDER < 2
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
        for (int step = 0; step < THREAD_N; ++step) {
            const int j = ORDER == 0 && i % 2 ? THREAD_N - 1 - step : step;
            sums[i][j] = fmaf(a[i], b[j], sums[i][j]);
        }
    }
#else
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) {
#pragma unroll
        for (int step = 0; step < THREAD_M; ++step) {
            const int i = ORDER == 2 && j % 2 ? THREAD_M - 1 - step : step;
            sums[i][j] = fmaf(a[i], b[j], sums[i][j]);
        }
    }
#endif
}

template <int WIDTH>
__device__ inline void store(const float (&sums)[THREAD_M][THREAD_N], float* c, Corner first, int m, int n) {
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
        for (int j = 0; j < THREAD_N; j += WIDTH) {
            const int row = first.row + i / 4 * 4 * LANES_M + i % 4,
                      column = first.column + j / 4 * 4 * LANES_N + j % 4;
            if (row >= m || column >= n) continue;
            float* to = c + size_t(row) * n + column;
            if constexpr (WIDTH == 4)
                *reinterpret_cast<float4*>(to) = {sums[i][j] + 0.0f, sums[i][j + 1] + 0.0f, sums[i][j + 2] + 0.0f,
                                                  sums[i][j + 3] + 0.0f};
            else
                *to = sums[i][j];
        }
    }
}

template <int WIDTH>
__device__ inline void multiply(const float* a, const float* b, float* c, int m, int n, int k) {
    extern __shared__ __align__(16) Slice ring[];
    const Corner corner = tile_corner(n);
    // Lanes 2i and 2i + 1 read the same run of one operand, and lanes i and i + 2 of the other. Shared memory
    // serves such a load in two cycles and not four.
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int of_four = lane % 2 + lane / 16 * 2, of_eight = lane / 2 % 8;
    const int row = warp / (TILE_N / WARP_N) * WARP_M + 4 * (LANES_M == 4 ? of_four : of_eight);
    const int column = warp % (TILE_N / WARP_N) * WARP_N + 4 * (LANES_M == 4 ? of_eight : of_four);

    const int slices = (k + TILE_K - 1) / TILE_K, blank = slices * TILE_K - k;
    Copier<WIDTH> copier(a, b, corner, -blank, m, n, k);
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; ++stage) {
        if (stage < slices) copier.copy_next(ring[stage], stage == 0 ? blank : 0);
        commit_copies();
    }
    wait_for_copies<STAGES - 2>();
    __syncthreads();

    float sums[THREAD_M][THREAD_N] = {};
    alignas(16) float a_values[2][THREAD_M], b_values[2][THREAD_N];
    load_runs<LANES_M>(a_values[0], &ring[0].a[0][row]);
    load_runs<LANES_N>(b_values[0], &ring[0].b[0][column]);
    int reading = 0, filling = STAGES - 1;
    for (int left = slices; left > 0; --left) {
#pragma unroll
        for (int depth = 0; depth < TILE_K; ++depth) {
            if (depth == TILE_K - 1) {
                wait_for_copies<STAGES - 2>();
                __syncthreads();
                filling = reading;
                reading = reading == STAGES - 1 ? 0 : reading + 1;
            }
            const int next = (depth + 1) % TILE_K;
            load_runs<LANES_M>(a_values[next % 2], &ring[reading].a[next][row]);
            load_runs<LANES_N>(b_values[next % 2], &ring[reading].b[next][column]);
            if (depth == 0) {
                if (left >= STAGES) copier.copy_next(ring[filling]);
                commit_copies();
            }
            add_outer_product(sums, a_values[depth % 2], b_values[depth % 2]);
        }
    }
    store<WIDTH>(sums, c, {corner.row + row, corner.column + column}, m, n);
}

// For n a multiple of 4, where the rows of b and c are aligned for 16-byte accesses.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    multiply<4>(a, b, c, m, n, k);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    gemm_any_width(const float* a, const float* b, float* c, int m, int n, int k) {
    multiply<1>(a, b, c, m, n, k);
}
