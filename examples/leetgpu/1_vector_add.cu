// One thread for each element.
#include "blocks.cuh"

__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

extern "C" void solve(const float* a, const float* b, float* c, int n) { add<<<blocks_for(n), THREADS>>>(a, b, c, n); }
