// With channels last, one row of a window is a run of consecutive values, and a sum is `size` dot products. The
// compiler turns those into 16-bit multiply-add instructions. A block of FILTERS × PIXELS accumulators stays in vector
// registers, so that each load serves several of them, and the threads share out the blocks.
//
// input (height + size - 1, width + size - 1, channels), padded with zeros; filters (filter_count, size, size,
// channels).
#include <stdint.h>
#include <string.h>

enum { FILTERS = 4, PIXELS = 3 };

static int smaller(int a, int b) { return a < b ? a : b; }

// (channels, height, width) -> (height + 2 border, width + 2 border, channels), with zeros around it
void channels_last(const int16_t* input, int16_t* padded, int channels, int height, int width, int border) {
    const int pitch = (width + 2 * border) * channels;
#pragma omp parallel for schedule(static)
    for (int y = -border; y < height + border; ++y) {
        int16_t* row = padded + (y + border) * pitch;
        memset(row, 0, pitch * sizeof *row);
        if (y < 0 || y >= height) continue;
        for (int channel = 0; channel < channels; ++channel)
            for (int x = 0; x < width; ++x)
                row[(x + border) * channels + channel] = input[(channel * height + y) * width + x];
    }
}

static void add_products(int32_t block[FILTERS][PIXELS], const int16_t* const weights[FILTERS],
                         const int16_t* const windows[PIXELS], int length) {
    int32_t own[FILTERS][PIXELS] = {{0}};
    for (int k = 0; k < length; ++k)
        for (int f = 0; f < FILTERS; ++f)
            for (int p = 0; p < PIXELS; ++p) own[f][p] += weights[f][k] * windows[p][k];
    for (int f = 0; f < FILTERS; ++f)
        for (int p = 0; p < PIXELS; ++p) block[f][p] += own[f][p];
}

// sums (filter_count, height, width). A block that reaches past the last filter or pixel repeats it.
void correlate(const int16_t* input, const int16_t* filters, int32_t* sums, int channels, int height, int width,
               int filter_count, int size) {
    const int pixels = height * width, length = size * channels, pitch = (width + size - 1) * channels;
#pragma omp parallel for collapse(2) schedule(static)
    for (int first_filter = 0; first_filter < filter_count; first_filter += FILTERS) {
        for (int first_pixel = 0; first_pixel < pixels; first_pixel += PIXELS) {
            int32_t block[FILTERS][PIXELS] = {{0}};
            for (int dy = 0; dy < size; ++dy) {
                const int16_t *weights[FILTERS], *windows[PIXELS];
                for (int f = 0; f < FILTERS; ++f)
                    weights[f] = filters + (smaller(first_filter + f, filter_count - 1) * size + dy) * length;
                for (int p = 0; p < PIXELS; ++p) {
                    const int pixel = smaller(first_pixel + p, pixels - 1);
                    windows[p] = input + (pixel / width + dy) * pitch + pixel % width * channels;
                }
                add_products(block, weights, windows, length);
            }
            for (int f = 0; f < smaller(FILTERS, filter_count - first_filter); ++f)
                for (int p = 0; p < smaller(PIXELS, pixels - first_pixel); ++p)
                    sums[(first_filter + f) * pixels + first_pixel + p] = block[f][p];
        }
    }
}

void relu_pool(const int32_t* sums, int32_t* output, int filter_count, int height, int width, int pool) {
    const int rows = height / pool, columns = width / pool;
#pragma omp parallel for collapse(2) schedule(static)
    for (int filter = 0; filter < filter_count; ++filter) {
        for (int row = 0; row < rows; ++row) {
            const int32_t* strip = sums + (filter * height + row * pool) * width;
            for (int column = 0; column < columns; ++column) {
                int32_t best = 0;
                for (int y = 0; y < pool; ++y)
                    for (int x = column * pool; x < (column + 1) * pool; ++x)
                        best = strip[y * width + x] > best ? strip[y * width + x] : best;
                output[(filter * rows + row) * columns + column] = best;
            }
        }
    }
}
