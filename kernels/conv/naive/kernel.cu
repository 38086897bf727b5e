// One thread for each sum. Every operand comes from global memory, and every tap tests the map's edges.
//
// input (channels, height, width); filters (filter_count, channels, size, size); sums (filter_count, height, width).
#include <stdint.h>

// A block is a tile of pixels for one filter: blockIdx.x is the filter, and y and z place the tile.
extern "C" __global__ void correlate(const int16_t* input, const int16_t* filters, int32_t* sums, int channels,
                                     int height, int width, int size) {
    const int filter = blockIdx.x;
    const int x = blockIdx.y * blockDim.x + threadIdx.x, y = blockIdx.z * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;

    const int16_t* weights = filters + filter * channels * size * size;
    int32_t sum = 0;
    for (int dy = 0; dy < size; ++dy) {
        for (int dx = 0; dx < size; ++dx) {
            const int row = y + dy - size / 2, column = x + dx - size / 2;
            if (row < 0 || row >= height || column < 0 || column >= width) continue;
            for (int channel = 0; channel < channels; ++channel)
                sum += input[(channel * height + row) * width + column] * weights[(channel * size + dy) * size + dx];
        }
    }
    sums[(filter * height + y) * width + x] = sum;
}

// ReLU and max pooling, with one thread for each output.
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
