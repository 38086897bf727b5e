// For kernels that give each block one tile of c (m × n), with all matrices row-major.
#pragma once

struct Corner {
    int row, column;
};

// Where this block's tile of TILE_M × TILE_N starts. Tiles are numbered row by row in a one-dimensional grid,
// because a grid's second dimension ends at 65,535.
__device__ inline Corner tile_corner(int n) {
    const int across = (n + TILE_N - 1) / TILE_N;
    return {int(blockIdx.x / across) * TILE_M, int(blockIdx.x % across) * TILE_N};
}

// Zeros outside a matrix add nothing to a sum, so a tile may hang over the edge.
__device__ inline float element_or_zero(const float* matrix, int row, int column, int rows, int columns) {
    return row < rows && column < columns ? matrix[size_t(row) * columns + column] : 0;
}

// Stores four neighbours of c (m × n) from a column that is a multiple of 4, as far as they lie inside it.
__device__ inline void store_four(float* c, int row, int column, int m, int n, float4 four) {
    if (row >= m || column >= n) return;
    float* to = c + size_t(row) * n + column;
    if (n % 4 == 0) {
        *reinterpret_cast<float4*>(to) = four;
        return;
    }
    to[0] = four.x;
    if (column + 1 < n) to[1] = four.y;
    if (column + 2 < n) to[2] = four.z;
    if (column + 3 < n) to[3] = four.w;
}
