// The definition, on one thread. For each query and each key that it sees:
//
//     weight = exp(q · k / √dimension - lse)
//     grad_score = weight × (grad_output · v - delta) / √dimension, where delta = grad_output · output
//     grad_v += weight × grad_output     grad_k += grad_score × q     grad_q += grad_score × k
//
// idea = "The definition on one thread: each pair of a query and a key adds to all three gradients."
// precision = "fp32"
// rung = 10
// nominal_gflops = 3

#include <math.h>
#include <stddef.h>
#include <string.h>

static float dot(const float* a, const float* b, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; ++i) sum += a[i] * b[i];
    return sum;
}

static void add(float* restrict sums, float factor, const float* restrict values, size_t count) {
    for (size_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

void solve(const float* q, const float* k, const float* v, const float* output, const float* lse,
           const float* grad_output, float* grad_q, float* grad_k, float* grad_v, size_t batch, size_t heads,
           size_t kv_heads, size_t queries, size_t keys, size_t dimension, size_t reach) {
    memset(grad_q, 0, batch * heads * queries * dimension * sizeof(float));
    memset(grad_k, 0, batch * kv_heads * keys * dimension * sizeof(float));
    memset(grad_v, 0, batch * kv_heads * keys * dimension * sizeof(float));
    const float scale = 1 / sqrtf(dimension);
    for (size_t row = 0; row < batch * heads * queries; ++row) {
        const size_t kv_head = row / queries / (heads / kv_heads), own = row * dimension;
        const float delta = dot(grad_output + own, output + own, dimension);
        for (size_t key = 0; key < keys && key <= row % queries + reach; ++key) {
            const size_t other = (kv_head * keys + key) * dimension;
            const float weight = expf(dot(q + own, k + other, dimension) * scale - lse[row]);
            const float grad_score = weight * (dot(grad_output + own, v + other, dimension) - delta) * scale;
            add(grad_v + other, weight, grad_output + own, dimension);
            add(grad_k + other, grad_score, q + own, dimension);
            add(grad_q + own, grad_score, k + other, dimension);
        }
    }
}
