// Still one thread an element of c, but the block walks along k through squares of a and b in shared memory.
// A thread fetches one value of each square and uses 32, so global loads fall 32-fold.
#include "gemm/tiles.cuh"

constexpr int TILE = TILE_M;
static_assert(TILE_N == TILE && THREADS == TILE * TILE);

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const Corner corner = tile_corner(n);
    const int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    const int row = corner.row + y, column = corner.column + x;

    // A thread outside c may not return early: it still loads for the others, and must meet them at the barriers.
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = element_or_zero(a, row, start + x, m, k);
        b_tile[y][x] = element_or_zero(b, start + y, column, k, n);
        __syncthreads();  // The squares are whole.
        for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();  // Nobody reads them any more.
    }
    if (row < m && column < n) c[size_t(row) * n + column] = sum;
}
