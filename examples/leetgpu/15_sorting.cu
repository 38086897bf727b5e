// A bitonic sort in place. Every comparison puts the smaller first, so any length needs no padding.
#include "blocks.cuh"

__global__ void compare_and_swap(float* x, int n, int mask) {
    int i = blockIdx.x * THREADS + threadIdx.x, other = i ^ mask;
    if (other <= i || other >= n) return;
    float first = x[i], second = x[other];
    if (second < first) {
        x[i] = second;
        x[other] = first;
    }
}

extern "C" void solve(float* x, int n) {
    for (int run = 2; run < 2 * n; run *= 2) {
        compare_and_swap<<<blocks_for(n), THREADS>>>(x, n, run - 1);
        for (int distance = run / 4; distance; distance /= 2)
            compare_and_swap<<<blocks_for(n), THREADS>>>(x, n, distance);
    }
}
