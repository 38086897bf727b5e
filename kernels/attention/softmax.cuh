// The online softmax of `shared_memory`, on scores that stay in the registers where a tensor core left them.
//
// A warp holds 16 rows. With g = lane / 4 and c = 2 (lane % 4), value i of a lane's array is in row g + 8 (i / 2 % 2)
// and column 8 (i / 4) + c + i % 2. So a lane has a part of two rows, and four neighbouring lanes have all of them.
#pragma once
#include <float.h>
#include <math.h>

// log₂(e) / √DIMENSION. The hardware's exponential is 2ˣ, and this scale shares one multiply-add with the maximum.
constexpr float SCALE = 1.44269504089f * (DIMENSION == 64 ? 0.125f : 0.08838834765f);
constexpr unsigned WHOLE_WARP = 0xffffffff;

__device__ inline float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Hides the columns after `last`, and those after `diagonal` + r in row r. Most tiles have none to hide.
template <int COUNT>
__device__ inline void mask(float (&scores)[COUNT], int diagonal, int last) {
    if (min(diagonal, last) >= 2 * COUNT - 1) return;
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
    const int last_seen[2] = {min(diagonal + g, last) - c, min(diagonal + g + 8, last) - c};
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        if (i / 4 * 8 + i % 2 > last_seen[i / 2 % 2]) scores[i] = -INFINITY;
}

struct OnlineSoftmax {
    float maximum[2] = {-FLT_MAX, -FLT_MAX};  // Finite, so that a row which is all hidden gives zeros, not NaN.
    float total[2] = {0, 0};                  // of this lane's columns only
    float shrink[2];                          // what the last rise of the maximum does to the earlier weights

    template <int COUNT>
    __device__ void raise_maximum(const float (&scores)[COUNT]) {
        float highest[2] = {maximum[0], maximum[1]};
#pragma unroll
        for (int i = 0; i < COUNT; ++i) highest[i / 2 % 2] = fmaxf(highest[i / 2 % 2], scores[i]);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            highest[row] = fmaxf(highest[row], __shfl_xor_sync(WHOLE_WARP, highest[row], 1));
            highest[row] = fmaxf(highest[row], __shfl_xor_sync(WHOLE_WARP, highest[row], 2));
            shrink[row] = power_of_two((maximum[row] - highest[row]) * SCALE);
            maximum[row] = highest[row];
            total[row] *= shrink[row];
        }
    }

    // Turns the scores into weights, 2^(SCALE (score - maximum)).
    template <int COUNT>
    __device__ void weigh(float (&scores)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            scores[i] = power_of_two(fmaf(scores[i], SCALE, -maximum[i / 2 % 2] * SCALE));
            total[i / 2 % 2] += scores[i];
        }
    }

    // Brings the sums of earlier tiles to the new maximum.
    template <int COUNT>
    __device__ void rescale(float (&sums)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sums[i] *= shrink[i / 2 % 2];
    }

    __device__ float row_total(int row) const {
        const float pair = total[row] + __shfl_xor_sync(WHOLE_WARP, total[row], 1);
        return pair + __shfl_xor_sync(WHOLE_WARP, pair, 2);
    }
};
