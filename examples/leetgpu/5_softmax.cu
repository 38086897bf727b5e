// One block makes three passes: the maximum, the sum and the quotients.
#include "blocks.cuh"

__global__ void softmax(const float* x, float* y, int n) {
    float largest = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += THREADS) largest = fmaxf(largest, x[i]);
    largest = block_reduce(largest, Max());
    for (int i = threadIdx.x; i < n; i += THREADS) sum += expf(x[i] - largest);
    sum = block_reduce(sum, Sum());
    for (int i = threadIdx.x; i < n; i += THREADS) y[i] = expf(x[i] - largest) / sum;
}

extern "C" void solve(const float* x, float* y, int n) { softmax<<<1, THREADS>>>(x, y, n); }
