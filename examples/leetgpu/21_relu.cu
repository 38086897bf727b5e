// One thread for each element.
#include "blocks.cuh"

__global__ void relu(const float* x, float* y, int n) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0);
}

extern "C" void solve(const float* x, float* y, int n) { relu<<<blocks_for(n), THREADS>>>(x, y, n); }
