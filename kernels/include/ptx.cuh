// Other names for the instructions in sm80.cuh, which explains them. New kernels use that file's.
#pragma once
#include "sm80.cuh"

using ptx::shared_address;

__device__ inline uint32_t pack_halves(float low, float high) { return ptx::cvt_x2(low, high); }
__device__ inline void commit_copies() { ptx::cp_async_commit_group(); }
__device__ inline void named_barrier(int id, int threads) { ptx::bar_sync(id, threads); }
__device__ inline void load_matrices(uint32_t (&parts)[4], const void* row) { ptx::ldmatrix(parts, row); }

__device__ inline void load_matrices_transposed(uint32_t (&parts)[4], const void* row) {
    ptx::ldmatrix_trans(parts, row);
}

template <int BYTES = 16>
__device__ inline void copy_async(void* shared, const void* global, bool valid = true) {
    ptx::cp_async<BYTES>(shared, global, valid ? BYTES : 0);
}

template <int PENDING = 0>
__device__ inline void wait_for_copies() {
    ptx::cp_async_wait_group<PENDING>();
}

__device__ inline void mma_16x8x16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    ptx::mma_m16n8k16(sums, a, b0, b1);
}
