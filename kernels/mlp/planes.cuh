// Floats as operands of the tensor cores, for the rungs that train an epoch in one launch.
//
// With FP16, a value is one plane of fp16. With SPLIT it is three planes of bf16, whose sum is the float exactly;
// bf16 has fp32's range, so nothing is scaled. Of the nine MMAs on two values' planes, the three that fall below
// fp32's rounding are left out.
#pragma once
#include "mlp/loss.cuh"
#include "sm80.cuh"

#define PLAIN (!FP16 && !SPLIT)                   // floats as they are: see persistent/cores.cuh
constexpr int PLANES = FP16 ? 1 : SPLIT ? 3 : 2;  // 16 bits each
using Narrow = std::conditional_t<FP16, half, __nv_bfloat16>;
using Input = std::conditional_t<FP16, half, float>;

__device__ inline int lane_id() { return threadIdx.x % 32; }
__device__ inline int warp_id() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }  // The compiler sees it is uniform.

__device__ inline float2 widen(float2 values) { return values; }
__device__ inline float2 widen(uint32_t bits) {
    if constexpr (FP16) return __half22float2(reinterpret_cast<const half2&>(bits));
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
}

// Two values side by side, as one register for each plane.
struct Pair {
    uint32_t planes[PLANES] = {};

    Pair() = default;
    __device__ explicit Pair(float2 values) {
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) {
            planes[plane] = ptx::cvt_x2<Narrow>(values.x, values.y);
            values.x -= widen(planes[plane]).x, values.y -= widen(planes[plane]).y;
        }
    }
};

struct alignas(16) Eight {
    Input values[8];

    __device__ uint4 plane(int plane) const {
        if constexpr (FP16) return reinterpret_cast<const uint4&>(values);
        const auto pair = [&](int i) { return Pair({values[i], values[i + 1]}).planes[plane]; };
        return {pair(0), pair(2), pair(4), pair(6)};
    }
};

// Inputs i to i + 7 of a sample, which are zeros unless it `exists`. One more input, always 1, follows the last:
// its weights are the biases.
template <int COUNT>
__device__ inline Eight load_inputs(const Input* sample, int i, bool exists) {
    Eight eight;
#pragma unroll
    for (int j = 0; j < 8; ++j)
        eight.values[j] = COUNT % 8 && exists && i + j < COUNT ? sample[i + j] : Input(float(i + j == COUNT));
    if (COUNT % 8 == 0 && exists && i < COUNT) eight = *reinterpret_cast<const Eight*>(sample + i);
    return eight;
}
