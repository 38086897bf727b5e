// A main loop over k-tiles, which TMA loads into STAGES pipeline stages. One thread starts each copy with a couple of
// instructions, and TMA pads the edges with zeros, so the others spend nothing on addresses or bounds.
#pragma once
#include "pipeline.cuh"

// Calls use(stage) in every thread for each k-tile. load(stage, depth, barrier) must start copies that fill a whole
// Stage. Warps do not wait for each other, unless one falls a k-tile behind.
//
// There is no producer warp. Thread 0 refills a stage between its own k-tiles, so one cursor serves both sides.
template <typename Stage, typename Load, typename Use>
__device__ inline void for_each_k_tile(int k, Load load, Use use) {
    static_assert(STAGES >= 3 && sizeof(Stage) % 1024 == 0);
    struct Shared {
        Stage stages[STAGES];
        Pipeline<STAGES> pipeline;
    };
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& [stages, pipeline] = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) {
        pipeline.init(blockDim.x);
        for (int stage = 0; stage < STAGES && stage * TILE_K < k; ++stage) {
            ptx::mbarrier_arrive_expect_tx(pipeline.full[stage], sizeof(Stage));
            load(stages[stage], stage * TILE_K, pipeline.full[stage]);
        }
    }
    __syncthreads();

    PipelineCursor<STAGES> at, before;
    for (int depth = 0; depth < k; depth += TILE_K, before = at, at.advance()) {
        ptx::mbarrier_wait(pipeline.full[at.stage], at.parity);
        use(stages[at.stage]);
        ptx::mbarrier_arrive(pipeline.empty[at.stage]);
        // The stage to refill is the one before, which the other warps have most likely left by now.
        const int ahead = depth + (STAGES - 1) * TILE_K;
        if (threadIdx.x == 0 && depth > 0 && ahead < k) {
            ptx::mbarrier_wait(pipeline.empty[before.stage], before.parity);
            ptx::fence_proxy_async();  // A warp's reads may still be on their way when it arrives.
            ptx::mbarrier_arrive_expect_tx(pipeline.full[before.stage], sizeof(Stage));
            load(stages[before.stage], ahead, pipeline.full[before.stage]);
        }
        __syncwarp();
    }
}
