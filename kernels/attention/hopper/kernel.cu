// Attention with Hopper's own units: TMA brings the tiles, and wgmma multiplies them while the warps do the softmax.
//
// One block stays on each SM and takes job after job (schedule.cuh). One of its threads starts all the loads
// (loads.cuh), and its other warpgroups compute (warpgroup.cuh).
#include "warpgroup.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS + 128, 1)
    attention(const __grid_constant__ ptx::TensorMap q, const __grid_constant__ ptx::TensorMap k,
              const __grid_constant__ ptx::TensorMap v, const __grid_constant__ ptx::TensorMap output_map,
              Element* output, float* lse, float* parts, float2* statistics, Sizes sizes, int band, unsigned* tickets) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) ptx::prefetch_tensormap(q), ptx::prefetch_tensormap(k), ptx::prefetch_tensormap(v);
    if (threadIdx.x % 32 == 0 && warp > 0) shared.init(warp);
    __syncthreads();

    // The loading warpgroup gives most of its registers to the others.
    if (warp < 4) {
        if constexpr (WARPGROUPS > 1) ptx::setmaxnreg_dec<WARPGROUPS == 2 ? 40 : 32>();
        if (warp == 0 && ptx::elect_sync()) shared.produce(q, k, v, sizes, band, tickets);
    } else {
        if constexpr (WARPGROUPS > 1) ptx::setmaxnreg_inc<WARPGROUPS == 2 ? 232 : 160>();
        Warpgroup(shared, sizes, warp - 4).consume({output, lse, parts, statistics}, output_map);
    }
}
