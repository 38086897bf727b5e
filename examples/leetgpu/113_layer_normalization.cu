// One block for each row. The variance is taken about the mean, in a pass of its own.
#include "blocks.cuh"

__global__ void normalize(const float* x, const float* gain, const float* bias, float* y, int width, float epsilon) {
    x += size_t(blockIdx.x) * width;
    y += size_t(blockIdx.x) * width;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < width; i += THREADS) sum += x[i];
    float mean = block_reduce(sum, Sum()) / width;
    for (int i = threadIdx.x; i < width; i += THREADS) squares += (x[i] - mean) * (x[i] - mean);
    float scale = rsqrtf(block_reduce(squares, Sum()) / width + epsilon);
    for (int i = threadIdx.x; i < width; i += THREADS) y[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

extern "C" void solve(const float* x, const float* gain, const float* bias, float* y, int rows, int width,
                      float epsilon) {
    normalize<<<rows, THREADS>>>(x, gain, bias, y, width, epsilon);
}
