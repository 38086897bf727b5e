// Each block counts in shared memory first.
#include "blocks.cuh"

__global__ void count(const int* x, int* histogram, int n, int bins) {
    extern __shared__ int own[];
    for (int bin = threadIdx.x; bin < bins; bin += THREADS) own[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS)
        if (x[i] >= 0 && x[i] < bins) atomicAdd(&own[x[i]], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += THREADS) atomicAdd(&histogram[bin], own[bin]);
}

extern "C" void solve(const int* x, int* histogram, int n, int bins) {
    cudaMemset(histogram, 0, bins * sizeof(int));
    count<<<few_blocks_for(n), THREADS, bins * sizeof(int)>>>(x, histogram, n, bins);
}
