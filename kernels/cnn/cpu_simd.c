// A CPU used well. Threads take batches of images, and every layer goes through one small routine that keeps a tile of
// accumulators in vector registers, with the filters along the lanes. A tile's four rows are one pooling window, or
// four images.
//
// idea = "Images spread over all cores, with tiles of accumulators held in vector registers."
// precision = "fp32"
// rung = 15
// parallel = true
// nominal_gflops = 40

#include <stddef.h>
#include <string.h>

#include "cnn/network.h"
#include "simd.h"

// A tile and its operands must fit the registers: 32 with AVX-512 or NEON, otherwise 16.
#if defined(__AVX512F__) || defined(__aarch64__)
enum { WIDEST = 4 };
#else
enum { WIDEST = 2 };
#endif
enum { ROWS = 4, BATCH = 16 };

typedef int Mask __attribute__((vector_size(4 * LANES)));
#define INLINE static inline __attribute__((always_inline))

INLINE Vector relu(Vector value) { return (Vector)((Mask)value & (value > 0)); }

// acc[r] += rows[r][offset .. offset + depth] × weights, which is (depth, width vectors) with rows `pitch` apart.
INLINE void accumulate(Vector acc[ROWS][WIDEST], const float* const rows[ROWS], int offset, const float* weights,
                       int depth, int pitch, int width) {
#pragma GCC unroll 5
    for (int k = 0; k < depth; k++)
        for (int v = 0; v < width; v++) {
            const Vector weight = ((const Vector*)(weights + k * pitch))[v];
            for (int r = 0; r < ROWS; r++) acc[r][v] += rows[r][offset + k] * weight;
        }
}

// Convolution, ReLU and pool. A row of the filter and the input under it are both one run of TAPS × channels values.
INLINE void convolve_and_pool(const float* in, const float* weights, float* out, int side, int channels, int filters) {
    const int out_side = (side - TAPS + 1) / 2, line = side * channels, run = TAPS * channels;
    const int width = filters / LANES < WIDEST ? filters / LANES : WIDEST;
    for (int f = 0; f < filters; f += width * LANES)
        for (int y = 0; y < out_side; y++)
            for (int x = 0; x < out_side; x++) {
                const float* corner = in + 2 * y * line + 2 * x * channels;
                const float* const rows[ROWS] = {corner, corner + channels, corner + line, corner + line + channels};
                Vector acc[ROWS][WIDEST] = {0};
                for (int dy = 0; dy < TAPS; dy++)
                    accumulate(acc, rows, dy * line, weights + dy * run * filters + f, run, filters, width);
                Vector* target = (Vector*)(out + (y * out_side + x) * filters + f);
                for (int v = 0; v < width; v++)
                    target[v] = 0.25f * (relu(acc[0][v]) + relu(acc[1][v]) + relu(acc[2][v]) + relu(acc[3][v]));
            }
}

static void infer_batch(const float* images, const float* conv1, const float* conv2, const float* fc1, const float* fc2,
                        float* logits, int count) {
    _Alignas(64) float pooled[POOLED], features[BATCH][FEATURES], hidden[BATCH][HIDDEN];
    for (int image = 0; image < count; image++) {
        convolve_and_pool(images + image * PIXELS, conv1, pooled, SIDE, 1, MAPS1);
        convolve_and_pool(pooled, conv2, features[image], SIDE1, MAPS1, MAPS2);
    }
    for (int spare = count; spare % ROWS; spare++) memset(features[spare], 0, sizeof features[spare]);

    for (int unit = 0; unit < HIDDEN; unit += WIDEST * LANES)
        for (int first = 0; first < count; first += ROWS) {
            const float* const rows[ROWS] = {features[first], features[first + 1], features[first + 2],
                                             features[first + 3]};
            Vector acc[ROWS][WIDEST] = {0};
            accumulate(acc, rows, 0, fc1 + unit, FEATURES, HIDDEN, WIDEST);
            for (int r = 0; r < ROWS; r++)
                for (int v = 0; v < WIDEST; v++) ((Vector*)&hidden[first + r][unit])[v] = relu(acc[r][v]);
        }

    for (int image = 0; image < count; image++) {
        float acc[CLASSES] = {0};
        for (int k = 0; k < HIDDEN; k++)
            for (int label = 0; label < CLASSES; label++) acc[label] += hidden[image][k] * fc2[k * CLASSES + label];
        memcpy(logits + image * CLASSES, acc, sizeof acc);
    }
}

void solve(const float* images, const float* conv1, const float* conv2, const float* fc1, const float* fc2,
           float* output, int count) {
    const int batch = count < 64 * BATCH ? ROWS : BATCH;  // a small job is cut finer, to keep every thread busy
#pragma omp parallel for schedule(dynamic)
    for (int first = 0; first < count; first += batch)
        infer_batch(images + (size_t)first * PIXELS, conv1, conv2, fc1, fc2, output + (size_t)first * CLASSES,
                    count - first < batch ? count - first : batch);
}
