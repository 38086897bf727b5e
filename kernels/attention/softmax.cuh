// The mask and the online softmax, on scores that stay in the registers where a tensor core left them.
//
// A warp holds 16 rows. With g = lane / 4 and c = 2 (lane % 4), value i of a lane's array is in row g + 8 (i / 2 % 2)
// and column 8 (i / 4) + c + i % 2. So a lane has a part of two rows, and a quad of four lanes has all of them.
#pragma once
#include <float.h>
#include <math.h>

#include "sizes.cuh"

__device__ inline float quad_maximum(float value) {
    value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

__device__ inline float quad_sum(float value) {
    value += __shfl_xor_sync(WHOLE_WARP, value, 1);
    return value + __shfl_xor_sync(WHOLE_WARP, value, 2);
}

// The keys that a warp's queries see.
struct Mask {
    int last[2];  // of each of the lane's rows, less c

    Mask() = default;

    // For the rows of a head from `top` on.
    __device__ Mask(const Sizes& sizes, int top) {
        const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            int query = min(top + g + 8 * row, sizes.rows - 1);
            if (sizes.rows > sizes.queries && sizes.reach < sizes.keys) query %= sizes.queries;
            last[row] = min(query + sizes.reach, sizes.keys - 1) - c;
        }
    }

    // Most tiles have nothing to hide.
    template <int COUNT>
    __device__ void apply(float (&scores)[COUNT], int first_key) const {
        if (!__any_sync(WHOLE_WARP, 2 * COUNT - 7 > min(last[0], last[1]) - first_key)) return;
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (i / 4 * 8 + i % 2 > last[i / 2 % 2] - first_key) scores[i] = -INFINITY;
    }
};

// The weight of a score, where the highest one has a weight of 1.
__device__ inline float weight_of(float score, float highest) { return ptx::ex2((score - highest) * EXPONENT_SCALE); }

__device__ inline float log_sum_exp(float maximum, float total) { return maximum * LOGIT_SCALE + __logf(total); }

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
            highest[row] = quad_maximum(highest[row]);
            shrink[row] = weight_of(maximum[row], highest[row]);
            maximum[row] = highest[row];
            total[row] *= shrink[row];
        }
    }

    // Turns the scores into weights, with one multiply-add for the scale and the maximum together.
    template <int COUNT>
    __device__ void weigh(float (&scores)[COUNT]) {
        // The rounding of a huge maximum's product would overflow every weight. With a power of two there is none, and
        // that other scale changes the weights less than the rounding of such scores already has.
        float scale[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) scale[row] = fabsf(maximum[row]) < 0x1p24f ? EXPONENT_SCALE : 0.125f;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const int row = i / 2 % 2;
            scores[i] = ptx::ex2(fmaf(scores[i], scale[row], -maximum[row] * scale[row]));
            total[row] += scores[i];
        }
    }

    // Brings the accumulators of earlier tiles to the new maximum.
    template <int COUNT>
    __device__ void rescale(float (&accumulators)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) accumulators[i] *= shrink[i / 2 % 2];
    }
};

// Rounds a warp's 16 rows to Element. They are then laid out as the next MMA wants its left operand, 16 columns each.
template <int COUNT>
__device__ inline void to_operands(uint32_t (&operands)[COUNT / 8][4], const float (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) operands[i / 4][i % 4] = ptx::cvt_x2<Element>(values[2 * i], values[2 * i + 1]);
}

// Writes the first `height` of a warp's 16 rows as floats, each times its factor.
__device__ inline void store_floats(float* rows, int height, const float (&values)[DIMENSION / 2], float2 factors) {
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        if (g + 8 * row >= height) continue;
        float2* pairs = reinterpret_cast<float2*>(rows + (g + 8 * row) * DIMENSION + c);
        const float factor = row ? factors.y : factors.x;
#pragma unroll
        for (int i = 0; i < DIMENSION / 2; i += 4)
            pairs[i] = {values[i + 2 * row] * factor, values[i + 2 * row + 1] * factor};
    }
}
