// A block lists its filter's non-zero weights in shared memory, a tile at a time, and its threads visit only those.
#include <stdint.h>

constexpr int THREADS = 128, TILE = 1024;

struct Tap {
    int weight, channel, y, x;
};

__global__ void convolve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height,
                         int width, int filter_size, int pool) {
    __shared__ Tap taps[TILE];
    __shared__ int count;
    const int rows = height / pool, columns = width / pool, half = filter_size / 2, area = filter_size * filter_size;
    const int place = blockIdx.y * THREADS + threadIdx.x, filter = blockIdx.x, weights = channels * area;
    int best = 0;
    for (int window = 0; window < pool * pool; ++window) {
        const int top = place / columns * pool + window / pool - half;
        const int left = place % columns * pool + window % pool - half;
        int sum = 0;
        for (int first = 0; first < weights; first += TILE) {
            if (threadIdx.x == 0) count = 0;
            __syncthreads();
            for (int i = first + threadIdx.x; i < min(first + TILE, weights); i += THREADS) {
                if (const int weight = filters[(size_t)filter * weights + i]) {
                    taps[atomicAdd(&count, 1)] = {weight, i / area, i % area / filter_size, i % filter_size};
                }
            }
            __syncthreads();
            for (int i = 0; i < count; ++i) {
                const int y = top + taps[i].y, x = left + taps[i].x;
                if (y >= 0 && y < height && x >= 0 && x < width) {
                    sum += taps[i].weight * input[((size_t)taps[i].channel * height + y) * width + x];
                }
            }
            __syncthreads();  // before the next tile
        }
        best = max(best, sum);
    }
    if (place < rows * columns) output[(size_t)filter * rows * columns + place] = best;
}

void solve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height, int width,
           int filter_count, int filter_size, int pool) {
    const dim3 grid(filter_count, (height / pool * (width / pool) + THREADS - 1) / THREADS);
    convolve<<<grid, THREADS>>>(input, filters, output, channels, height, width, filter_size, pool);
}
