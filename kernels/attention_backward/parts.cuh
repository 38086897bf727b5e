// With too few keys to fill the GPU, blocks share out the queries of a tile of keys. Each leaves its part of grad_k and
// grad_v as floats, [k, v][split][key of all heads][DIMENSION], and `add_parts` adds those.
#pragma once
#include "../attention/softmax.cuh"
#include "../include/sm90.cuh"

// For a warp's 16 keys, from `top` on.
__device__ inline void store_parts(float* parts, const Sizes& sizes, int split, int kv_head, int top,
                                   const float (&grad_k)[DIMENSION / 2], const float (&grad_v)[DIMENSION / 2]) {
    const size_t size = size_t(sizes.heads / sizes.group) * sizes.keys * DIMENSION;
    float* rows = parts + split * size + (size_t(kv_head) * sizes.keys + top) * DIMENSION;
    store_floats(rows, sizes.keys - top, grad_k, {LOGIT_SCALE, LOGIT_SCALE});
    store_floats(rows + sizes.splits * size, sizes.keys - top, grad_v, {1, 1});
}

using Four = std::conditional_t<sizeof(Element) == 4, float4, uint2>;

__device__ inline void store(float4& place, float4 values) { place = values; }

__device__ inline void store(uint2& place, float4 values) {
    place = {ptx::cvt_x2<Element>(values.x, values.y), ptx::cvt_x2<Element>(values.z, values.w)};
}

// A thread adds the parts of four values of grad_k or, where blockIdx.y is 1, of grad_v.
extern "C" __global__ void add_parts(const float4* parts, Four* grad_k, Four* grad_v, int count, int splits) {
#if __CUDA_ARCH__ >= 900
    ptx::griddepcontrol_wait();
#endif
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    float4 sum = {};
#pragma unroll 4
    for (int split = 0; split < splits; ++split) {
        const float4 part = parts[size_t(blockIdx.y * splits + split) * count + i];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    store((blockIdx.y ? grad_v : grad_k)[i], sum);
}
