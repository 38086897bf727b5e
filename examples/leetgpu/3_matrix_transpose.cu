// Through a padded tile, so that reads and writes are both coalesced.
#include "blocks.cuh"

constexpr int TILE = 32;

__global__ void transpose(const float* x, float* y, int rows, int columns) {
    __shared__ float tile[TILE][TILE + 1];
    int top = blockIdx.y * TILE, left = blockIdx.x * TILE, lane = threadIdx.x;
    for (int i = threadIdx.y; i < TILE; i += blockDim.y)
        if (top + i < rows && left + lane < columns) tile[i][lane] = x[(top + i) * columns + left + lane];
    __syncthreads();
    for (int i = threadIdx.y; i < TILE; i += blockDim.y)
        if (left + i < columns && top + lane < rows) y[(left + i) * rows + top + lane] = tile[lane][i];
}

extern "C" void solve(const float* x, float* y, int rows, int columns) {
    transpose<<<dim3(blocks_for(columns, TILE), blocks_for(rows, TILE)), dim3(TILE, 8)>>>(x, y, rows, columns);
}
