// Each block scans a tile. The tiles' totals are scanned in the same way, and then added.
#include "blocks.cuh"

__global__ void scan_tiles(const float* x, float* y, float* totals, int n) {
    __shared__ float sums[THREADS];
    int own = threadIdx.x, i = blockIdx.x * THREADS + own;
    float sum = i < n ? x[i] : 0;
    for (int distance = 1; distance < THREADS; distance *= 2) {
        sums[own] = sum;
        __syncthreads();
        if (own >= distance) sum += sums[own - distance];
        __syncthreads();
    }
    if (i < n) y[i] = sum;
    if (own == THREADS - 1) totals[blockIdx.x] = sum;
}

__global__ void add_totals(float* y, const float* totals, int n) {
    int i = (blockIdx.x + 1) * THREADS + threadIdx.x;
    if (i < n) y[i] += totals[blockIdx.x];
}

extern "C" void solve(const float* x, float* y, int n) {
    int tiles = blocks_for(n);
    float* totals;
    cudaMalloc(&totals, tiles * sizeof(float));
    scan_tiles<<<tiles, THREADS>>>(x, y, totals, n);
    if (tiles > 1) {
        solve(totals, totals, tiles);
        add_totals<<<tiles - 1, THREADS>>>(y, totals, n);
    }
    cudaFree(totals);
}
