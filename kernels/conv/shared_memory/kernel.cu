// A block copies what its threads share into shared memory, CHANNELS channels at a time: its tile of the input with
// a border, and the weights of FILTERS filters. The edges are tested once, in the copy, and each pixel that a thread
// reads serves FILTERS accumulators.
#include "../pool.cuh"

// variant.toml sets these, for the host side too.
#ifndef FILTERS
#define FILTERS 8
#endif
#ifndef CHANNELS
#define CHANNELS 4
#endif

// blockIdx.x picks FILTERS filters; y and z place the tile. A thread computes one pixel for each of those filters.
extern "C" __global__ void correlate(const int16_t* input, const int16_t* filters, int32_t* sums, int channels,
                                     int height, int width, int filter_count, int size) {
    const int first_filter = blockIdx.x * FILTERS, left = blockIdx.y * blockDim.x, top = blockIdx.z * blockDim.y;
    const int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    const int taps = size * size, tile_width = blockDim.x + size - 1, tile_height = blockDim.y + size - 1;

    extern __shared__ __align__(16) int32_t weights[];    // (CHANNELS, taps, FILTERS)
    int32_t* tile = weights + CHANNELS * taps * FILTERS;  // (CHANNELS, tile_height, tile_width)

    int32_t acc[FILTERS] = {};
    for (int first_channel = 0; first_channel < channels; first_channel += CHANNELS) {
        const int staged = min(CHANNELS, channels - first_channel);
        for (int i = thread; i < staged * taps * FILTERS; i += threads) {
            const int filter = first_filter + i % FILTERS;
            weights[i] = filter < filter_count ? filters[(filter * channels + first_channel) * taps + i / FILTERS] : 0;
        }
        for (int i = thread; i < tile_height * tile_width; i += threads) {
            const int row = top + i / tile_width - size / 2, column = left + i % tile_width - size / 2;
            const bool inside = row >= 0 && row < height && column >= 0 && column < width;
            for (int c = 0; c < staged; ++c)
                tile[c * tile_height * tile_width + i] =
                    inside ? input[((first_channel + c) * height + row) * width + column] : 0;
        }
        __syncthreads();

        for (int c = 0; c < staged; ++c) {
            for (int dy = 0; dy < size; ++dy) {
                for (int dx = 0; dx < size; ++dx) {
                    const int32_t pixel = tile[(c * tile_height + threadIdx.y + dy) * tile_width + threadIdx.x + dx];
#pragma unroll
                    for (int f = 0; f < FILTERS; ++f)
                        acc[f] += pixel * weights[(c * taps + dy * size + dx) * FILTERS + f];
                }
            }
        }
        __syncthreads();
    }

    const int x = left + threadIdx.x, y = top + threadIdx.y;
    if (x >= width || y >= height) return;
#pragma unroll
    for (int f = 0; f < FILTERS; ++f)
        if (first_filter + f < filter_count) sums[((first_filter + f) * height + y) * width + x] = acc[f];
}
