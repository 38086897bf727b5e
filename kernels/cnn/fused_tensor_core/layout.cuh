// The weights as fp16, in the order in which kernel.cu reads them. Each pool's 1/4 is folded into the weights
// before it, which ReLU allows because 1/4 is positive.
#pragma once
#include "cnn/network.h"
#include "ptx.cuh"

constexpr int PATCH = 32;                   // 5 × 6 pixels, under two filters side by side, and 2 spare
constexpr int DEPTH = TAPS * TAPS * MAPS1;  // of the second convolution's sums

// Operands in shared memory are [k / 8][row][k % 8]: wgmma reads blocks of 8 rows × 16 bytes.
struct Filters {
    half conv1[PATCH / 8][2 * MAPS1][8];  // a row is (left or right pixel, filter)
    half conv2[DEPTH / 8][MAPS2][8];
};

// Operands in registers are [16 rows][16 k][lane][8]: a lane's four registers of a fragment are one load.
struct Packed {
    Filters filters;
    half fc1[HIDDEN / 16][FEATURES / 16][32][8];
    half fc2[HIDDEN / 16][32][8];  // 16 rows, of which the first CLASSES are used
};

// The row and k of half `i` of a lane's fragment.
__device__ inline int2 fragment_place(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8};
}

// Features are stored as the second convolution's threads hold them: 8 a thread, by pooled row and then filter.
__device__ inline int usual_feature(int stored) {
    const int thread = stored / 8, y = stored % 8 / 2, x = thread % 4;
    return (y * SIDE2 + x) * MAPS2 + thread / 32 * 16 + thread % 32 / 4 + stored % 2 * 8;
}

// One thread for each weight of fc1; the first threads do the smaller layers too.
extern "C" __global__ void repack(const float* conv1, const float* conv2, const float* fc1, const float* fc2,
                                  Packed* packed) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, i = index % 8;

    const int row = index / 8 % 64, block = index / 8 / 64;
    if (block < PATCH / 8) {
        // Pair i / 2 of blocks 0 to 2 is in patch row i / 2; block 3 is the last row.
        const int dy = block < 3 ? i / 2 : 4, dx = (block < 3 ? 2 * block + i % 2 : i) - row / MAPS1;
        const float weight = dx >= 0 && dx < TAPS ? conv1[(dy * TAPS + dx) * MAPS1 + row % MAPS1] : 0;
        packed->filters.conv1[block][row][i] = __float2half(0.25f * weight);
    }
    if (block < DEPTH / 8)
        packed->filters.conv2[block][row][i] = __float2half(0.25f * conv2[(8 * block + i) * MAPS2 + row]);

    const int lane = index / 8 % 32, step = index / 256 % (FEATURES / 16), tile = index / 256 / (FEATURES / 16);
    const int2 place = fragment_place(lane, i);
    packed->fc1[tile][step][lane][i] =
        __float2half(fc1[usual_feature(16 * step + place.y) * HIDDEN + 16 * tile + place.x]);
    if (tile == 0 && step < HIDDEN / 16)
        packed->fc2[step][lane][i] =
            __float2half(place.x < CLASSES ? fc2[(16 * step + place.y) * CLASSES + place.x] : 0);
}
