// The PTX instructions that tuned kernels use on compute capability 8.0 and later, under the PTX manual's names.
// On 7.5, which lacks cp.async and mma.m16n8k16, older instructions stand in, for fp16 only.
// Names that a variant's defines might take, such as T or STAGES, are avoided in these headers.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

namespace ptx {

template <class Type>
constexpr bool is_bf16 = std::is_same<Type, __nv_bfloat16>::value;

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Two floats as one register of Type (half or __nv_bfloat16), `low` first.
template <class Type = half>
__device__ inline uint32_t cvt_x2(float low, float high) {
    if constexpr (is_bf16<Type>) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        return *reinterpret_cast<const uint32_t*>(&pair);
    } else {
        const half2 pair = __floats2half2_rn(low, high);
        return *reinterpret_cast<const uint32_t*>(&pair);
    }
}

// 2ˣ in one instruction. A result below 2⁻¹²⁶ is 0.
__device__ inline float ex2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Starts a copy of BYTES (4, 8 or 16) from global to shared memory. Only the first `read` are read; the rest are zeros.
template <int BYTES = 16>
__device__ inline void cp_async(void* shared, const void* global, int read = BYTES) {
#if __CUDA_ARCH__ < 800
    using Piece = std::conditional_t<BYTES == 16, uint4, std::conditional_t<BYTES == 8, uint2, uint32_t>>;
    *static_cast<Piece*>(shared) = read == BYTES ? *static_cast<const Piece*>(global) : Piece{};
    if (read < BYTES)
        for (int i = 0; i < read; ++i) static_cast<char*>(shared)[i] = static_cast<const char*>(global)[i];
#else
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
                     "r"(read)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), "l"(global),
                     "n"(BYTES), "r"(read)
                     : "memory");
#endif
}

__device__ inline void cp_async_commit_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING = 0>
__device__ inline void cp_async_wait_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// A barrier among `threads` threads of the block. Barrier 0 is __syncthreads().
__device__ inline void bar_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts towards such a barrier without waiting at it.
__device__ inline void bar_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Loads four 8×8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline void ldmatrix(uint32_t (&parts)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ inline void ldmatrix_trans(uint32_t (&parts)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// sums (16×8) += a (16×16) · b (16×8). With g = lane / 4 and c = 2 (lane % 4), a lane holds
// a[g][c..], a[g+8][c..], a[g][c+8..], a[g+8][c+8..]; b[c..][g], b[c+8..][g]; sums[g][c..], sums[g+8][c..].
template <class Type = half>
__device__ inline void mma_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ < 800
    static_assert(!is_bf16<Type>, "bf16 needs compute capability 8.0");
#pragma unroll
    for (int half_k = 0; half_k < 2; ++half_k)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * half_k]), "r"(a[2 * half_k + 1]), "r"(half_k ? b1 : b0));
#else
#define PTX_MMA(TYPES)                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPES               \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
        "{%0, %1, %2, %3};"                                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (is_bf16<Type>)
        PTX_MMA("bf16.bf16");
    else
        PTX_MMA("f16.f16");
#undef PTX_MMA
#endif
}

// The same for a (16×8) and b (8×8) in tf32, which is a float with its last 13 bits ignored. Not on 7.5.
// With t = lane % 4, a lane holds a[g][t], a[g+8][t], a[g][t+4], a[g+8][t+4]; b[t][g], b[t+4][g].
__device__ inline void mma_m16n8k8_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace ptx
