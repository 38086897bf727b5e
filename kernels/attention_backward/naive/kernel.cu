// The definition as three kernels, with the weights and the scores' gradients in global memory between them.
//
// Both are [heads][queries][keys], and only the pairs that the mask leaves are written or read. Query i sees the keys
// up to i + reach, and `group` heads share one head of k and v.
#include <math.h>

constexpr int TILE_QUERIES = 32, TILE_KEYS = 8;  // a block of `differentiate`

__device__ float dot(const float4* a, const float4* b, int dimension) {
    float sum = 0;
    for (int i = 0; i < dimension / 4; ++i)
        sum += a[i].x * b[i].x + a[i].y * b[i].y + a[i].z * b[i].z + a[i].w * b[i].w;
    return sum;
}

// One thread for each pair of a query and a key. The weight comes back from lse, with no search for a maximum.
extern "C" __global__ void differentiate(const float4* q, const float4* k, const float4* v, const float4* output,
                                         const float* lse, const float4* grad_output, float* weights,
                                         float* grad_scores, int queries, int keys, int dimension, int reach,
                                         int group) {
    const size_t across = (keys + TILE_KEYS - 1) / TILE_KEYS, down = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
    const size_t head = blockIdx.x / across / down;
    const int query = blockIdx.x / across % down * TILE_QUERIES + threadIdx.y;
    const int key = blockIdx.x % across * TILE_KEYS + threadIdx.x;
    if (query >= queries || key >= keys || key > query + reach) return;

    const size_t row = head * queries + query;
    const size_t own = row * dimension / 4, other = (head / group * keys + key) * dimension / 4;
    const float scale = 1 / sqrtf(dimension), delta = dot(grad_output + own, output + own, dimension);
    const float weight = expf(dot(q + own, k + other, dimension) * scale - lse[row]);
    weights[row * keys + key] = weight;
    grad_scores[row * keys + key] = weight * (dot(grad_output + own, v + other, dimension) - delta) * scale;
}

// One block a query, and one thread for each of its columns.
extern "C" __global__ void query_gradients(const float* grad_scores, const float* k, float* grad_q, int queries,
                                           int keys, int dimension, int reach, int group) {
    const size_t row = blockIdx.x, kv_head = row / queries / group;
    const int seen = min(keys, int(row % queries) + reach + 1);
    float sum = 0;
    for (int key = 0; key < seen; ++key)
        sum += grad_scores[row * keys + key] * k[(kv_head * keys + key) * dimension + threadIdx.x];
    grad_q[row * dimension + threadIdx.x] = sum;
}

// One block a key. It sums over the queries that see it, in every head that shares it.
extern "C" __global__ void key_gradients(const float* weights, const float* grad_scores, const float* q,
                                         const float* grad_output, float* grad_k, float* grad_v, int queries, int keys,
                                         int dimension, int reach, int group) {
    const size_t kv_head = blockIdx.x / keys;
    const int key = blockIdx.x % keys;
    float of_k = 0, of_v = 0;
    for (size_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
        for (int query = max(0, key - reach); query < queries; ++query) {
            const size_t row = head * queries + query;
            of_k += grad_scores[row * keys + key] * q[row * dimension + threadIdx.x];
            of_v += weights[row * keys + key] * grad_output[row * dimension + threadIdx.x];
        }
    grad_k[size_t(blockIdx.x) * dimension + threadIdx.x] = of_k;
    grad_v[size_t(blockIdx.x) * dimension + threadIdx.x] = of_v;
}
