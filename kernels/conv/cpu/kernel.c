// The layer as it is defined, one output at a time.
//
// input (channels, height, width); filters (filter_count, channels, size, size);
// output (filter_count, height / pool, width / pool). The workload guarantees that no sum leaves int32.
#include <stdint.h>

// One filter (channels, size, size), centred on pixel (y, x). Pixels outside the map count as zero.
static int32_t correlate(const int16_t* input, const int16_t* filter, int channels, int height, int width, int size,
                         int y, int x) {
    int32_t sum = 0;
    for (int dy = 0; dy < size; ++dy) {
        for (int dx = 0; dx < size; ++dx) {
            const int row = y + dy - size / 2, column = x + dx - size / 2;
            if (row < 0 || row >= height || column < 0 || column >= width) continue;
            for (int channel = 0; channel < channels; ++channel)
                sum += input[(channel * height + row) * width + column] * filter[(channel * size + dy) * size + dx];
        }
    }
    return sum;
}

void conv(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height, int width,
          int filter_count, int size, int pool) {
    for (int f = 0; f < filter_count; ++f) {
        const int16_t* filter = filters + f * channels * size * size;
        for (int top = 0; top + pool <= height; top += pool) {
            for (int left = 0; left + pool <= width; left += pool) {
                int32_t best = 0;  // Starting from zero is the ReLU.
                for (int y = top; y < top + pool; ++y) {
                    for (int x = left; x < left + pool; ++x) {
                        const int32_t sum = correlate(input, filter, channels, height, width, size, y, x);
                        if (sum > best) best = sum;
                    }
                }
                *output++ = best;
            }
        }
    }
}
