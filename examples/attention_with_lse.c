// attention's forward pass with each row's log-sum-exp, so that train_attention.py also runs with no GPU.
#include <math.h>
#include <stddef.h>

void solve(const float* q, const float* k, const float* v, float* output, float* lse, size_t batch, size_t heads,
           size_t kv_heads, size_t queries, size_t keys, size_t dimension, size_t reach) {
    for (size_t row = 0; row < batch * heads * queries; ++row, q += dimension, output += dimension) {
        const size_t kv_head = row / queries / (heads / kv_heads);
        float maximum = -INFINITY, total = 0;
        for (size_t i = 0; i < dimension; ++i) output[i] = 0;
        for (size_t key = 0; key < keys && key <= row % queries + reach; ++key) {
            const size_t first = (kv_head * keys + key) * dimension;
            float score = 0;
            for (size_t i = 0; i < dimension; ++i) score += q[i] * k[first + i];
            score /= sqrtf(dimension);
            // Online softmax: what has been summed so far is rescaled to the new maximum.
            const float higher = fmaxf(maximum, score), kept = expf(maximum - higher), weight = expf(score - higher);
            for (size_t i = 0; i < dimension; ++i) output[i] = output[i] * kept + weight * v[first + i];
            total = total * kept + weight;
            maximum = higher;
        }
        for (size_t i = 0; i < dimension; ++i) output[i] /= total;
        lse[row] = maximum + logf(total);
    }
}
