// Two passes, through memory that solve allocates.
#include "blocks.cuh"

#include <cuda_fp16.h>

__global__ void partial_sums(const half* a, const half* b, float* sums, int n) {
    float sum = 0;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS)
        sum += __half2float(a[i]) * __half2float(b[i]);
    sum = block_reduce(sum, Sum());
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void finish(const float* sums, half* result, int count) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) sum += sums[i];
    sum = block_reduce(sum, Sum());
    if (threadIdx.x == 0) *result = __float2half(sum);
}

extern "C" void solve(const half* a, const half* b, half* result, int n) {
    int blocks = few_blocks_for(n);
    float* sums;
    cudaMalloc(&sums, blocks * sizeof(float));
    partial_sums<<<blocks, THREADS>>>(a, b, sums, n);
    finish<<<1, THREADS>>>(sums, result, blocks);
    cudaFree(sums);
}
