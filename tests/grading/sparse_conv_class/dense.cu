// One thread for each pooled output. It multiplies the zeros too.
#include <stdint.h>

__global__ void convolve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height,
                         int width, int filter_size, int pool) {
    const int rows = height / pool, columns = width / pool, half = filter_size / 2;
    const int place = blockIdx.y * blockDim.x + threadIdx.x, filter = blockIdx.x;
    if (place >= rows * columns) return;
    int best = 0;
    for (int window = 0; window < pool * pool; ++window) {
        const int top = place / columns * pool + window / pool - half;
        const int left = place % columns * pool + window % pool - half;
        const int16_t* weight = filters + (size_t)filter * channels * filter_size * filter_size;
        int sum = 0;
        for (int channel = 0; channel < channels; ++channel) {
            for (int y = top; y < top + filter_size; ++y) {
                for (int x = left; x < left + filter_size; ++x, ++weight) {
                    if (y >= 0 && y < height && x >= 0 && x < width) {
                        sum += *weight * input[((size_t)channel * height + y) * width + x];
                    }
                }
            }
        }
        best = max(best, sum);
    }
    output[(size_t)filter * rows * columns + place] = best;
}

void solve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height, int width,
           int filter_count, int filter_size, int pool) {
    const dim3 grid(filter_count, (height / pool * (width / pool) + 127) / 128);
    convolve<<<grid, 128>>>(input, filters, output, channels, height, width, filter_size, pool);
}
