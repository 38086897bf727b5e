// The layer as plain loops, one filter at a time. Every weight is used, even a zero.
//
// input (channels, height, width); filters (filter_count, channels, filter_size, filter_size);
// output (filter_count, height / pool, width / pool). The workload guarantees that no sum leaves int32.
//
// idea = "The definition as plain loops on one CPU thread, zeros and all."
// precision = "exact"
// rung = 10
// nominal_gflops = 3

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// sums[y][x] += weight · map[y + down][x + right], wherever that pixel exists
static void add_shifted(int32_t* sums, const int16_t* map, int16_t weight, int height, int width, int down, int right) {
    const int top = down < 0 ? -down : 0, bottom = down > 0 ? height - down : height;
    const int left = right < 0 ? -right : 0, end = right > 0 ? width - right : width;
    for (int y = top; y < bottom; ++y)
        for (int x = left; x < end; ++x) sums[y * width + x] += weight * map[(y + down) * width + x + right];
}

void solve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height, int width,
           int filter_count, int filter_size, int pool) {
    int32_t* sums = malloc(sizeof(*sums) * height * width);  // of one filter
    for (int filter = 0; filter < filter_count; ++filter) {
        memset(sums, 0, sizeof(*sums) * height * width);
        for (int channel = 0; channel < channels; ++channel)
            for (int dy = 0; dy < filter_size; ++dy)
                for (int dx = 0; dx < filter_size; ++dx)
                    add_shifted(sums, input + channel * height * width, *filters++, height, width, dy - filter_size / 2,
                                dx - filter_size / 2);

        for (int top = 0; top + pool <= height; top += pool) {
            for (int left = 0; left + pool <= width; left += pool) {
                int32_t best = 0;  // Starting from zero is the ReLU.
                for (int y = top; y < top + pool; ++y)
                    for (int x = left; x < left + pool; ++x)
                        if (sums[y * width + x] > best) best = sums[y * width + x];
                *output++ = best;
            }
        }
    }
    free(sums);
}
