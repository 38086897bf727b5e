// The loss's gradient, for the rungs that train an epoch in one launch.
#pragma once

// Unlike __expf and __fdividef, these two spend no instructions on subnormal numbers.
__device__ inline float quick_exp(float value) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * 1.44269504f));
    return value;
}

__device__ inline float quick_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// Turns logits into the targets less the network's guesses, or into zero where `exists(i)` is false.
// LANES neighbouring lanes hold one sample's.
template <int LANES, bool IS_SOFTMAX, int COUNT, class Exists>
__device__ inline void find_errors(float (&values)[COUNT], const float (&targets)[COUNT], Exists exists) {
    float share = 1;
    if constexpr (IS_SOFTMAX) {
        float largest = -INFINITY, total = 0;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) largest = fmaxf(largest, values[i] = exists(i) ? values[i] : -INFINITY);
        for (int distance = 1; distance < LANES; distance *= 2)
            largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, distance));
#pragma unroll
        for (int i = 0; i < COUNT; ++i) total += values[i] = quick_exp(values[i] - largest);
        for (int distance = 1; distance < LANES; distance *= 2) total += __shfl_xor_sync(~0u, total, distance);
        share = quick_reciprocal(total);
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] = exists(i) ? targets[i] - share * values[i] : 0;
}
