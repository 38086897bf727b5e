// Other names for the instructions in sm90.cuh and wgmma.cuh, which explain them. New kernels use pipeline.cuh.
#pragma once
#include "ptx.cuh"
#include "sm90.cuh"
#include "wgmma.cuh"

using ptx::pin_registers;
using ptx::TensorMap;

__device__ inline uint32_t cluster_rank() { return ptx::cluster_ctarank(); }
__device__ inline void cluster_arrive() { ptx::barrier_cluster_arrive(); }
__device__ inline void cluster_arrive_relaxed() { ptx::barrier_cluster_arrive_relaxed(); }
__device__ inline void cluster_wait() { ptx::barrier_cluster_wait(); }
__device__ inline void cluster_sync() { cluster_arrive(), cluster_wait(); }
__device__ inline void cluster_meet() { cluster_arrive_relaxed(), cluster_wait(); }
__device__ inline uint32_t address_in_block(const void* shared, uint32_t rank) { return ptx::mapa(shared, rank); }
__device__ inline void publish_barriers() { ptx::fence_mbarrier_init(); }
__device__ inline void publish_shared() { ptx::fence_proxy_async(); }
__device__ inline void prefetch_map(const TensorMap& map) { ptx::prefetch_tensormap(map); }
__device__ inline void store_matrices(void* row, const uint32_t (&parts)[4]) { ptx::stmatrix(row, parts); }
__device__ inline uint64_t swizzled_operand(const void* start) { return ptx::k_major_descriptor(start); }
__device__ inline void begin_products() { ptx::wgmma_fence(); }
__device__ inline void commit_products() { ptx::wgmma_commit_group(); }

struct Mbarrier : ptx::Mbarrier {
    __device__ void init(int arrivals) { ptx::mbarrier_init(*this, arrivals); }
    __device__ void arrive() { ptx::mbarrier_arrive(*this); }
    __device__ void arrive_in_block(uint32_t rank) { ptx::mbarrier_arrive(*this, rank); }
    __device__ void arrive_expecting(uint32_t bytes) { ptx::mbarrier_arrive_expect_tx(*this, bytes); }
    __device__ void wait(uint32_t parity) { ptx::mbarrier_wait(*this, parity); }
};

template <int SLOTS>
struct RingCursor {
    uint32_t slot = 0, lap = 0;

    __device__ void advance() {
        if (++slot == SLOTS) slot = 0, lap ^= 1;
    }
};

__device__ inline void load_bulk(void* shared, const void* global, uint32_t bytes, Mbarrier& landed) {
    ptx::cp_async_bulk(shared, global, bytes, landed);
}

__device__ inline void load_tile(void* shared, const TensorMap& map, int row, int column, Mbarrier& landed) {
    ptx::cp_async_bulk_tensor(shared, map, row, column, landed);
}

__device__ inline void multicast_tile(void* shared, const TensorMap& map, int row, int column, Mbarrier& landed,
                                      uint16_t blocks) {
    ptx::cp_async_bulk_tensor_multicast(shared, map, row, column, landed, blocks);
}

__device__ inline void store_tile(const TensorMap& map, int row, int column, const void* shared) {
    ptx::cp_async_bulk_tensor(map, row, column, shared);
    ptx::cp_async_bulk_commit_group();
}

template <int PENDING = 0>
__device__ inline void wait_for_stores() {
    ptx::cp_async_bulk_wait_group_read<PENDING>();
}

template <int COUNT>
__device__ inline void keep_only_registers() {
    ptx::setmaxnreg_dec<COUNT>();
}

template <int COUNT>
__device__ inline void claim_registers() {
    ptx::setmaxnreg_inc<COUNT>();
}

template <int PENDING = 0>
__device__ inline void wait_for_products() {
    ptx::wgmma_wait_group<PENDING>();
}

template <int COUNT>
__device__ inline void wgmma(float (&sums)[COUNT], uint64_t a, uint64_t b, bool accumulate) {
    ptx::wgmma_mma_async(sums, a, b, accumulate);
}
