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

// What is split beforehand: a's rows, and with SPLIT_B then b's columns, each padded with zeros to whole MMAs.
// They go into halves [k-tile][high, low][line][TILE_K] and scales [k-tile][line].
struct Lines {
    int of_a, all;
};

// A warp splits one k-tile of eight of the matrix's `count` lines, and a quad takes a run. Neighbouring quads take
// neighbouring lines, so that they also read whole sectors where k runs DOWN the matrix.
template <bool DOWN, bool IS_B>
__device__ inline void split_lines(const float* matrix, half* halves, float* scales, int count, int k, Lines lines,
                                   uint32_t warp) {
    const uint32_t first = IS_B ? lines.of_a : 0, groups = (IS_B ? lines.all - first : lines.of_a) / 8;
    const uint32_t k_tiles = (k - 1) / TILE_K + 1, lane = threadIdx.x % 32;
    const size_t k_tile = DOWN ? warp / groups : warp % k_tiles;
    const size_t line = (DOWN ? warp % groups : warp / k_tiles) * 8 + lane / 4;
    // A lane has two pieces of 8 values, half a run apart.
    const auto depth = [&](int i) { return k_tile * TILE_K + i / 8 * 32 + lane % 4 * 8 + i % 8; };
    alignas(16) float values[RUN_SHARE] = {};
    if (!DOWN && k % 4 == 0) {
#pragma unroll
        for (int i = 0; i < RUN_SHARE; i += 4)
            if (line < count && depth(i) < k)
                reinterpret_cast<float4&>(values[i]) = reinterpret_cast<const float4&>(matrix[line * k + depth(i)]);
    } else {
#pragma unroll
        for (int i = 0; i < RUN_SHARE; ++i)
            if (line < count && depth(i) < k) values[i] = matrix[DOWN ? depth(i) * count + line : line * k + depth(i)];
    }
    const Range run = range(values);
    alignas(16) uint32_t highs[RUN_SHARE / 2], lows[RUN_SHARE / 2];
#pragma unroll
    for (int i = 0; i < RUN_SHARE / 2; ++i) split(values[2 * i], values[2 * i + 1], run.factor, highs[i], lows[i]);
    // Of 16 columns the even ones go first, so that ldmatrix gives a thread two neighbours.
    const size_t place = first + (IS_B ? line / 16 * 16 + line % 2 * 8 + line % 16 / 2 : line);
    uint4* high = reinterpret_cast<uint4*>(halves + (2 * k_tile * lines.all + place) * TILE_K) + lane % 4;
    uint4* low = high + size_t(lines.all) * TILE_K / 8;
#pragma unroll
    for (int i = 0; i < RUN_SHARE / 2; i += 4)
        high[i] = reinterpret_cast<const uint4&>(highs[i]), low[i] = reinterpret_cast<const uint4&>(lows[i]);
    if (lane % 4 == 0) scales[k_tile * lines.all + first + line] = run.scale;
}

extern "C" __global__ void split_ahead(const float* a, const float* b, half* halves, float* scales, int m, int n, int k,
                                       Lines lines) {
    ptx::griddepcontrol_launch_dependents();
    const uint32_t warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, k_tiles = (k - 1) / TILE_K + 1;
    const uint32_t for_a = k_tiles * (lines.of_a / 8);
    if (warp < for_a)
        split_lines<TRANSPOSED, false>(a, halves, scales, m, k, lines, warp);
    else if (SPLIT_B && warp < k_tiles * (lines.all / 8))
        split_lines<true, true>(b, halves, scales, n, k, lines, warp - for_a);
}
