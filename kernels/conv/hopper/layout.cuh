// The operands as the tensor cores read them, and the kernels that prepare them.
//
// A step of the sum covers 32 channels. All that a block needs for one step lies in two runs of bytes, a MapStep and
// a FilterStep, so it arrives in two bulk copies. Both hold 8 × 16-byte tiles, which wgmma reads with no swizzle.
#pragma once
#include <stdint.h>

constexpr int SIZE = 3, TAPS = SIZE * SIZE;
constexpr int FILTERS = 64, TILE_ROWS = 16, TILE_COLUMNS = 8;  // what one cluster computes
constexpr int STEP = 32;
constexpr int HIGH = 0, LOW = 1;

// A tile of the input with its border. A pixel is 256 · high + low + 128, with both bytes signed.
struct MapStep {
    int8_t bytes[STEP / 16][TILE_ROWS + SIZE - 1][2][TILE_COLUMNS + SIZE - 1][16];
};

// A weight is 256 · high + low, with a signed high byte and an unsigned low one.
struct FilterStep {
    uint8_t bytes[TAPS][2][STEP / 16][FILTERS][16];
};

// (channels, height, width) -> (tiles, steps). blockIdx.x is the tile and y the step.
extern "C" __global__ void split_input(const int16_t* input, MapStep* tiles, int channels, int height, int width) {
    constexpr int ROWS = TILE_ROWS + SIZE - 1, COLUMNS = TILE_COLUMNS + SIZE - 1;
    const int across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const int top = blockIdx.x / across * TILE_ROWS - SIZE / 2, left = blockIdx.x % across * TILE_COLUMNS - SIZE / 2;
    MapStep& step = tiles[size_t(blockIdx.x) * gridDim.y + blockIdx.y];
    for (int i = threadIdx.x; i < ROWS * COLUMNS * STEP; i += blockDim.x) {
        const int c = i % STEP, column = i / STEP % COLUMNS, row = i / (STEP * COLUMNS);
        const int channel = blockIdx.y * STEP + c, y = top + row, x = left + column;
        const bool inside = channel < channels && y >= 0 && y < height && x >= 0 && x < width;
        const int value = inside ? input[(channel * height + y) * width + x] : 0;
        step.bytes[c / 16][row][HIGH][column][c % 16] = value >> 8;
        step.bytes[c / 16][row][LOW][column][c % 16] = (value & 255) - 128;
    }
}

// (filter_count, channels, 3, 3) -> (filter groups, steps), whose other bytes stay zero. A warp takes one filter.
// offsets[f] = 128 · the sum of its weights, which makes up for the 128 that each pixel gave away.
extern "C" __global__ void split_filters(const int16_t* filters, FilterStep* groups, uint32_t* offsets, int channels,
                                         int steps) {
    const int filter = blockIdx.x;
    uint32_t total = 0;
    for (int channel = threadIdx.x; channel < channels; channel += 32) {
        FilterStep& step = groups[filter / FILTERS * steps + channel / STEP];
        for (int tap = 0; tap < TAPS; ++tap) {
            const int value = filters[(filter * channels + channel) * TAPS + tap];
            step.bytes[tap][HIGH][channel % STEP / 16][filter % FILTERS][channel % 16] = value >> 8;
            step.bytes[tap][LOW][channel % STEP / 16][filter % FILTERS][channel % 16] = value & 255;
            total += value;
        }
    }
    total = __reduce_add_sync(~0u, total);
    if (threadIdx.x == 0) offsets[filter] = 128 * total;
}
