#include <cstdint>

__global__ void dequantize(const int8_t* q, const float* scale, float* output, int columns) {
    __shared__ float scales[128];
    int column = blockIdx.y * 128 + threadIdx.x, i = blockIdx.x * columns + column;
    // Fault 1: scales are loaded past the last column. https://github.com/ml-explore/mlx/pull/3509
    if (column < columns || FAULT == 1) scales[threadIdx.x] = scale[column];
    __syncthreads();
    if (column < columns) output[i] = q[i] * scales[threadIdx.x];
}

void solve(const int8_t* q, const float* scale, float* output, int rows, int columns) {
    dequantize<<<dim3(rows, (columns + 127) / 128), 128>>>(q, scale, output, columns);
}
