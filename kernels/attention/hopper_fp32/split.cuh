// Floats as sums of two fp16 values, and the pass that splits k and v beforehand.
//
// A power of two brings the largest of some values to [2¹⁴, 2¹⁵). Then high = fp16(x) and low = fp16(x - high) hold
// 22 bits of every x from 2⁻³ up, and a smaller one to within 2⁻²⁵.
#pragma once
#include "../sizes.cuh"
#include "sm90.cuh"

constexpr int TOP_EXPONENT = 14;
constexpr float TOP = 1 << TOP_EXPONENT;
constexpr int SPLIT_THREADS = 256;

struct Range {
    float factor;  // brings the largest value to [TOP, 2 TOP)
    float scale;   // its inverse

    // Tiny values are scaled up only so far, which keeps the products of scales within a float's range.
    __device__ explicit Range(float largest) {
        constexpr int BIAS = 127, LEAST = BIAS - 64;
        const int exponent = max(int(__float_as_uint(largest) >> 23), LEAST);
        factor = __uint_as_float((2 * BIAS + TOP_EXPONENT - exponent) << 23);
        scale = __uint_as_float((exponent - TOP_EXPONENT) << 23);
    }
};

// Two neighbours, as pairs of fp16.
__device__ inline void split(float first, float second, float factor, uint32_t& high, uint32_t& low) {
    const float x = first * factor, y = second * factor;
    high = ptx::cvt_x2(x, y);
    const float2 rounded = __half22float2(reinterpret_cast<const half2&>(high));
    low = ptx::cvt_x2(x - rounded.x, y - rounded.y);
}

// A block splits one tile of k or, where blockIdx.y is 1, of v, into halves [tile][high, low][TILE_KEYS][DIMENSION] and
// scales [tile][k, v]. The scale of v is negative if a whole row or column is too small to keep its 22 bits.
extern "C" __global__ void __launch_bounds__(SPLIT_THREADS)
    split_tiles(const float4* k, const float4* v, uint2* k_halves, uint2* v_halves, float* scales, int keys) {
    constexpr int QUADS = DIMENSION / 4, STEP = SPLIT_THREADS / QUADS;
    __shared__ uint32_t largest[TILE_KEYS + DIMENSION];  // The bits of each row's magnitude, then of each column's.
    ptx::griddepcontrol_launch_dependents();

    const bool is_v = blockIdx.y == 1;
    const int tiles = ceil_div(keys, TILE_KEYS), first_key = blockIdx.x % tiles * TILE_KEYS;
    const int row = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
    const float4* source = (is_v ? v : k) + (size_t(blockIdx.x / tiles) * keys + first_key) * QUADS + threadIdx.x;
    float4 values[TILE_KEYS / STEP];
#pragma unroll
    for (int i = 0; i < TILE_KEYS / STEP; ++i)
        values[i] = first_key + row + i * STEP < keys ? source[i * SPLIT_THREADS] : float4{};
    if (threadIdx.x < DIMENSION) largest[TILE_KEYS + threadIdx.x] = 0;
    __syncthreads();

    const unsigned row_lanes = QUADS == 32 ? WHOLE_WARP : 0xffffu << (threadIdx.x & 16);
    float by_column[4] = {};
#pragma unroll
    for (int i = 0; i < TILE_KEYS / STEP; ++i) {
        const float sizes[4] = {fabsf(values[i].x), fabsf(values[i].y), fabsf(values[i].z), fabsf(values[i].w)};
        const float own = fmaxf(fmaxf(sizes[0], sizes[1]), fmaxf(sizes[2], sizes[3]));
        const uint32_t of_row = __reduce_max_sync(row_lanes, __float_as_uint(own));
        if (quad == 0) largest[row + i * STEP] = of_row;
#pragma unroll
        for (int j = 0; j < 4; ++j) by_column[j] = fmaxf(by_column[j], sizes[j]);
    }
    if (is_v)
#pragma unroll
        for (int j = 0; j < 4; ++j) atomicMax(&largest[TILE_KEYS + j * QUADS + quad], __float_as_uint(by_column[j]));
    __syncthreads();

    uint32_t of_tile = 0;
#pragma unroll
    for (int i = threadIdx.x % 32; i < TILE_KEYS; i += 32) of_tile = max(of_tile, largest[i]);
    const Range range(__uint_as_float(__reduce_max_sync(WHOLE_WARP, of_tile)));
    uint2* high = (is_v ? v_halves : k_halves) + size_t(blockIdx.x) * 2 * TILE_KEYS * QUADS + threadIdx.x;
#pragma unroll
    for (int i = 0; i < TILE_KEYS / STEP; ++i) {
        uint2 highs, lows;
        split(values[i].x, values[i].y, range.factor, highs.x, lows.x);
        split(values[i].z, values[i].w, range.factor, highs.y, lows.y);
        high[i * SPLIT_THREADS] = highs;
        high[i * SPLIT_THREADS + TILE_KEYS * QUADS] = lows;
    }

    static_assert(TILE_KEYS + DIMENSION <= SPLIT_THREADS);
    const float line = threadIdx.x < TILE_KEYS + DIMENSION ? __uint_as_float(largest[threadIdx.x]) : 0;
    const bool is_lossy = __syncthreads_or(is_v && line != 0 && line * range.factor < 0.25f);
    if (threadIdx.x == 0) scales[2 * size_t(blockIdx.x) + is_v] = is_lossy ? -range.scale : range.scale;
}
