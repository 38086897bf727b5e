// Tiles, vectors and threads. A strip of queries has one in each lane of two vectors. A thread takes several strips,
// and walks over the keys a tile at a time, so that everything it touches twice stays in its own caches.
//
// With a query in each lane, no step has to add or compare across lanes. The softmax is the online one: weights are
// relative to the highest score so far, and when that rises, what has been summed shrinks to match.
//
// Few queries would leave most lanes idle. There the lanes go along the dimension instead, at the price of
// one sum across lanes for each score.
//
// idea = "All cores, each with a query in every vector lane and an online softmax over tiles of keys in its cache."
// precision = "fp32"
// rung = 15
// parallel = true
// nominal_gflops = 20

#include <float.h>
#include <math.h>
#include <stddef.h>

#include "simd.h"

// The accumulators, ROWS × WIDTH vectors, take three quarters of the registers.
enum { WIDTH = 2, ROWS = LANES == 16 ? 12 : 6 };
enum { STRIP_QUERIES = WIDTH * LANES, STRIPS = 8, TILE_KEYS = 48, MAX_DIMENSION = 128, FEW_QUERIES = LANES / 2 };
// Tiles of k and v are read down their columns. With rows a power of two apart, those would all fall in a few sets of
// the cache.
enum { PADDING = 16 };

typedef int Integers __attribute__((vector_size(4 * LANES)));
typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
typedef Vector Row[WIDTH];  // a value for each query of a strip

// A size that such a function is given as a constant makes a copy of it with unrolled loops.
#define SPECIALIZED static inline __attribute__((always_inline))

// Up to a strip of queries.
typedef struct {
    const float* q;
    float* output;
    size_t height, seen_by_all, seen_by_any;
    int last_seen[STRIP_QUERIES];  // each query's last key
} Queries;

// The same with a query in each lane, and what has been summed for them so far.
typedef struct {
    Row columns[MAX_DIMENSION], accumulators[MAX_DIMENSION + ROWS], maximum, total;
    Integers last_seen[WIDTH];
} Strip;

static inline size_t least(size_t x, size_t y) { return x < y ? x : y; }
static inline size_t round_up(size_t count, size_t step) { return (count + step - 1) / step * step; }

static inline Vector choose(Integers where, Vector yes, Vector no) {
    return (Vector)((where & (Integers)yes) | (~where & (Integers)no));
}

static inline Vector larger(Vector x, Vector y) {
    Vector result;
#pragma omp simd
    for (int lane = 0; lane < LANES; ++lane) result[lane] = x[lane] > y[lane] ? x[lane] : y[lane];
    return result;
}

// 2ˣ for x ≤ 0, to float's precision: a minimax polynomial for the fraction, and the whole part added to the exponent's
// bits. Results below 2⁻⁶⁴ become 0, which keeps slow subnormal numbers out of the sums.
static inline Vector power_of_two(Vector x) {
    const float ROUNDER = 0x1.8p23f;  // Adding it leaves the nearest whole number in the last bits.
    const Vector whole = x + ROUNDER, f = x - (whole - ROUNDER);
    const Vector low = 1 + f * 0.69314698f, middle = 0.24022242f + f * 0.055507337f,
                 high = 0.0096715129f + f * 0.0013264727f;
    const Vector series = low + f * f * (middle + f * f * high);
    return (Vector)(((Bits)series + ((Bits)whole << 23)) & ~(Bits)(x < -64));
}

// result[row] = result[row] × shrink + Σ a[row × row_stride + i × i_stride] · b[i], for ROWS rows and i < depth.
// With no `shrink`, the old result is not read.
SPECIALIZED void multiply(Row* result, const Vector* shrink, const float* a, size_t row_stride, size_t i_stride,
                          const Row* b, size_t depth, int width) {
    Vector held[ROWS * WIDTH];
#pragma GCC unroll 24
    for (int n = 0; n < ROWS * width; ++n) {
        held[n] = (Vector){0};
        if (shrink) held[n] = result[n / width][n % width] * shrink[n % width];
    }
#pragma GCC unroll 1  // Unrolled, GCC spills the accumulators.
    for (size_t i = 0; i < depth; ++i)
#pragma GCC unroll 24
        for (int n = 0; n < ROWS * width; ++n) held[n] += a[n / width * row_stride + i * i_stride] * b[i][n % width];
#pragma GCC unroll 24
    for (int n = 0; n < ROWS * width; ++n) result[n / width][n % width] = held[n];
}

// ROWS does not divide the dimension, so the last ROWS accumulators start early, and repeat some columns.
static inline size_t slots(size_t dimension) { return round_up(dimension, ROWS); }

static inline void start(Strip* strip, const Queries* queries, size_t dimension) {
    for (int j = 0; j < WIDTH; ++j) {
        strip->maximum[j] = (Vector){0} - FLT_MAX;
        strip->total[j] = (Vector){0};
        for (size_t i = 0; i < slots(dimension); ++i) strip->accumulators[i][j] = (Vector){0};
        for (int lane = 0; lane < LANES; ++lane) {
            const size_t query = least(j * LANES + lane, queries->height - 1);
            strip->last_seen[j][lane] = queries->last_seen[query];
            for (size_t i = 0; i < dimension; ++i) strip->columns[i][j][lane] = queries->q[query * dimension + i];
        }
    }
}

// Adds the tile of keys at `first`, of which k and v are padded copies.
SPECIALIZED void step(Strip* strip, const Queries* queries, const float* k, const float* v, size_t first,
                      size_t dimension, int width) {
    const float scale = M_LOG2E / sqrt(dimension);
    const size_t count = least(TILE_KEYS, queries->seen_by_any - first), padded = round_up(count, ROWS);
    const size_t stride = dimension + PADDING;
    _Alignas(64) Row scores[TILE_KEYS];
    for (size_t key = 0; key < count; key += ROWS)
        multiply(scores + key, NULL, k + key * stride, stride, 1, strip->columns, dimension, width);
    for (size_t key = queries->seen_by_all > first ? queries->seen_by_all - first : 0; key < padded; ++key)
        for (int j = 0; j < width; ++j)
            scores[key][j] = choose(strip->last_seen[j] < (int)(first + key), (Vector){0} - INFINITY, scores[key][j]);

    // A maximum for each ROWS keys, and two loops for the weights, keep the chains short enough to overlap.
    Row highest, shrink, total;
    for (int j = 0; j < width; ++j) {
        highest[j] = strip->maximum[j];
        for (size_t key = 0; key < padded; key += ROWS) {
            Vector own = scores[key][j];
            for (int row = 1; row < ROWS; ++row) own = larger(own, scores[key + row][j]);
            highest[j] = larger(highest[j], own);
        }
        shrink[j] = power_of_two((strip->maximum[j] - highest[j]) * scale);
        total[j] = strip->total[j] * shrink[j];
    }
    for (size_t key = 0; key < count; ++key)
        for (int j = 0; j < width; ++j) scores[key][j] = (scores[key][j] - highest[j]) * scale;
    for (size_t key = 0; key < count; ++key)
        for (int j = 0; j < width; ++j) total[j] += scores[key][j] = power_of_two(scores[key][j]);
    for (int j = 0; j < width; ++j) strip->maximum[j] = highest[j], strip->total[j] = total[j];

    for (size_t i = 0; i < slots(dimension); i += ROWS)
        multiply(strip->accumulators + i, shrink, v + least(i, dimension - ROWS), 1, stride, scores, count, width);
}

static inline void finish(Strip* strip, const Queries* queries, size_t dimension) {
    const size_t last = slots(dimension) - ROWS, repeated = slots(dimension) - dimension;
    for (size_t i = 0; i < dimension; ++i)
        for (int j = 0; j < WIDTH; ++j)
            strip->accumulators[i][j] = strip->accumulators[i < last ? i : i + repeated][j] / strip->total[j];
    for (size_t query = 0; query < queries->height; ++query)
        for (size_t i = 0; i < dimension; ++i)
            queries->output[query * dimension + i] = strip->accumulators[i][query / LANES][query % LANES];
}

// Takes `count` strips over the keys together, so that a tile of keys comes from afar only once.
SPECIALIZED void attend(const Queries* queries, size_t count, const float* k, const float* v, size_t dimension) {
    _Alignas(64) Strip strips[STRIPS];
    _Alignas(64) float own_k[TILE_KEYS * (MAX_DIMENSION + PADDING)], own_v[TILE_KEYS * (MAX_DIMENSION + PADDING)];
    size_t seen = 0;
    for (size_t i = 0; i < count; ++i) {
        start(&strips[i], &queries[i], dimension);
        if (queries[i].seen_by_any > seen) seen = queries[i].seen_by_any;
    }
    for (size_t first = 0; first < seen; first += TILE_KEYS) {
        // The last key repeats to fill a group of ROWS, and is then hidden.
        for (size_t key = 0; key < round_up(least(TILE_KEYS, seen - first), ROWS); ++key)
            for (size_t i = 0; i < dimension; i += LANES) {
                const size_t from = least(first + key, seen - 1) * dimension + i, to = key * (dimension + PADDING) + i;
                *(Vector*)&own_k[to] = *(const Vector*)&k[from];
                *(Vector*)&own_v[to] = *(const Vector*)&v[from];
            }
        for (size_t i = 0; i < count; ++i) {
            if (first >= queries[i].seen_by_any) continue;
            if (queries[i].height > LANES)
                step(&strips[i], &queries[i], own_k, own_v, first, dimension, WIDTH);
            else
                step(&strips[i], &queries[i], own_k, own_v, first, dimension, 1);
        }
    }
    for (size_t i = 0; i < count; ++i) finish(&strips[i], &queries[i], dimension);
}

static inline float sum_of_lanes(Vector x) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int lane = 0; lane < LANES; ++lane) sum += x[lane];
    return sum;
}

// As `attend`, for up to FEW_QUERIES. They take turns on each tile of keys, which is read from memory once.
SPECIALIZED void attend_few(const Queries* queries, const Vector* k, const Vector* v, size_t dimension) {
    const Vector zero = {0}, *q = (const Vector*)queries->q;
    const size_t vectors = dimension / LANES;
    const float scale = M_LOG2E / sqrt(dimension);
    Vector accumulators[FEW_QUERIES][MAX_DIMENSION / LANES] = {0}, total[FEW_QUERIES] = {0};
    float maximum[FEW_QUERIES];
    for (size_t query = 0; query < queries->height; ++query) maximum[query] = -FLT_MAX;

    for (size_t first = 0; first < queries->seen_by_any; first += TILE_KEYS)
        for (size_t query = 0; query < queries->height; ++query) {
            const size_t seen = queries->last_seen[query] + 1;
            if (seen <= first) continue;
            const size_t count = least(TILE_KEYS, seen - first);

            float scores[TILE_KEYS], highest = maximum[query];
            for (size_t key = 0; key < count; ++key) {
                // Two streams from memory are faster than one.
                for (size_t i = 0; i < dimension && query == 0; i += 16)
                    __builtin_prefetch((const float*)v + (first + key) * dimension + i);
                Vector products[2] = {0};
                for (size_t i = 0; i < vectors; ++i)
                    products[i % 2] += q[query * vectors + i] * k[(first + key) * vectors + i];
                scores[key] = sum_of_lanes(products[0] + products[1]);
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
            for (size_t i = 0; i < vectors; ++i) held[i] = accumulators[query][i] * shrink;
            for (size_t key = 0; key < count; ++key)
                for (size_t i = 0; i < vectors; ++i) held[i] += scores[key] * v[(first + key) * vectors + i];
            for (size_t i = 0; i < vectors; ++i) accumulators[query][i] = held[i];
        }

    for (size_t query = 0; query < queries->height; ++query)
        for (size_t i = 0; i < vectors; ++i)
            ((Vector*)queries->output)[query * vectors + i] = accumulators[query][i] / sum_of_lanes(total[query]);
}

SPECIALIZED void attend_any(const Queries* queries, size_t count, const float* k, const float* v, size_t dimension) {
    if (queries->height <= FEW_QUERIES)
        attend_few(queries, (const Vector*)k, (const Vector*)v, dimension);
    else
        attend(queries, count, k, v, dimension);
}

// The heads that share their keys are taken as the rows of one. Query i sees the keys up to i + reach.
void solve(const float* q, const float* k, const float* v, float* output, size_t batch, size_t heads, size_t kv_heads,
           size_t queries, size_t keys, size_t dimension, size_t reach) {
    const size_t rows = heads / kv_heads * queries;
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t head = 0; head < batch * kv_heads; ++head)
        for (size_t top = 0; top < rows; top += STRIPS * STRIP_QUERIES) {
            Queries strips[STRIPS];
            size_t count = 0;
            for (size_t row = top; row < rows && count < STRIPS; row += STRIP_QUERIES) {
                const size_t place = (head * rows + row) * dimension;
                Queries* strip = &strips[count++];
                *strip = (Queries){q + place, output + place, least(STRIP_QUERIES, rows - row), .seen_by_all = keys};
                for (size_t i = 0; i < strip->height; ++i) {
                    const size_t seen = least(keys, (row + i) % queries + reach + 1);
                    strip->last_seen[i] = seen - 1;
                    if (seen < strip->seen_by_all) strip->seen_by_all = seen;
                    if (seen > strip->seen_by_any) strip->seen_by_any = seen;
                }
            }
            const size_t first_key = head * keys * dimension;
            if (dimension == 64)
                attend_any(strips, count, k + first_key, v + first_key, 64);
            else
                attend_any(strips, count, k + first_key, v + first_key, 128);
        }
}
