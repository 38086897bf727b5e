// Still one thread an element of c, but the block walks along k through squares of a and b in shared memory.
// A thread fetches one value of each square and uses 32, so global loads fall 32-fold.
#ifndef TILE_M  // variant.toml sets these, for the host side too.
#define TILE_M 32
#define TILE_N 32
#define THREADS 1024
#endif

constexpr int TILE = TILE_M;
static_assert(TILE_N == TILE && THREADS == TILE * TILE);

// Zeros outside a matrix add nothing to a sum, so a tile may hang over the edge.
__device__ inline float element_or_zero(const float* matrix, int row, int column, int rows, int columns) {
    return row < rows && column < columns ? matrix[size_t(row) * columns + column] : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int tiles_across = (n + TILE_N - 1) / TILE_N;
    const int top = blockIdx.x / tiles_across * TILE_M, left = blockIdx.x % tiles_across * TILE_N;
    const int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    const int row = top + y, column = left + x;

    // A thread outside c may not return early: it still loads for the others, and must meet them at the barriers.
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = element_or_zero(a, row, start + x, m, k);
        b_tile[y][x] = element_or_zero(b, start + y, column, k, n);
        __syncthreads();  // The squares are complete.
        for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();  // Nobody reads them any more.
    }
    if (row < m && column < n) c[size_t(row) * n + column] = sum;
}
