// ReLU and max pooling as in `naive`, for the higher rungs that store their sums.
#pragma once
#include <stdint.h>

// sums (filter_count, height, width) -> output (filter_count, height / pool, width / pool)
extern "C" __global__ void relu_pool(const int32_t* sums, int32_t* output, int filter_count, int height, int width,
                                     int pool) {
    const int rows = height / pool, columns = width / pool;
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= filter_count * rows * columns) return;
    const int filter = index / (rows * columns), top = index / columns % rows * pool, left = index % columns * pool;

    int32_t best = 0;  // Starting from zero is the ReLU.
    for (int y = top; y < top + pool; ++y)
        for (int x = left; x < left + pool; ++x) best = max(best, sums[(filter * height + y) * width + x]);
    output[index] = best;
}
