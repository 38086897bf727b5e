// Where tiles are too few to fill the GPU, blocks take slices of k and leave their sums in fp32, to be added here.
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

// The floats from one slice of c to the next.
__device__ inline size_t slice_pitch(size_t count) { return (count + 3) / 4 * 4; }

// c = the sum of its slices, in a fixed order. A thread adds four neighbours.
// Its time is that of its waits for L2, so it asks for AT_ONCE slices before it adds any.
extern "C" __global__ void __launch_bounds__(128, 1)
    add_slices(const float* slices, Element* c, size_t count, int slice_count) {
    constexpr int AT_ONCE = 8;
    const size_t first = 4 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x);
#if __CUDA_ARCH__ >= 900
    ptx::griddepcontrol_wait();
#endif
    if (first >= count) return;
    float4 total = {};
#pragma unroll 1
    for (int slice = 0; slice < slice_count; slice += AT_ONCE) {
        float4 fours[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            if (slice + i < slice_count)
                fours[i] = *reinterpret_cast<const float4*>(slices + (slice + i) * slice_pitch(count) + first);
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) total += fours[i];
    }
    store_up_to_four(c + first, total, min(count - first, size_t(4)), first + 4 <= count);
}
