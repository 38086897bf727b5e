// The operands as the tensor cores read them: blocks of 8 rows × 16 bytes, with no swizzle.
//
// A cluster computes FILTERS filters on a tile of ROWS rows × STRIPS strips of 8 pixels. A k-tile covers STEP
// channels. tiles.py chooses the sizes for a layer, and the kernel is compiled for them; these are for the default one.
#pragma once
#ifndef SIZE
#define CHANNELS 512
#define HEIGHT 32
#define WIDTH 32
#define FILTER_COUNT 512
#define SIZE 3
#define POOL 2
#define ROWS 16
#define STRIPS 1
#define MMA_N 256
#define CLUSTER 2
#define FILTER_STAGES 4
#endif
#include "instructions.cuh"

constexpr int FILTERS = 64, WARPGROUP = 128;
constexpr int PADDED_ROWS = ROWS + SIZE - 1, PADDED_STRIP = 8 + SIZE - 1;
constexpr int EIGHTS = ROWS * STRIPS;                          // runs of 8 pixels in a tile
constexpr int ACROSS = 8 * STRIPS / POOL, DOWN = ROWS / POOL;  // pooling windows in a tile
constexpr int HIGH = 0, LOW = 1;
static_assert(MMA_N == 2 * 8 * EIGHTS && ROWS % POOL == 0);

// A tile of the input, each strip with its own border. A pixel is 256 · high + low + 128, with both bytes signed.
// A strip's 8 pixels are 8 rows of the operand, so each tap's windows are these same bytes from another address.
struct alignas(128) MapTile {
    uint4 bytes[STEP / 16][PADDED_ROWS * STRIPS][2][PADDED_STRIP];

    // The tap to the right is at this descriptor plus 1.
    __device__ uint64_t describe(int dy) const {
        return ptx::matrix_descriptor<0>(bytes[0][dy * STRIPS], sizeof(bytes[0]), sizeof(bytes[0][0][0]));
    }
};

// 32 weights of each filter, for one tap. A weight is 256 · high + low, with a signed high byte and an unsigned low.
struct TapWeights {
    uint8_t bytes[2][2][FILTERS][16];

    __device__ void set(int filter, int column, int weight) {
        bytes[HIGH][column / 16][filter][column % 16] = weight >> 8;
        bytes[LOW][column / 16][filter][column % 16] = weight & 255;
    }

    // The next tap is at this descriptor plus NEXT_TAP.
    __device__ uint64_t describe(int byte) const {
        return ptx::matrix_descriptor<0>(bytes[byte], sizeof(bytes[0][0]), 8 * 16);
    }
};
constexpr int NEXT_TAP = sizeof(TapWeights) / 16;

// What each sum must get back for the 128 that each pixel gave away.
__device__ inline uint32_t offset_for(uint32_t sum_of_weights) { return 128 * sum_of_weights; }
