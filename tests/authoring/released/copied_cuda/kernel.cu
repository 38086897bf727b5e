// One thread an element of c. It reads a row of a and a column of b straight from global memory: two loads for each
// multiply-add. The threads of a warp take neighbouring columns, so their loads of b merge into one.
#include "tiles.cuh"

static_assert(THREADS == TILE_M * TILE_N);

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    const Corner corner = tile_corner(n);
    const size_t row = corner.row + threadIdx.x / TILE_N, column = corner.column + threadIdx.x % TILE_N;
    if (row >= m || column >= n) return;

    float sum = 0;
    for (size_t i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = sum;
}
