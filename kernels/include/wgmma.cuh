// Hopper's warpgroup matrix products, under the PTX manual's names. Compute capability 9.0a.
// The four warps of a warpgroup call each of these together.
#pragma once
#include "wgmma_forms.cuh"

namespace ptx {

// Which index of an operand runs along the rows of its tile in shared memory: k, or else m (for a) or n (for b).
// A row-major a (m × k) is K-major, and a row-major b (k × n) is MN-major, which the manual calls transposed.
enum class Major { K, MN };

// The manual's matrix descriptor, with offsets in bytes. Swizzle is 128, 64, 32, or 0 for none; a swizzled tile is
// aligned to 8 Swizzle bytes. Adding 1 to a descriptor moves its start by 16 bytes.
template <int Swizzle>
__device__ inline uint64_t matrix_descriptor(const void* start, uint32_t leading_offset, uint32_t stride_offset) {
    constexpr uint64_t mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : Swizzle == 32 ? 3 : 0;
    return mode << 62 | uint64_t(stride_offset / 16) << 32 | leading_offset / 16 << 16 |
           (shared_address(start) & 0x3FFFF) / 16;
}

// A tile [m or n][Swizzle bytes of k], as TMA leaves it. The next 16 values of k are at the descriptor plus 2.
template <int Swizzle = 128>
__device__ inline uint64_t k_major_descriptor(const void* start) {
    return matrix_descriptor<Swizzle>(start, 0, 8 * Swizzle);
}

// Panels [k][Swizzle bytes of m or n], as TMA leaves them, `panel_bytes` apart. The next 16 values of k are at the
// descriptor plus Swizzle.
template <int Swizzle = 128>
__device__ inline uint64_t mn_major_descriptor(const void* start, uint32_t panel_bytes) {
    return matrix_descriptor<Swizzle>(start, panel_bytes, 8 * Swizzle);
}

// Starts sums (64 × n) = a (64 × 16) · b (16 × n), plus the old sums if `accumulate`. Type is half or __nv_bfloat16,
// and n = 2 COUNT is any multiple of 8 up to 256. Warp w holds rows 16w to 16w + 15. Each four of a lane's sums cover
// 8 columns, laid out as in mma_m16n8k16.
template <class Type = half, Major MajorA = Major::K, Major MajorB = Major::K, int COUNT>
__device__ inline void wgmma_mma_async(float (&sums)[COUNT], uint64_t a, uint64_t b, bool accumulate = true) {
    Wgmma<2 * COUNT>::template start<Type, MajorA == Major::MN, MajorB == Major::MN>(sums, a, b, accumulate);
}

// The same with each warp's 16 rows of `a` in registers, laid out as in mma_m16n8k16. They must not change until
// wgmma_wait_group() has seen the product end.
template <class Type = half, Major MajorB = Major::K, int COUNT>
__device__ inline void wgmma_mma_async(float (&sums)[COUNT], const uint32_t (&a)[4], uint64_t b,
                                       bool accumulate = true) {
    Wgmma<2 * COUNT>::template start<Type, MajorB == Major::MN>(sums, a, b, accumulate);
}

// Comes before the first product that uses registers which other instructions have touched.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING of the committed groups are unfinished.
template <int PENDING = 0>
__device__ inline void wgmma_wait_group() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// No instruction: keeps the compiler from moving a use of `sums` across this point, such as above wgmma_wait_group().
template <int COUNT>
__device__ inline void pin_registers(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

}  // namespace ptx
