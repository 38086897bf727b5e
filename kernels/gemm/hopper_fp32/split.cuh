// Floats as sums of two fp16 values. A run is TILE_K neighbours along k, of one row of a or one column of b.
//
// A power of two brings the run's largest value to [2¹⁴, 2¹⁵). Then high = fp16(x) and low = fp16(x - high) hold
// 22 bits of every x from 2⁻³ up. A smaller x is held only to within 2⁻²⁵, and its run is marked as lossy.
#pragma once
#include "sm90.cuh"

constexpr int RUN_SHARE = 16;  // The four lanes of a quad hold a run between them.

struct Range {
    float factor;  // brings the run's largest value to [2¹⁴, 2¹⁵)
    float scale;   // its inverse; negative if the run is lossy
};

__device__ inline Range range(const float (&values)[RUN_SHARE]) {
    // Within these exponents, a sum of products times one scale stays a normal float.
    constexpr int BIAS = 127, LEAST = BIAS - 100, MOST = BIAS + 100, TOP = 14, EXACT_BINADES = 17;
    float largest = 0;
    uint32_t smallest = ~0u;  // Doubling a float's bits drops its sign, and taking one away sends zeros to the top.
#pragma unroll
    for (const float value : values) {
        largest = fmaxf(largest, fabsf(value));
        smallest = min(smallest, 2 * __float_as_uint(value) - 1);
    }
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 2));
    const int found = __float_as_uint(largest) >> 23, exponent = min(max(found, LEAST), MOST);
    const uint32_t lossy = __ballot_sync(~0u, found > MOST || int(smallest >> 24) < exponent - EXACT_BINADES);
    const float scale = __int_as_float((exponent - TOP) << 23);
    return {__int_as_float((2 * BIAS + TOP - exponent) << 23), lossy >> (threadIdx.x & 28) & 15 ? -scale : scale};
}

// Two neighbours of a run, as pairs of fp16.
__device__ inline void split(float first, float second, float factor, uint32_t& high, uint32_t& low) {
    const float x = first * factor, y = second * factor;
    high = ptx::cvt_x2(x, y);
    const float2 rounded = __half22float2(reinterpret_cast<const half2&>(high));
    low = ptx::cvt_x2(x - rounded.x, y - rounded.y);
}

// Splits a into halves [step][high, low][row][TILE_K] and scales [step][row], with zeros in rows from m to `rows`.
// A quad takes a run. Neighbouring quads take neighbouring rows, so that they also read whole sectors of a transposed
// a.
extern "C" __global__ void split_a(const float* a, half* halves, float* scales, int m, int k, int rows) {
    ptx::griddepcontrol_launch_dependents();
    const uint32_t warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    const uint32_t steps = (k - 1) / TILE_K + 1, groups = rows / 8;
    if (warp >= steps * groups) return;
    const size_t step = TRANSPOSED ? warp / groups : warp % steps;
    const size_t row = (TRANSPOSED ? warp % groups : warp / steps) * 8 + lane / 4;
    // A lane has two pieces of 8 values, half a run apart.
    const auto depth = [&](int i) { return step * TILE_K + i / 8 * 32 + lane % 4 * 8 + i % 8; };
    alignas(16) float values[RUN_SHARE] = {};
    if (!TRANSPOSED && k % 4 == 0) {
#pragma unroll
        for (int i = 0; i < RUN_SHARE; i += 4)
            if (row < m && depth(i) < k)
                reinterpret_cast<float4&>(values[i]) = reinterpret_cast<const float4&>(a[row * k + depth(i)]);
    } else {
#pragma unroll
        for (int i = 0; i < RUN_SHARE; ++i)
            if (row < m && depth(i) < k) values[i] = a[TRANSPOSED ? depth(i) * m + row : row * k + depth(i)];
    }
    const Range run = range(values);
    alignas(16) uint32_t highs[RUN_SHARE / 2], lows[RUN_SHARE / 2];
#pragma unroll
    for (int i = 0; i < RUN_SHARE / 2; ++i) split(values[2 * i], values[2 * i + 1], run.factor, highs[i], lows[i]);
    uint4* high = reinterpret_cast<uint4*>(halves + (2 * step * rows + row) * TILE_K) + lane % 4;
    uint4* low = high + size_t(rows) * TILE_K / 8;
#pragma unroll
    for (int i = 0; i < RUN_SHARE / 2; i += 4)
        high[i] = reinterpret_cast<const uint4&>(highs[i]), low[i] = reinterpret_cast<const uint4&>(lows[i]);
    if (lane % 4 == 0) scales[step * rows + row] = run.scale;
}
