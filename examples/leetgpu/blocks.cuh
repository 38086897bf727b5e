// What these solutions share: the size of a grid, and reductions over a block.
#pragma once
#include <cuda_runtime.h>

constexpr int THREADS = 256;

inline int blocks_for(long long count, int per_block = THREADS) { return (count + per_block - 1) / per_block; }

// For a grid-stride loop, where more blocks would only add atomics.
inline int few_blocks_for(long long count) { return min(blocks_for(count), 1024); }

struct Sum {
    template <typename T>
    __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Every thread of a block of THREADS gets the result.
template <typename T, typename Operation>
__device__ T block_reduce(T value, Operation combine) {
    __shared__ T of_warp[THREADS / 32];
    for (int distance = 16; distance; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();  // before a later call writes of_warp again
    return value;
}
