// The mask on transposed scores, whose rows are keys. attention/softmax.cuh says where a lane's values lie.
#pragma once
#include <limits.h>

#include "../attention/softmax.cuh"

// The queries that see a warp's keys.
struct TransposedMask {
    int first[2];  // of each of the lane's rows, less c

    TransposedMask() = default;

    // For the keys from `top` on. None sees those beyond the last.
    __device__ TransposedMask(const Sizes& sizes, int top) {
        const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int key = top + g + 8 * row;
            first[row] = key < sizes.keys ? key - sizes.reach - c : INT_MAX;
        }
    }

    template <int COUNT>
    __device__ void apply(float (&scores)[COUNT], int first_query) const {
        if (!__any_sync(WHOLE_WARP, max(first[0], first[1]) > first_query)) return;
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (i / 4 * 8 + i % 2 < first[i / 2 % 2] - first_query) scores[i] = -INFINITY;
    }
};
