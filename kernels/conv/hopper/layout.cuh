// The operands as the tensor cores read them.
//
// A step of the sum covers STEP channels. All that a block needs for one step lies in two runs of bytes, so plain
// bulk copies fetch it. Both hold tiles of 8 × 16 bytes, which wgmma reads with no swizzle.
#pragma once
#include "instructions.cuh"

constexpr int SIZE = 3, TAPS = SIZE * SIZE;
constexpr int FILTERS = 64, TILE_ROWS = 16, TILE_COLUMNS = 8;  // what one cluster computes
constexpr int PADDED_ROWS = TILE_ROWS + SIZE - 1, PADDED_COLUMNS = TILE_COLUMNS + SIZE - 1;
constexpr int HIGH = 0, LOW = 1;

// A tile of the input with its border. A pixel is 256 · high + low + 128, with both bytes signed. A row of the tile
// is one 8-row group of the operand, so each tap's windows are these same bytes, from another starting address.
struct MapStep {
    int8_t bytes[STEP / 16][PADDED_ROWS][2][PADDED_COLUMNS][16];

    __device__ uint64_t describe(int tap) const {
        const int shift = tap / SIZE * 2 * PADDED_COLUMNS + tap % SIZE;
        return describe_tiles(bytes, sizeof(bytes[0]), sizeof(bytes[0][0][0])) + shift;
    }
};

// 32 weights of each filter, for one tap. A weight is 256 · high + low, with a signed high byte and an unsigned low.
struct TapWeights {
    uint8_t bytes[2][2][FILTERS][16];

    __device__ void set(int filter, int column, int weight) {
        bytes[HIGH][column / 16][filter][column % 16] = weight >> 8;
        bytes[LOW][column / 16][filter][column % 16] = weight & 255;
    }
};

__device__ inline uint64_t describe(const TapWeights (&taps)[TAPS], int tap, int byte) {
    const auto& part = taps[0].bytes[0];
    return describe_tiles(part, sizeof(part[0]), 8 * 16) + (2 * tap + byte) * sizeof(part) / 16;
}

// What each sum must get back for the 128 that each pixel gave away.
__device__ inline uint32_t offset_for(uint32_t sum_of_weights) { return 128 * sum_of_weights; }

// A pixel of a tile with its border, or zero outside the input (channels, height, width).
__device__ inline int16_t read_padded(const int16_t* input, int channels, int height, int width, int tile, int channel,
                                      int row, int column) {
    const int across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const int y = tile / across * TILE_ROWS + row - SIZE / 2, x = tile % across * TILE_COLUMNS + column - SIZE / 2;
    const bool inside = channel < channels && y >= 0 && y < height && x >= 0 && x < width;
    return inside ? input[(channel * height + y) * width + x] : 0;
}

// input -> (tiles, steps). blockIdx.x is the tile and y the step.
extern "C" __global__ void split_input(const int16_t* input, MapStep* tiles, int channels, int height, int width) {
    MapStep& step = tiles[size_t(blockIdx.x) * gridDim.y + blockIdx.y];
    for (int i = threadIdx.x; i < PADDED_ROWS * PADDED_COLUMNS * STEP; i += blockDim.x) {
        const int c = i % STEP, column = i / STEP % PADDED_COLUMNS, row = i / (STEP * PADDED_COLUMNS);
        const int value = read_padded(input, channels, height, width, blockIdx.x, blockIdx.y * STEP + c, row, column);
        step.bytes[c / 16][row][HIGH][column][c % 16] = value >> 8;
        step.bytes[c / 16][row][LOW][column][c % 16] = (value & 255) - 128;
    }
}
