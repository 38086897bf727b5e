// A ring of STAGES slices of a and b in shared memory, filled by TMA. One thread starts each copy with a couple of
// instructions, and TMA pads the edges with zeros, so the others spend nothing on addresses or bounds.
#pragma once
#include "hopper.cuh"

template <typename Slice>
struct Ring {
    Slice slices[STAGES];
    Mbarrier full[STAGES], empty[STAGES];
};

// Calls use(slice) in every thread for each TILE_K of k in turn. load(slice, depth, barrier) must start copies that
// fill a whole Slice. Warps do not wait for each other, unless one falls a slice behind.
template <typename Slice, typename Load, typename Use>
__device__ inline void for_each_slice(int k, Load load, Use use) {
    static_assert(STAGES >= 3 && sizeof(Slice) % 1024 == 0);
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& ring = *reinterpret_cast<Ring<Slice>*>(memory);
    const auto fill = [&](int slot, int depth) {
        ring.full[slot].arrive_expecting(sizeof(Slice));
        load(ring.slices[slot], depth, ring.full[slot]);
    };
    if (threadIdx.x == 0) {
        for (int slot = 0; slot < STAGES; ++slot) {
            ring.full[slot].init(1);
            ring.empty[slot].init(blockDim.x);
        }
        publish_barriers();
        for (int slot = 0; slot < STAGES && slot * TILE_K < k; ++slot) fill(slot, slot * TILE_K);
    }
    __syncthreads();

    RingCursor<STAGES> at, before;
    for (int depth = 0; depth < k; depth += TILE_K, before = at, at.advance()) {
        ring.full[at.slot].wait(at.lap);
        use(ring.slices[at.slot]);
        ring.empty[at.slot].arrive();
        // The slot to refill is the one before, which the other warps have most likely left by now.
        const int ahead = depth + (STAGES - 1) * TILE_K;
        if (threadIdx.x == 0 && depth > 0 && ahead < k) {
            ring.empty[before.slot].wait(before.lap);
            ptx::fence_proxy_async();  // A warp's reads may still be on their way when it arrives.
            fill(before.slot, ahead);
        }
        __syncwarp();
    }
}
