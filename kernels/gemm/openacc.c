// c (m × n) = a (m × k) · b (k × n), all row-major, as plain loops under OpenACC directives. The pointers are already
// on the device. A gang takes a tile of c; each of its vector lanes keeps ROWS × COLUMNS accumulators in registers, so
// that a value that it loads is used several times. Neighbouring lanes take neighbouring columns.
//
// idea = "Plain C loops under OpenACC directives, with a small tile of accumulators for each vector lane."
// backend = "openacc"
// precision = "fp32"
// rung = 85
// nominal_gflops = 1
// [defines]
// ROWS = 8
// COLUMNS = 4
// WORKERS = 4

#include <stddef.h>

#define LANES 32
#define MOST_DOT_PRODUCTS 256

// A gang an element of c, for a result so small that tiles would leave nearly every lane idle.
static void dot_products(const float* a, const float* b, float* c, size_t m, size_t n, size_t k) {
#pragma acc parallel loop gang num_workers(16) vector_length(LANES) deviceptr(a, b, c)
    for (size_t at = 0; at < m * n; ++at) {
        float sum = 0;
#pragma acc loop worker vector reduction(+ : sum)
        for (size_t depth = 0; depth < k; ++depth) sum += a[at / n * k + depth] * b[depth * n + at % n];
        c[at] = sum;
    }
}

static void tiled_product(const float* restrict a, const float* restrict b, float* restrict c, size_t m, size_t n,
                          size_t k) {
    const size_t across = (n + LANES * COLUMNS - 1) / (LANES * COLUMNS), tiles = (m + ROWS - 1) / ROWS * across;
    const int gangs = (tiles + WORKERS - 1) / WORKERS;
#pragma acc parallel loop gang worker num_gangs(gangs) num_workers(WORKERS) vector_length(LANES) deviceptr(a, b, c)
    for (size_t tile = 0; tile < tiles; ++tile) {
#pragma acc loop vector
        for (int lane = 0; lane < LANES; ++lane) {
            const size_t top = tile / across * ROWS, left = tile % across * LANES * COLUMNS + lane;
            if (left >= n) continue;
            float accumulators[ROWS][COLUMNS] = {{0}};
            // Past an edge, a lane repeats the last row or column and stores nothing.
            for (size_t depth = 0; depth < k; ++depth) {
#pragma GCC unroll 16
                for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 16
                    for (int j = 0; j < COLUMNS; ++j) {
                        const size_t row = top + i < m ? top + i : m - 1;
                        const size_t column = left + j * LANES < n ? left + j * LANES : n - 1;
                        accumulators[i][j] += a[row * k + depth] * b[depth * n + column];
                    }
                }
            }
#pragma GCC unroll 16
            for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 16
                for (int j = 0; j < COLUMNS; ++j)
                    if (top + i < m && left + j * LANES < n) c[(top + i) * n + left + j * LANES] = accumulators[i][j];
            }
        }
    }
}

void solve(const float* a, const float* b, float* output, size_t batch, size_t m, size_t n, size_t k) {
    m *= batch;  // Every matrix of the batch meets the same b, so the batch is one tall matrix.
    if (m * n <= MOST_DOT_PRODUCTS)
        dot_products(a, b, output, m, n, k);
    else
        tiled_product(a, b, output, m, n, k);
}
