// Tiles in shared memory. Here a is m by depth, and b is depth by n.
#include "blocks.cuh"

constexpr int TILE = 16;

__global__ void multiply(const float* a, const float* b, float* c, int m, int depth, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < depth; start += TILE) {
        a_tile[y][x] = row < m && start + x < depth ? a[row * depth + start + x] : 0;
        b_tile[y][x] = column < n && start + y < depth ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" void solve(const float* a, const float* b, float* c, int m, int depth, int n) {
    multiply<<<dim3(blocks_for(n, TILE), blocks_for(m, TILE)), dim3(TILE, TILE)>>>(a, b, c, m, depth, n);
}
