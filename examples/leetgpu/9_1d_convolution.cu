// The filter lies in dynamic shared memory.
#include "blocks.cuh"

__global__ void convolve(const float* x, const float* filter, float* y, int count, int taps) {
    extern __shared__ float weights[];
    for (int tap = threadIdx.x; tap < taps; tap += THREADS) weights[tap] = filter[tap];
    __syncthreads();
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= count) return;
    float sum = 0;
    for (int tap = 0; tap < taps; tap++) sum += x[i + tap] * weights[tap];
    y[i] = sum;
}

extern "C" void solve(const float* x, const float* filter, float* y, int size, int taps) {
    int count = size - taps + 1;
    convolve<<<blocks_for(count), THREADS, taps * sizeof(float)>>>(x, filter, y, count, taps);
}
