// The three steps of the definition as three kernels, with the scores in global memory between them.
//
// The scores are [heads][queries][keys]. They outgrow the inputs as soon as the sequences are longer than a few times
// the dimension, and they cross the memory bus at least four times. Query i sees the keys up to i + reach, and
// `group` heads share one head of k and v.
#include <math.h>

constexpr int TILE_QUERIES = 32, TILE_KEYS = 8;  // a block of `score`

// One thread a score. A warp has 4 queries and 8 keys, since lanes that read different rows share no cache line.
extern "C" __global__ void score(const float4* q, const float4* k, float* scores, int queries, int keys, int dimension,
                                 int reach, int group) {
    const size_t across = (keys + TILE_KEYS - 1) / TILE_KEYS, down = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
    const size_t head = blockIdx.x / across / down;
    const int query = blockIdx.x / across % down * TILE_QUERIES + threadIdx.y;
    const int key = blockIdx.x % across * TILE_KEYS + threadIdx.x;
    if (query >= queries || key >= keys || key > query + reach) return;

    const size_t row = head * queries + query;
    q += row * dimension / 4, k += (head / group * keys + key) * dimension / 4;
    float sum = 0;
    for (int i = 0; i < dimension / 4; ++i) {
        const float4 a = q[i], b = k[i];
        sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    scores[row * keys + key] = sum / sqrtf(dimension);
}

// One warp a query. It passes over the row three times: for the maximum, for the total, and to write the weights.
extern "C" __global__ void softmax(float* scores, float* lse, int queries, int keys, int reach) {
    float* row = scores + size_t(blockIdx.x) * keys;
    const int seen = min(keys, int(blockIdx.x % queries) + reach + 1);

    float maximum = -INFINITY;
    for (int key = threadIdx.x; key < seen; key += 32) maximum = fmaxf(maximum, row[key]);
    for (int apart = 16; apart > 0; apart /= 2) maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, apart));

    float total = 0;
    for (int key = threadIdx.x; key < seen; key += 32) total += expf(row[key] - maximum);
    for (int apart = 16; apart > 0; apart /= 2) total += __shfl_xor_sync(~0u, total, apart);
    if (lse && threadIdx.x == 0) lse[blockIdx.x] = maximum + logf(total);

    for (int key = threadIdx.x; key < seen; key += 32) row[key] = expf(row[key] - maximum) / total;
}

// One block a query, and one thread for each of its outputs.
extern "C" __global__ void weigh(const float* weights, const float* v, float* output, int queries, int keys,
                                 int dimension, int reach, int group) {
    const size_t row = blockIdx.x, kv_head = row / queries / group;
    const int seen = min(keys, int(row % queries) + reach + 1);
    float sum = 0;
    for (int key = 0; key < seen; ++key)
        sum += weights[row * keys + key] * v[(kv_head * keys + key) * dimension + threadIdx.x];
    output[row * dimension + threadIdx.x] = sum;
}
