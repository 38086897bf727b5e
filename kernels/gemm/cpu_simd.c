// c (m × n) = a (m × k) · b (k × n) on every core, tiled for each level of memory.
//
// - Registers hold ROWS × 2 vectors of accumulators. Each value of k loads two vectors of b and ROWS single values of
// a.
// - L1 holds those rows of a, DEPTH long, while they meet every strip of a panel.
// - L2 holds the panel: DEPTH × PANEL_WIDTH values of b, copied into strips so that each is read straight through.
// - Threads take blocks of c, each PANEL_WIDTH wide.
//
// idea = "All cores, each with a tile of accumulators in vector registers and a panel of b in its cache."
// precision = "fp32"
// rung = 15
// parallel = true
// nominal_gflops = 30

#include <omp.h>
#include <stddef.h>
#include <string.h>

#include "simd.h"

enum { ROWS = LANES == 16 ? 8 : 6 };
enum { STRIP = 2 * LANES, DEPTH = 256, PANEL_WIDTH = 256, MAX_HEIGHT = 64 * ROWS };

static inline size_t least(size_t x, size_t y) { return x < y ? x : y; }
static inline size_t ceil_div(size_t count, size_t step) { return (count + step - 1) / step; }

static void fill_panel(float (*panel)[DEPTH][STRIP], const float* b, size_t depth, size_t width, size_t n) {
    const size_t whole = width / STRIP, rest = width % STRIP;
    for (size_t i = 0; i < depth; ++i, b += n) {
        for (size_t strip = 0; strip < whole; ++strip) memcpy(panel[strip][i], b + strip * STRIP, sizeof panel[0][0]);
        if (rest) {
            memset(panel[whole][i], 0, sizeof panel[0][0]);
            memcpy(panel[whole][i], b + whole * STRIP, rest * sizeof(float));
        }
    }
}

// Adds one register tile to c, or starts it. Rows past `height` repeat the last, and are not stored.
static inline void multiply_tile(const float* a, const float* strip, float* c, size_t height, size_t width,
                                 size_t depth, size_t n, size_t k, int first) {
    const float* rows[ROWS];
    Vector acc[ROWS][2];
    for (int row = 0; row < ROWS; ++row) {
        rows[row] = a + least(row, height - 1) * k;
        acc[row][0] = acc[row][1] = (Vector){0};
    }
    for (size_t i = 0; i < depth; ++i) {
        const Vector left = *(const Vector*)(strip + i * STRIP), right = *(const Vector*)(strip + i * STRIP + LANES);
        for (int row = 0; row < ROWS; ++row) {
            acc[row][0] += rows[row][i] * left;
            acc[row][1] += rows[row][i] * right;
        }
    }
#pragma GCC unroll 8
    for (size_t row = 0; row < ROWS; ++row, c += n) {
        if (row >= height) break;
        if (width == STRIP) {
            Vector* to = (Vector*)c;
            if (!first) acc[row][0] += to[0], acc[row][1] += to[1];
            to[0] = acc[row][0], to[1] = acc[row][1];
        } else {
            const Vector pair[2] = {acc[row][0], acc[row][1]};
            for (size_t j = 0; j < width; ++j) c[j] = (first ? 0 : c[j]) + pair[j / LANES][j % LANES];
        }
    }
}

static void multiply_block(const float* a, const float* b, float* c, size_t height, size_t width, size_t n, size_t k) {
    _Alignas(64) float panel[PANEL_WIDTH / STRIP][DEPTH][STRIP];
    for (size_t start = 0; start < k; start += DEPTH) {
        const size_t depth = least(DEPTH, k - start);
        fill_panel(panel, b + start * n, depth, width, n);
        for (size_t row = 0; row < height; row += ROWS)
            for (size_t column = 0; column < width; column += STRIP)
                multiply_tile(a + row * k + start, panel[column / STRIP][0], c + row * n + column,
                              least(ROWS, height - row), least(STRIP, width - column), depth, n, k, start == 0);
    }
}

// With one column a tile would be nearly all padding, so the lanes and threads share out k instead.
static void multiply_column(const float* a, const float* b, float* c, size_t m, size_t k) {
#pragma omp parallel for if (m > 1)
    for (size_t row = 0; row < m; ++row) {
        float sum = 0;
#pragma omp parallel for simd reduction(+ : sum) if (parallel : m == 1)
        for (size_t i = 0; i < k; ++i) sum += a[row * k + i] * b[i];
        c[row] = sum;
    }
}

void solve(const float* a, const float* b, float* output, size_t batch, size_t m, size_t n, size_t k) {
    m *= batch;  // Every matrix of the batch meets the same b, so the batch is one tall matrix.
    if (n == 1) {
        multiply_column(a, b, output, m, k);
        return;
    }
    // Tall blocks use each panel more often, but every thread should get a few.
    const size_t stacked = ceil_div(4 * omp_get_max_threads(), ceil_div(n, PANEL_WIDTH));
    const size_t height = least(MAX_HEIGHT, ceil_div(m, stacked * ROWS) * ROWS);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t row = 0; row < m; row += height)
        for (size_t column = 0; column < n; column += PANEL_WIDTH)
            multiply_block(a + row * k, b + column, output + row * n + column, least(height, m - row),
                           least(PANEL_WIDTH, n - column), n, k);
}
