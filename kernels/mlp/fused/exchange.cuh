// Stores into the same place in another block's shared memory, counting the bytes on that block's barrier.
// For users' variants that include it; the shipped rungs use ptx::st_async.
#pragma once
#include "hopper.cuh"

__device__ inline void send_to_block(int block, float2* place, Mbarrier& arrived, float2 value) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                     address_in_block(place, block)),
                 "f"(value.x), "f"(value.y), "r"(address_in_block(&arrived, block))
                 : "memory");
}

__device__ inline void send_to_block(int block, float4* place, Mbarrier& arrived, float4 value) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            address_in_block(place, block)),
        "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(address_in_block(&arrived, block))
        : "memory");
}
