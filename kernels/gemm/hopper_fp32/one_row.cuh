// With one row, the time is that of reading b, as in few_rows.cuh. Narrower strips spare most shapes its second
// launch, which adds up the splits of k.
#pragma once
#include "gemm/partials.cuh"

constexpr int STRIP_FOURS = 8, STRIP_THREADS = 512;

// A block takes a strip of 32 columns, and split blockIdx.y of k, which is `depth` deep. A thread has four columns.
template <bool ALIGNED>
__device__ void multiply_strip(const float* a, const float* b, float* c, int n, int k, int depth) {
    constexpr int AT_ONCE = 8, PASS = STRIP_THREADS / STRIP_FOURS, WARPS = STRIP_THREADS / 32;
    __shared__ float4 warp_sums[WARPS][STRIP_FOURS];
    const int four = threadIdx.x % STRIP_FOURS, column = 4 * (blockIdx.x * STRIP_FOURS + four), room = n - column;
    const int start = blockIdx.y * depth, end = room > 0 ? min(start + depth, k) : 0;
    ptx::griddepcontrol_launch_dependents();
    float4 sum = {};
    for (int first = start + threadIdx.x / STRIP_FOURS; first < end; first += AT_ONCE * PASS) {
        float4 from_b[AT_ONCE] = {};
        float from_a[AT_ONCE] = {};
#pragma unroll
        for (int i = 0, at = first; i < AT_ONCE; ++i, at += PASS) {
            if (at >= end) continue;
            const float* from = b + size_t(at) * n + column;
            if constexpr (ALIGNED)
                from_b[i] = __ldcs(reinterpret_cast<const float4*>(from));
            else
                from_b[i] = {from[0], room > 1 ? from[1] : 0, room > 2 ? from[2] : 0, room > 3 ? from[3] : 0};
            from_a[i] = __ldg(a + at);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            sum += {from_a[i] * from_b[i].x, from_a[i] * from_b[i].y, from_a[i] * from_b[i].z, from_a[i] * from_b[i].w};
    }
#pragma unroll
    for (int apart = STRIP_FOURS; apart < 32; apart *= 2)
        sum += {__shfl_xor_sync(~0u, sum.x, apart), __shfl_xor_sync(~0u, sum.y, apart),
                __shfl_xor_sync(~0u, sum.z, apart), __shfl_xor_sync(~0u, sum.w, apart)};
    if (threadIdx.x % 32 < STRIP_FOURS) warp_sums[threadIdx.x / 32][four] = sum;
    __syncthreads();
    if (threadIdx.x >= STRIP_FOURS) return;
    for (int warp = 1; warp < WARPS; ++warp) sum += warp_sums[warp][four];
    store_up_to_four(c + blockIdx.y * partial_pitch(n) + column, sum, room, ALIGNED);
}

extern "C" __global__ void __launch_bounds__(STRIP_THREADS, 2)
    one_row(const float* a, const float* b, float* c, int n, int k, int depth) {
    if (n % 4 == 0)
        multiply_strip<true>(a, b, c, n, k, depth);
    else
        multiply_strip<false>(a, b, c, n, k, depth);
}
