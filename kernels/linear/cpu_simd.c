// Vectors and threads. A vector of 32-bit words holds eight weights in each lane, and a shift and a mask take the same
// one from every lane. Those weights are eight apart along k, so x is first put in that order.
//
// idea = "All cores, unpacking a vector of weights at a time and using it for several rows."
// precision = "bf16"
// rung = 15
// parallel = true
// nominal_gflops = 8
#include <stdlib.h>

#include "bf16.h"
#include "simd.h"

enum { GROUP = 128, RUN = 8 * LANES };                        // weights with one scale, and in one vector of words
enum { ROWS = 4, COLUMNS = LANES == 16 ? 4 : 2, BAND = 32 };  // A thread's band of columns stays in its cache.

typedef int32_t Words __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

typedef struct {
    const Vector* x;  // [m][k / RUN][8], with the value for nibble j of each word in vector j
    const uint8_t *weights, *zeros;
    const bf16* scales;
    bf16* output;
    size_t n, k;
} Layer;

// `height` rows from `top`, by COLUMNS from `left`. Inlined, `height` is a constant and the sums stay in registers.
static inline __attribute__((always_inline)) void multiply(const Layer* layer, size_t top, int height, size_t left) {
    const size_t n = layer->n, k = layer->k;
    Vector sums[ROWS][COLUMNS] = {};
    for (size_t i = 0; i < k; i += RUN) {
        Words words[COLUMNS];
        float scale[COLUMNS], offset[COLUMNS];
#pragma GCC unroll 4
        for (int column = 0; column < COLUMNS; ++column) {
            const size_t index = (left + column < n ? left + column : n - 1) * k + i;
            words[column] = *(const Words*)&layer->weights[index / 2];
            scale[column] = to_float(layer->scales[index / GROUP]);
            offset[column] = -layer->zeros[index / GROUP] * scale[column];
        }
#pragma GCC unroll 8
        for (int j = 0; j < 8; ++j)
#pragma GCC unroll 4
            for (int column = 0; column < COLUMNS; ++column) {
                const Vector nibbles = __builtin_convertvector(words[column] >> 4 * j & 15, Vector);
                const Vector weights = nibbles * scale[column] + offset[column];
#pragma GCC unroll 4
                for (int row = 0; row < height; ++row)
                    sums[row][column] += layer->x[((top + row) * k + i) / LANES + j] * weights;
            }
    }
    for (int row = 0; row < height; ++row)
        for (int column = 0; column < COLUMNS && left + column < n; ++column) {
            float sum = 0;
            for (int lane = 0; lane < LANES; ++lane) sum += sums[row][column][lane];
            layer->output[(top + row) * n + left + column] = to_bf16(sum);
        }
}

// x is [m][k], weights [n][k / 2], scales and zeros [n][k / GROUP], and output [m][n].
void solve(const bf16* x, const uint8_t* weights, const bf16* scales, const uint8_t* zeros, bf16* output, int m, int n,
           int k) {
    const size_t runs = (size_t)m * k / RUN;
    Vector* ordered = aligned_alloc(64, runs * RUN * sizeof(float));
    const Layer layer = {ordered, weights, zeros, scales, output, n, k};
#pragma omp parallel
    {
#pragma omp for
        for (size_t run = 0; run < runs; ++run)
            for (int j = 0; j < 8; ++j)
                for (int lane = 0; lane < LANES; ++lane)
                    ordered[8 * run + j][lane] = to_float(x[run * RUN + 8 * lane + j]);
#pragma omp for collapse(2)
        for (int band = 0; band < n; band += BAND)
            for (int top = 0; top < m; top += ROWS)
                for (int left = band; left < band + BAND && left < n; left += COLUMNS) {
                    if (top + ROWS <= m)
                        multiply(&layer, top, ROWS, left);
                    else
                        for (int row = top; row < m; ++row) multiply(&layer, row, 1, left);
                }
    }
    free(ordered);
}
