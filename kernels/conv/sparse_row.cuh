// What the compressed-row rungs share: a thread's column of accumulators, fed one non-zero weight at a time.
//
// The input is padded with zeros to (channels, padded height, pitch): size / 2 at the top and left, and enough at
// the bottom and right for whole tiles. A weight's offset there is the same for every pixel, and no edge is tested.
#pragma once
#include "pool.cuh"

#ifndef ROWS  // variant.toml sets it, for the host side too.
#define ROWS 4
#endif

// blockIdx.x is the filter; y and z place the tile. A thread owns ROWS pixels, one below the other, so that a
// weight is read once for ROWS products.
struct AccumulatorColumn {
    const int x = blockIdx.y * blockDim.x + threadIdx.x, top = (blockIdx.z * blockDim.y + threadIdx.y) * ROWS;
    int32_t acc[ROWS] = {};

    __device__ void add(const int16_t* padded, int pitch, int offset, int32_t weight) {
        const int16_t* pixel = padded + (offset + top * pitch + x);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) acc[i] += weight * pixel[i * pitch];
    }

    __device__ void store(int32_t* sums, int height, int width) const {
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
            if (x < width && top + i < height) sums[(blockIdx.x * height + top + i) * width + x] = acc[i];
    }
};
