// With one sum a thread, every multiply-add needs two values from shared memory, and those loads set the pace.
// Here a thread holds 8 × 8 sums. For each step of k it reads 8 values of a and 8 of b, and adds their outer
// product: 16 values for 64 multiply-adds.
#include "gemm/tiles.cuh"

constexpr int TILE_K = 16, SPAN = 8;
constexpr int ACROSS = TILE_N / SPAN;  // threads
static_assert(THREADS == TILE_M / SPAN * ACROSS);

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE_M][TILE_K], b_tile[TILE_K][TILE_N];
    const Corner corner = tile_corner(n);
    // The thread's rows are y, y + 1, ... and its columns x, x + ACROSS, ..., so that a warp reads b_tile and writes c
    // in unbroken runs.
    const int y = threadIdx.x / ACROSS * SPAN, x = threadIdx.x % ACROSS;

    float sums[SPAN][SPAN] = {};
    for (int start = 0; start < k; start += TILE_K) {
        for (int step = 0; step < TILE_M * TILE_K; step += THREADS) {
            const int row = (step + threadIdx.x) / TILE_K, depth = threadIdx.x % TILE_K;
            a_tile[row][depth] = element_or_zero(a, corner.row + row, start + depth, m, k);
        }
        for (int step = 0; step < TILE_K * TILE_N; step += THREADS) {
            const int depth = (step + threadIdx.x) / TILE_N, column = threadIdx.x % TILE_N;
            b_tile[depth][column] = element_or_zero(b, start + depth, corner.column + column, k, n);
        }
        __syncthreads();
        for (int depth = 0; depth < TILE_K; ++depth) {
            float a_values[SPAN], b_values[SPAN];
            for (int i = 0; i < SPAN; ++i) a_values[i] = a_tile[y + i][depth];
            for (int j = 0; j < SPAN; ++j) b_values[j] = b_tile[depth][x + j * ACROSS];
            for (int i = 0; i < SPAN; ++i)
                for (int j = 0; j < SPAN; ++j) sums[i][j] += a_values[i] * b_values[j];
        }
        __syncthreads();
    }

    // Unrolled, because registers cannot be indexed at run time.
#pragma unroll
    for (int i = 0; i < SPAN; ++i) {
#pragma unroll
        for (int j = 0; j < SPAN; ++j) {
            const int row = corner.row + y + i, column = corner.column + x + j * ACROSS;
            if (row < m && column < n) c[size_t(row) * n + column] = sums[i][j];
        }
    }
}
