// fp32 on the tensor cores. `split_tiles` turns each float of k and v into two fp16 values (split.cuh), and `attention`
// is then `hopper` with three products in place of each one (warpgroup.cuh). Few queries take another way
// (few_queries.cuh).
#ifndef TILE_KEYS
#define TILE_KEYS 64
#endif
constexpr int WARPGROUPS = 2;

#include "few_queries.cuh"
#include "warpgroup.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS + 128, 1)
    attention(const __grid_constant__ ptx::TensorMap q_map, const __grid_constant__ ptx::TensorMap k_halves,
              const __grid_constant__ ptx::TensorMap v_halves, const float* q, const float* k, const float* v,
              const float2* scales, float* output, float* lse, float* parts, float2* statistics, Sizes sizes, int band,
              unsigned* tickets) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x == 0)
        ptx::prefetch_tensormap(q_map), ptx::prefetch_tensormap(k_halves), ptx::prefetch_tensormap(v_halves);
    if (threadIdx.x % 32 == 0 && warp > 0) shared.init(warp);
    __syncthreads();

    // The loading warpgroup gives most of its registers to the others.
    if (warp < 4) {
        ptx::setmaxnreg_dec<24>();
        if (warp == 0 && ptx::elect_sync()) shared.produce(q_map, k_halves, v_halves, sizes, band, tickets);
    } else {
        ptx::setmaxnreg_inc<240>();
        Warpgroup(shared, sizes, {q, k, v, scales}, warp - 4).consume({output, lse, parts, statistics});
    }
}
