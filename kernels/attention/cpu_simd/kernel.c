// Tiles, vectors and threads. A thread takes a tile of queries, one in each lane of two vectors, and walks over the
// keys a tile at a time, so that everything it touches twice stays in L1.
//
// With a query in each lane, no step has to add or compare across lanes. The softmax is the online one: weights are
// relative to the highest score so far, and when that rises, what has been summed shrinks to match.
//
// A tile of few queries would leave most lanes idle. There the lanes go along the dimension instead, at the price of
// one sum across lanes for each score.
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "simd.h"

enum { TILE_QUERIES = 2 * LANES, TILE_KEYS = 64, MAX_DIMENSION = 128, FEW_QUERIES = LANES / 2 };
enum { ROWS = LANES == 16 ? 8 : 4 };  // of sums in registers, two vectors each

typedef int Integers __attribute__((vector_size(4 * LANES)));
typedef Vector Row[2];  // a value for each query of the tile

static inline size_t least(size_t x, size_t y) { return x < y ? x : y; }

static inline Vector choose(Integers where, Vector yes, Vector no) {
    return (Vector)((where & (Integers)yes) | (~where & (Integers)no));
}

// 2ˣ for x ≤ 0, to float's precision: a polynomial for the fraction, and the whole part added to the exponent's bits.
// Results below 2⁻⁶⁴ become 0, which keeps slow subnormal numbers out of the sums.
static inline Vector power_of_two(Vector x) {
    const Vector zero = {0};
    const Integers negligible = x < -64;
    x = choose(negligible, zero, x);
    const Integers whole = __builtin_convertvector(0.5f - x, Integers);
    const Vector y = (x + __builtin_convertvector(whole, Vector)) * (float)M_LN2;
    const Vector series =
        1 + y * (1 + y * (1.f / 2 + y * (1.f / 6 + y * (1.f / 24 + y * (1.f / 120 + y * (1.f / 720))))));
    return choose(negligible, zero, (Vector)((Integers)series - (whole << 23)));
}

// sums[row] += Σ a[row][i] · b[i], for ROWS rows and i < depth. Rows of `a` past `height` repeat the last.
static inline void multiply(Row* sums, const float* a, size_t row_stride, size_t i_stride, size_t height, const Row* b,
                            size_t depth) {
    Row held[ROWS];
    const float* rows[ROWS];
    for (int row = 0; row < ROWS; ++row) {
        held[row][0] = sums[row][0], held[row][1] = sums[row][1];
        rows[row] = a + least(row, height - 1) * row_stride;
    }
    for (size_t i = 0; i < depth; ++i)
        for (int row = 0; row < ROWS; ++row) {
            held[row][0] += rows[row][i * i_stride] * b[i][0];
            held[row][1] += rows[row][i * i_stride] * b[i][1];
        }
    for (int row = 0; row < ROWS; ++row) sums[row][0] = held[row][0], sums[row][1] = held[row][1];
}

// `height` queries, of which the first sees the keys up to `reach`.
static void attend(const float* q, const float* k, const float* v, float* output, size_t height, size_t keys,
                   size_t dimension, size_t reach) {
    _Alignas(64) Row columns[MAX_DIMENSION] = {0}, sums[MAX_DIMENSION] = {0}, scores[TILE_KEYS];
    Row maximum = {(Vector){0} - FLT_MAX, (Vector){0} - FLT_MAX}, total = {0};
    for (size_t query = 0; query < height; ++query)
        for (size_t i = 0; i < dimension; ++i) columns[i][query / LANES][query % LANES] = q[query * dimension + i];
    const float scale = M_LOG2E / sqrt(dimension);

    const size_t end = least(keys, reach + height);
    for (size_t first = 0; first < end; first += TILE_KEYS) {
        const size_t count = least(TILE_KEYS, end - first);
        memset(scores, 0, sizeof scores);
        for (size_t key = 0; key < count; key += ROWS)
            multiply(scores + key, k + (first + key) * dimension, dimension, 1, count - key, columns, dimension);
        for (size_t key = 0; key < count; ++key)
            for (size_t query = 0; reach + query < first + key; ++query)
                scores[key][query / LANES][query % LANES] = -INFINITY;

        for (int half = 0; half < 2; ++half) {
            Vector highest = maximum[half];
            for (size_t key = 0; key < count; ++key)
                highest = choose(scores[key][half] > highest, scores[key][half], highest);
            const Vector shrink = power_of_two((maximum[half] - highest) * scale);
            maximum[half] = highest;
            total[half] *= shrink;
            for (size_t i = 0; i < dimension; ++i) sums[i][half] *= shrink;
            for (size_t key = 0; key < count; ++key)
                total[half] += scores[key][half] = power_of_two((scores[key][half] - highest) * scale);
        }

        for (size_t i = 0; i < dimension; i += ROWS)
            multiply(sums + i, v + first * dimension + i, 1, dimension, ROWS, scores, count);
    }

    for (size_t query = 0; query < height; ++query)
        for (size_t i = 0; i < dimension; ++i)
            output[query * dimension + i] = sums[i][query / LANES][query % LANES] / total[query / LANES][query % LANES];
}

static inline float sum_of_lanes(Vector x) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int lane = 0; lane < LANES; ++lane) sum += x[lane];
    return sum;
}

// As `attend`, for up to FEW_QUERIES. They take turns on each tile of keys, which is read from memory once.
static inline void attend_few(const Vector* q, const Vector* k, const Vector* v, Vector* output, size_t height,
                              size_t keys, size_t vectors, size_t reach) {
    const Vector zero = {0};
    Vector sums[FEW_QUERIES][MAX_DIMENSION / LANES] = {0}, total[FEW_QUERIES] = {0};
    float maximum[FEW_QUERIES];
    for (size_t query = 0; query < height; ++query) maximum[query] = -FLT_MAX;
    const float scale = M_LOG2E / sqrt(vectors * LANES);

    for (size_t first = 0; first < keys; first += TILE_KEYS)
        for (size_t query = 0; query < height; ++query) {
            const size_t seen = least(keys, reach + query + 1);
            if (seen <= first) continue;
            const size_t count = least(TILE_KEYS, seen - first);

            float scores[TILE_KEYS], highest = maximum[query];
            for (size_t key = 0; key < count; ++key) {
                Vector products = zero;
                for (size_t i = 0; i < vectors; ++i)
                    products += q[query * vectors + i] * k[(first + key) * vectors + i];
                scores[key] = sum_of_lanes(products);
                highest = scores[key] > highest ? scores[key] : highest;
            }
            for (size_t key = count; key < TILE_KEYS; ++key) scores[key] = -INFINITY;

            const Vector shrink = power_of_two(zero + (maximum[query] - highest) * scale);
            maximum[query] = highest;
            total[query] *= shrink;
            for (Vector* part = (Vector*)scores; part < (Vector*)(scores + TILE_KEYS); ++part) {
                *part = power_of_two((*part - highest) * scale);
                total[query] += *part;
            }

            Vector held[MAX_DIMENSION / LANES];
            for (size_t i = 0; i < vectors; ++i) held[i] = sums[query][i] * shrink;
            for (size_t key = 0; key < count; ++key)
                for (size_t i = 0; i < vectors; ++i) held[i] += scores[key] * v[(first + key) * vectors + i];
            for (size_t i = 0; i < vectors; ++i) sums[query][i] = held[i];
        }

    for (size_t query = 0; query < height; ++query)
        for (size_t i = 0; i < vectors; ++i) output[query * vectors + i] = sums[query][i] / sum_of_lanes(total[query]);
}

void attention(const float* q, const float* k, const float* v, float* output, size_t heads, size_t queries, size_t keys,
               size_t dimension, size_t reach) {
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t head = 0; head < heads; ++head)
        for (size_t query = 0; query < queries; query += TILE_QUERIES) {
            const size_t row = (head * queries + query) * dimension, first_key = head * keys * dimension;
            const size_t height = least(TILE_QUERIES, queries - query);
            if (height > FEW_QUERIES)
                attend(q + row, k + first_key, v + first_key, output + row, height, keys, dimension, reach + query);
            else
                attend_few((const Vector*)(q + row), (const Vector*)(k + first_key), (const Vector*)(v + first_key),
                           (Vector*)(output + row), height, keys, dimension / LANES, reach + query);
        }
}
