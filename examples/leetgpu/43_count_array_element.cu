// One atomic for each block.
#include "blocks.cuh"

__global__ void count_equal(const int* x, int* count, int n, int wanted) {
    int found = 0;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) found += x[i] == wanted;
    found = block_reduce(found, Sum());
    if (threadIdx.x == 0) atomicAdd(count, found);
}

extern "C" void solve(const int* x, int* count, int n, int wanted) {
    cudaMemset(count, 0, sizeof(int));
    count_equal<<<few_blocks_for(n), THREADS>>>(x, count, n, wanted);
}
