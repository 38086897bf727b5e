// The definition, on one thread: for each query, its scores, their softmax, and the weighted sum of the values.
//
// q and output are [batch][heads][queries][dimension], and k and v are [batch][kv_heads][keys][dimension].
// Query i sees the keys up to i + reach.
//
// idea = "The definition on one thread: for each query its scores, their softmax and the weighted sum."
// precision = "fp32"
// rung = 10
// nominal_gflops = 2

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

// One query against the first `seen` keys of its head.
static void attend(const float* restrict q, const float* restrict k, const float* restrict v, float* restrict output,
                   float* restrict scores, size_t seen, size_t dimension) {
    float maximum = -INFINITY;
    for (size_t key = 0; key < seen; ++key) {
        float sum = 0;
        for (size_t i = 0; i < dimension; ++i) sum += q[i] * k[key * dimension + i];
        scores[key] = sum / sqrtf(dimension);
        if (scores[key] > maximum) maximum = scores[key];
    }

    // Taking away the maximum changes no ratio of weights, and keeps expf from overflowing.
    float total = 0;
    for (size_t key = 0; key < seen; ++key) total += scores[key] = expf(scores[key] - maximum);

    for (size_t i = 0; i < dimension; ++i) output[i] = 0;
    for (size_t key = 0; key < seen; ++key) {
        if (scores[key] < 1e-30f) continue;  // It adds nothing, and subnormal numbers are very slow.
        for (size_t i = 0; i < dimension; ++i) output[i] += scores[key] * v[key * dimension + i];
    }
    for (size_t i = 0; i < dimension; ++i) output[i] /= total;
}

void solve(const float* q, const float* k, const float* v, float* output, size_t batch, size_t heads, size_t kv_heads,
           size_t queries, size_t keys, size_t dimension, size_t reach) {
    float* scores = malloc(keys * sizeof(float));
    for (size_t head = 0; head < batch * heads; ++head) {
        const size_t first_key = head / (heads / kv_heads) * keys * dimension;
        for (size_t query = 0; query < queries; ++query, q += dimension, output += dimension) {
            const size_t seen = query + reach < keys ? query + reach + 1 : keys;
            attend(q, k + first_key, v + first_key, output, scores, seen, dimension);
        }
    }
    free(scores);
}
