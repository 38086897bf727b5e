// Split-K through global memory. Where tiles are too few to fill the GPU, blocks take splits of k. Each split leaves a
// partial c in fp32, and add_partials adds them up.
#pragma once
#include "sm90.cuh"

__device__ inline void operator+=(float4& total, float4 more) {
    total.x += more.x, total.y += more.y, total.z += more.z, total.w += more.w;
}

// Stores as many as there is `room` for. If `aligned`, there is room for all or for none.
template <class Output>
__device__ inline void store_up_to_four(Output* to, float4 four, int room, bool aligned) {
    struct alignas(4 * sizeof(Output)) Four {
        Output values[4];
    };
    const Four rounded = {{Output(four.x), Output(four.y), Output(four.z), Output(four.w)}};
    if (aligned) {
        if (room > 0) *reinterpret_cast<Four*>(to) = rounded;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (i < room) to[i] = rounded.values[i];
}

// The floats from one partial c to the next.
__device__ inline size_t partial_pitch(size_t count) { return (count + 3) / 4 * 4; }

// c = the sum of the partials, in a fixed order. A thread adds four neighbours.
// Its time is that of its waits for L2, so it asks for AT_ONCE partials before it adds any.
extern "C" __global__ void __launch_bounds__(128, 1)
    add_partials(const float* partials, Element* c, size_t count, int splits) {
    constexpr int AT_ONCE = 8;
    const size_t first = 4 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x);
#if __CUDA_ARCH__ >= 900
    ptx::griddepcontrol_wait();
#endif
    if (first >= count) return;
    float4 total = {};
#pragma unroll 1
    for (int split = 0; split < splits; split += AT_ONCE) {
        float4 fours[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            if (split + i < splits)
                fours[i] = *reinterpret_cast<const float4*>(partials + (split + i) * partial_pitch(count) + first);
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) total += fours[i];
    }
    store_up_to_four(c + first, total, min(count - first, size_t(4)), first + 4 <= count);
}
