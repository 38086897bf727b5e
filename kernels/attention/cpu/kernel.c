// The definition, on one thread: for each query, its scores, their softmax, and the weighted sum of the values.
//
// q and output are [heads][queries][dimension], and k and v are [heads][keys][dimension]; `heads` counts the whole
// batch's. Query i sees the keys up to i + reach.
#include <math.h>
#include <stddef.h>

void attention(const float* restrict q, const float* restrict k, const float* restrict v, float* restrict output,
               float* restrict scores, size_t heads, size_t queries, size_t keys, size_t dimension, size_t reach) {
    const float scale = 1 / sqrtf(dimension);
    for (size_t head = 0; head < heads; ++head, k += keys * dimension, v += keys * dimension)
        for (size_t query = 0; query < queries; ++query, q += dimension, output += dimension) {
            const size_t seen = query + reach < keys ? query + reach + 1 : keys;

            float maximum = -INFINITY;
            for (size_t key = 0; key < seen; ++key) {
                float sum = 0;
                for (size_t i = 0; i < dimension; ++i) sum += q[i] * k[key * dimension + i];
                scores[key] = sum * scale;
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
}
