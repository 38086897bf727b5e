// Each block adds its share to a double, which a last kernel rounds.
#include "blocks.cuh"

__device__ double total;

__global__ void clear() { total = 0; }

__global__ void add_up(const float* x, int n) {
    double sum = 0;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) sum += x[i];
    sum = block_reduce(sum, Sum());
    if (threadIdx.x == 0) atomicAdd(&total, sum);
}

__global__ void finish(float* result) { *result = total; }

extern "C" void solve(const float* x, float* result, int n) {
    clear<<<1, 1>>>();
    add_up<<<few_blocks_for(n), THREADS>>>(x, n);
    finish<<<1, 1>>>(result);
}
