// The PTX that conv needs beyond hopper.cuh: a store to another block, and the 8-bit matrix products.
#pragma once
#include "hopper.cuh"

// Stores to the twin of `place` in block `rank`, where the twin of `landed` counts the bytes.
__device__ inline void send(uint4& place, uint4 value, Mbarrier& landed, uint32_t rank) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            address_in_block(&place, rank)),
        "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(address_in_block(&landed, rank))
        : "memory");
}

// Describes an operand in shared memory that is made of tiles of 8 rows × 16 bytes, each 128 consecutive bytes.
// `along` is the distance in bytes to the tile with the rows' next 16 bytes, and `down` to that with the next 8 rows.
// Adding n to the result moves the operand by 16 n bytes.
__device__ inline uint64_t describe_tiles(const void* first, uint32_t along, uint32_t down) {
    return (shared_address(first) & 0x3FFFF) >> 4 | uint64_t(along >> 4) << 16 | uint64_t(down >> 4) << 32;
}

#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define SUMS_TEXT                                                                                  \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                      \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "             \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "             \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "             \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "             \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}"
#define MULTIPLY(FORM, SHAPE_AND_TYPES, MORE_TEXT, ...)                                                           \
    asm volatile(                                                                                                 \
        "{ .reg .pred add; setp.ne.b32 add, %128, 0;"                                                             \
        "wgmma.mma_async" FORM ".sync.aligned." SHAPE_AND_TYPES " " SUMS_TEXT ", %129, %130, " MORE_TEXT "add; }" \
        : SUMS_64(0), SUMS_64(64)                                                                                 \
        : "r"(int(add)), __VA_ARGS__)

// Starts sums (64×256) = a (64×32) · b (256×32, signed)ᵀ, plus the old sums if `add`, modulo 2³². Lane l of warp w
// holds, in sums[4 j + i], row 16 w + l / 4 + 8 (i / 2) and column 8 j + 2 (l % 4) + i % 2.
template <bool SIGNED_A>
__device__ inline void multiply_bytes(uint32_t (&sums)[128], uint64_t a, uint64_t b, bool add) {
    if constexpr (SIGNED_A)
        MULTIPLY("", "m64n256k32.s32.s8.s8", "", "l"(a), "l"(b));
    else
        MULTIPLY("", "m64n256k32.s32.u8.s8", "", "l"(a), "l"(b));
}

// The same with b (256×64), where a's 32 columns are two of every four of 64. `places` says which, in two bits for
// each: lane l of warp w gives those of row 16 w + l / 4 + 8 (l % 2), for a's columns from 16 (l / 2 % 2) on.
template <bool SIGNED_A>
__device__ inline void multiply_sparse_bytes(uint32_t (&sums)[128], uint64_t a, uint32_t places, uint64_t b, bool add) {
    if constexpr (SIGNED_A)
        MULTIPLY(".sp", "m64n256k64.s32.s8.s8", "%131, 0, ", "l"(a), "l"(b), "r"(places));
    else
        MULTIPLY(".sp", "m64n256k64.s32.u8.s8", "%131, 0, ", "l"(a), "l"(b), "r"(places));
}

// Keeps the compiler from reading the sums before the wait that precedes this.
__device__ inline void pin_sums(uint32_t (&sums)[128]) { asm volatile("" : SUMS_64(0), SUMS_64(64)::"memory"); }
