// One block for each query, whose scores lie in a row of scratch memory.
#include "blocks.cuh"

__global__ void attend(const float* q, const float* k, const float* v, float* y, float* scores, int keys, int width) {
    q += size_t(blockIdx.x) * width;
    scores += size_t(blockIdx.x) * keys;
    float largest = -INFINITY, sum = 0;
    for (int key = threadIdx.x; key < keys; key += THREADS) {
        float dot = 0;
        for (int i = 0; i < width; i++) dot += q[i] * k[key * width + i];
        scores[key] = dot / sqrtf(width);
        largest = fmaxf(largest, scores[key]);
    }
    largest = block_reduce(largest, Max());
    for (int key = threadIdx.x; key < keys; key += THREADS) sum += scores[key] = expf(scores[key] - largest);
    sum = block_reduce(sum, Sum());
    for (int i = threadIdx.x; i < width; i += THREADS) {
        float mix = 0;
        for (int key = 0; key < keys; key++) mix += scores[key] * v[key * width + i];
        y[size_t(blockIdx.x) * width + i] = mix / sum;
    }
}

extern "C" void solve(const float* q, const float* k, const float* v, float* y, int queries, int keys, int width) {
    float* scores;
    cudaMalloc(&scores, sizeof(float) * queries * keys);
    attend<<<queries, THREADS>>>(q, k, v, y, scores, keys, width);
    cudaFree(scores);
}
