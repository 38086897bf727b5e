// The two products of mma_tiles.cuh for tiles of floats, as three products in tf32 each.
//
// A float is a high part, which tf32 holds, plus a low part. The product of the two low parts is below 2⁻²⁰ of the
// whole, and is left out. tf32 has fp32's range, so nothing needs scaling.
#pragma once
#include "../../attention/mma_tiles.cuh"

template <int COUNT>
struct Split {
    uint32_t high[COUNT], low[COUNT];

    __device__ void set(int i, float value) {
        high[i] = __float_as_uint(value) & 0xffffe000;
        low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
};

// Four 8×4 matrices of floats are, to ldmatrix, four 8×8 ones of halves.
__device__ inline Split<4> load_split(const void* row) {
    uint32_t bits[4];
    ptx::ldmatrix(bits, row);
    Split<4> split;
#pragma unroll
    for (int i = 0; i < 4; ++i) split.set(i, __uint_as_float(bits[i]));
    return split;
}

// sums += a · the two registers of b from `first` on
template <int COUNT>
__device__ inline void split_mma(float (&sums)[4], const Split<4>& a, const Split<COUNT>& b, int first = 0) {
    ptx::mma_m16n8k8_tf32(sums, a.low, b.high[first], b.high[first + 1]);
    ptx::mma_m16n8k8_tf32(sums, a.high, b.low[first], b.low[first + 1]);
    ptx::mma_m16n8k8_tf32(sums, a.high, b.high[first], b.high[first + 1]);
}

template <int HEIGHT, int A_ROWS, int B_ROWS>
__device__ inline void multiply_transposed(float (&accumulators)[HEIGHT][B_ROWS / 2], Tile<A_ROWS, float>& a, int top,
                                           Tile<B_ROWS, float>& b) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        Split<4> left[HEIGHT];
#pragma unroll
        for (int strip = 0; strip < HEIGHT; ++strip)
            left[strip] = load_split(a.at(lane % 16, chunk + lane / 16) + (top + 16 * strip) * CHUNKS);
#pragma unroll
        for (int row = 0; row < B_ROWS; row += 16) {
            const Split<4> right = load_split(b.at(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2) + row * CHUNKS);
#pragma unroll
            for (int strip = 0; strip < HEIGHT; ++strip) {
                split_mma(columns(accumulators[strip], row / 8), left[strip], right);
                split_mma(columns(accumulators[strip], row / 8 + 1), left[strip], right, 2);
            }
        }
    }
}

// A lane holds columns c and c + 1 of `a`, where an MMA expects c / 2 and c / 2 + 4. The order within a sum is free, so
// `a` stays where it is, and the lane reads rows c and c + 1 of `b` to match.
template <int HEIGHT, int B_ROWS>
__device__ inline void multiply(float (&accumulators)[HEIGHT][DIMENSION / 2], const float (&a)[HEIGHT][B_ROWS / 2],
                                Tile<B_ROWS, float>& b) {
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
    Split<4> left[HEIGHT][B_ROWS / 8];
#pragma unroll
    for (int strip = 0; strip < HEIGHT; ++strip)
#pragma unroll
        for (int i = 0; i < B_ROWS / 2; ++i) left[strip][i / 4].set(i % 2 * 2 + i / 2 % 2, a[strip][i]);
#pragma unroll
    for (int group = 0; group < DIMENSION / 8; ++group) {
        // Tensor cores round their sums towards zero, which over thousands of rows would add up.
        float sums[HEIGHT][4] = {};
#pragma unroll
        for (int row = 0; row < B_ROWS; row += 8) {
            Split<2> right;
#pragma unroll
            for (int i = 0; i < 2; ++i)
                right.set(i, reinterpret_cast<float*>(b.at(c + i, 2 * group + g / 4) + row * CHUNKS)[g % 4]);
#pragma unroll
            for (int strip = 0; strip < HEIGHT; ++strip) split_mma(sums[strip], left[strip][row / 8], right);
        }
#pragma unroll
        for (int i = 0; i < 4 * HEIGHT; ++i) columns(accumulators[i / 4], group)[i % 4] += sums[i / 4][i % 4];
    }
}
