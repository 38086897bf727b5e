// One thread for each point. The border is copied.
#include "blocks.cuh"

__global__ void step(const float* x, float* y, int rows, int columns) {
    int row = blockIdx.y * 8 + threadIdx.y, column = blockIdx.x * 32 + threadIdx.x, i = row * columns + column;
    if (row >= rows || column >= columns) return;
    bool is_border = row == 0 || column == 0 || row == rows - 1 || column == columns - 1;
    y[i] = is_border ? x[i] : 0.25f * (x[i - columns] + x[i + columns] + x[i - 1] + x[i + 1]);
}

extern "C" void solve(const float* x, float* y, int rows, int columns) {
    step<<<dim3(blocks_for(columns, 32), blocks_for(rows, 8)), dim3(32, 8)>>>(x, y, rows, columns);
}
