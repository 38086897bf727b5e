// In place: each thread swaps one pair.
#include "blocks.cuh"

__global__ void reverse(float* x, int n) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= n / 2) return;
    float left = x[i];
    x[i] = x[n - 1 - i];
    x[n - 1 - i] = left;
}

extern "C" void solve(float* x, int n) { reverse<<<blocks_for(n / 2 + 1), THREADS>>>(x, n); }
