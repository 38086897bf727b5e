// c (m × n) = a (m × k) · b (k × n), all row-major.
//
// One thread an element of c. It reads a row of a and a column of b straight from global memory: two loads for each
// multiply-add. The threads of a warp take neighbouring columns, so their loads of b merge into one.
#ifndef TILE_M  // variant.toml sets these, for the host side too.
#define TILE_M 8
#define TILE_N 32
#define THREADS 256
#endif
static_assert(THREADS == TILE_M * TILE_N);

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    // A block takes a tile of c. Tiles are numbered row by row in a one-dimensional grid, because a grid's second
    // dimension ends at 65,535.
    const int tiles_across = (n + TILE_N - 1) / TILE_N;
    const int tile_row = blockIdx.x / tiles_across, tile_column = blockIdx.x % tiles_across;
    const size_t row = tile_row * TILE_M + threadIdx.x / TILE_N, column = tile_column * TILE_N + threadIdx.x % TILE_N;
    if (row >= m || column >= n) return;

    float sum = 0;
    for (size_t i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = sum;
}
