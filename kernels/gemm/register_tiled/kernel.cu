// With one accumulator a thread, every multiply-add needs two values from shared memory, and those loads set the pace.
// Here a thread holds 8 × 8 accumulators. For each value of k it reads 8 values of a and 8 of b, and adds their outer
// product: 16 values for 64 multiply-adds.
#ifndef TILE_M  // variant.toml sets these, for the host side too.
#define TILE_M 128
#define TILE_N 128
#define THREADS 256
#endif

constexpr int TILE_K = 16, SPAN = 8;
constexpr int ACROSS = TILE_N / SPAN;  // threads
static_assert(THREADS == TILE_M / SPAN * ACROSS);

// Zeros outside a matrix add nothing to a sum, so a tile may hang over the edge.
__device__ inline float element_or_zero(const float* matrix, int row, int column, int rows, int columns) {
    return row < rows && column < columns ? matrix[size_t(row) * columns + column] : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE_M][TILE_K], b_tile[TILE_K][TILE_N];
    const int tiles_across = (n + TILE_N - 1) / TILE_N;
    const int top = blockIdx.x / tiles_across * TILE_M, left = blockIdx.x % tiles_across * TILE_N;
    // The thread's rows are y, y + 1, ... and its columns x, x + ACROSS, ..., so that a warp reads b_tile and writes c
    // in unbroken runs.
    const int y = threadIdx.x / ACROSS * SPAN, x = threadIdx.x % ACROSS;

    float acc[SPAN][SPAN] = {};
    for (int start = 0; start < k; start += TILE_K) {
        for (int first = 0; first < TILE_M * TILE_K; first += THREADS) {
            const int row = (first + threadIdx.x) / TILE_K, depth = threadIdx.x % TILE_K;
            a_tile[row][depth] = element_or_zero(a, top + row, start + depth, m, k);
        }
        for (int first = 0; first < TILE_K * TILE_N; first += THREADS) {
            const int depth = (first + threadIdx.x) / TILE_N, column = threadIdx.x % TILE_N;
            b_tile[depth][column] = element_or_zero(b, start + depth, left + column, k, n);
        }
        __syncthreads();
        for (int depth = 0; depth < TILE_K; ++depth) {
            float a_values[SPAN], b_values[SPAN];
            for (int i = 0; i < SPAN; ++i) a_values[i] = a_tile[y + i][depth];
            for (int j = 0; j < SPAN; ++j) b_values[j] = b_tile[depth][x + j * ACROSS];
            for (int i = 0; i < SPAN; ++i)
                for (int j = 0; j < SPAN; ++j) acc[i][j] += a_values[i] * b_values[j];
        }
        __syncthreads();
    }

    // Unrolled, because registers cannot be indexed at run time.
#pragma unroll
    for (int i = 0; i < SPAN; ++i) {
#pragma unroll
        for (int j = 0; j < SPAN; ++j) {
            const int row = top + y + i, column = left + x + j * ACROSS;
            if (row < m && column < n) c[size_t(row) * n + column] = acc[i][j];
        }
    }
}
