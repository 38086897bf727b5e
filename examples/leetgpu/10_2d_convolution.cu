// The filter lies in constant memory.
#include "blocks.cuh"

__constant__ float weights[64 * 64];

__global__ void convolve(const float* x, float* y, int rows, int columns, int filter_rows, int filter_columns) {
    int row = blockIdx.y * 8 + threadIdx.y, column = blockIdx.x * 32 + threadIdx.x;
    int width = columns - filter_columns + 1;
    if (row > rows - filter_rows || column >= width) return;
    float sum = 0;
    for (int i = 0; i < filter_rows; i++)
        for (int j = 0; j < filter_columns; j++)
            sum += x[(row + i) * columns + column + j] * weights[i * filter_columns + j];
    y[row * width + column] = sum;
}

extern "C" void solve(const float* x, const float* filter, float* y, int rows, int columns, int filter_rows,
                      int filter_columns) {
    cudaMemcpyToSymbol(weights, filter, filter_rows * filter_columns * sizeof(float), 0, cudaMemcpyDeviceToDevice);
    convolve<<<dim3(blocks_for(columns, 32), blocks_for(rows, 8)), dim3(32, 8)>>>(x, y, rows, columns, filter_rows,
                                                                                  filter_columns);
}
