// Where the rows of the forward pass go.
//
// With too few queries to fill the GPU, blocks share out the keys instead (the idea of Flash-Decoding). Each leaves a
// part, and `merge` joins the parts by the same rule as the online softmax joins tiles.
#pragma once
#include "../include/sm90.cuh"
#include "softmax.cuh"

// Four columns of one row, summed over some of the keys and not yet divided.
struct Part {
    float maximum = -FLT_MAX, total = 0;
    float4 sums = {0, 0, 0, 0};

    __device__ void join(const Part& other) {
        const float highest = fmaxf(maximum, other.maximum);
        const float mine = weight_of(maximum, highest), theirs = weight_of(other.maximum, highest);
        maximum = highest;
        total = total * mine + other.total * theirs;
        sums = {sums.x * mine + other.sums.x * theirs, sums.y * mine + other.sums.y * theirs,
                sums.z * mine + other.sums.z * theirs, sums.w * mine + other.sums.w * theirs};
    }
};

// `row` counts through all heads.
struct Results {
    Element* output;     // [row][DIMENSION]
    float* lse;          // [row], or null
    float* parts;        // [split][row][DIMENSION]
    float2* statistics;  // [split][row]: each part's maximum and total

    // Ends a warp's 16 rows of `head`, from `top` on. If they are only a part, it is stored. Otherwise
    // `store_output(factors)` must store the accumulators, with a factor for each of the lane's two rows.
    template <class Store>
    __device__ void finish(const Sizes& sizes, int head, int top, int split, const OnlineSoftmax& softmax,
                           const float (&accumulators)[DIMENSION / 2], Store store_output) const {
        const float total[2] = {quad_sum(softmax.total[0]), quad_sum(softmax.total[1])};
        const size_t first = (size_t(split) * sizes.heads + head) * sizes.rows + top;
        if (sizes.splits == 1)
            store_output(float2{__fdividef(1, total[0]), __fdividef(1, total[1])});
        else
            store_floats(parts + first * DIMENSION, sizes.rows - top, accumulators, {1, 1});
        if (sizes.splits == 1 && !lse) return;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int row = threadIdx.x % 32 / 4 + 8 * i;
            if (threadIdx.x % 4 != 0 || top + row >= sizes.rows) continue;
            if (sizes.splits == 1)
                lse[first + row] = log_sum_exp(softmax.maximum[i], total[i]);
            else
                statistics[first + row] = {softmax.maximum[i], total[i]};
        }
    }

    // Ends four columns of a row, from a part that has all the keys.
    __device__ void finish(size_t row, int column, const Part& whole) const {
        const float inverse = 1 / whole.total;
        const float4 sums = {whole.sums.x * inverse, whole.sums.y * inverse, whole.sums.z * inverse,
                             whole.sums.w * inverse};
        Element* place = output + row * DIMENSION + column;
        if constexpr (sizeof(Element) == sizeof(float))
            *reinterpret_cast<float4*>(place) = sums;
        else
            *reinterpret_cast<uint2*>(place) = {ptx::cvt_x2<Element>(sums.x, sums.y),
                                                ptx::cvt_x2<Element>(sums.z, sums.w)};
        if (lse && column == 0) lse[row] = log_sum_exp(whole.maximum, whole.total);
    }
};

// Four columns of a row go to `lanes` neighbouring threads, a power of two, which share out their parts.
extern "C" __global__ void merge(Element* output, float* lse, const float* parts, const float2* statistics, int rows,
                                 int splits, int lanes) {
#if __CUDA_ARCH__ >= 900
    ptx::griddepcontrol_wait();
#endif
    const size_t first = (size_t(blockIdx.x) * (blockDim.x / lanes) + threadIdx.x / lanes) * 4;
    const int row = first / DIMENSION, column = first % DIMENSION, lane = threadIdx.x % lanes;
    Part joined;
#pragma unroll 4
    for (int split = lane; split < splits && row < rows; split += lanes) {
        const size_t part = size_t(split) * rows + row;
        const float2 its = statistics[part];
        joined.join({its.x, its.y, reinterpret_cast<const float4&>(parts[part * DIMENSION + column])});
    }
    for (int apart = 1; apart < lanes; apart *= 2) {
        const auto other = [&](float value) { return __shfl_xor_sync(WHOLE_WARP, value, apart); };
        const float4 sums = {other(joined.sums.x), other(joined.sums.y), other(joined.sums.z), other(joined.sums.w)};
        joined.join({other(joined.maximum), other(joined.total), sums});
    }
    if (lane == 0 && row < rows) Results{output, lse}.finish(row, column, joined);
}
