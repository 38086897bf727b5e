// Preparation: copies of a matrix (rows × columns) in another type or order, with rows `pitch` apart.
// The targets start as zeros, which pad them. A block of 32 × 8 threads moves a square of 32 × 32.
#pragma once
#include <cuda_fp16.h>

template <bool TRANSPOSED, typename Element, typename Given>
__device__ void repack(const Given* from, Element* to, int rows, int columns, size_t pitch) {
    // Through shared memory, a warp can read along a row and still write along a row of the transpose.
    __shared__ float square[32][33];
    const int across = (columns + 31) / 32, top = blockIdx.x / across * 32, left = blockIdx.x % across * 32;
    const int x = threadIdx.x;
    for (int y = threadIdx.y; y < 32; y += blockDim.y)
        if (top + y < rows && left + x < columns) square[y][x] = from[size_t(top + y) * columns + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += blockDim.y) {
        const int row = top + (TRANSPOSED ? x : y), column = left + (TRANSPOSED ? y : x);
        if (row < rows && column < columns)
            to[TRANSPOSED ? column * pitch + row : row * pitch + column] = square[row - top][column - left];
    }
}

extern "C" __global__ void copy_float16(const float* from, half* to, int rows, int columns, size_t pitch) {
    repack<false>(from, to, rows, columns, pitch);
}

extern "C" __global__ void copy_float32(const float* from, float* to, int rows, int columns, size_t pitch) {
    repack<false>(from, to, rows, columns, pitch);
}

extern "C" __global__ void transpose_float16(const float* from, half* to, int rows, int columns, size_t pitch) {
    repack<true>(from, to, rows, columns, pitch);
}

extern "C" __global__ void transpose_float32(const float* from, float* to, int rows, int columns, size_t pitch) {
    repack<true>(from, to, rows, columns, pitch);
}

extern "C" __global__ void copy_halves(const half* from, half* to, int rows, int columns, size_t pitch) {
    repack<false>(from, to, rows, columns, pitch);
}

extern "C" __global__ void transpose_halves(const half* from, half* to, int rows, int columns, size_t pitch) {
    repack<true>(from, to, rows, columns, pitch);
}
