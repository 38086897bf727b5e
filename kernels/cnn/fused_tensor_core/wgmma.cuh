// What the network needs beyond hopper.cuh: wgmma with `a` in registers, for n = 64 and 80, and unswizzled operands.
// Warp w holds rows 16 w to 16 w + 15 of `a`, laid out as in mma_16x8x16.
#pragma once
#include "hopper.cuh"

#define SUMS4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS8(i) SUMS4(i), SUMS4(i + 4)

__device__ inline void wgmma(float (&sums)[32], const uint32_t (&a)[4], uint64_t b, bool add) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, "
        "%23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, p, 1, 1, 0; }"
        : SUMS8(0), SUMS8(8), SUMS8(16), SUMS8(24)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

__device__ inline void wgmma(float (&sums)[40], const uint32_t (&a)[4], uint64_t b, bool add) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %45, 0; wgmma.mma_async.sync.aligned.m64n80k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, "
        "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39}, {%40, %41, %42, %43}, "
        "%44, p, 1, 1, 0; }"
        : SUMS8(0), SUMS8(8), SUMS8(16), SUMS8(24), SUMS8(32)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

#undef SUMS8
#undef SUMS4

// An operand in shared memory, unswizzled: blocks of 8 rows × 16 bytes, `k_bytes` apart along k and `row_bytes` apart
// along the rows. Adding n to it moves its start by 16 n bytes.
__device__ inline uint64_t plain_operand(const void* start, int k_bytes, int row_bytes) {
    return (shared_address(start) & 0x3FFFF) >> 4 | uint64_t(k_bytes >> 4) << 16 | uint64_t(row_bytes >> 4) << 32;
}
