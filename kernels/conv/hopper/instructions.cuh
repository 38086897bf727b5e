// wgmma.mma_async on 8-bit integers, dense and sparse, for n = MMA_N.
#pragma once
#include "wgmma.cuh"

using Accumulators = uint32_t[MMA_N / 2];

// Operands are numbered after the accumulators, whose count varies. So one statement names them for the next.
#define INTEGER_ACC(i, j, k, l) "+r"(acc[i]), "+r"(acc[j]), "+r"(acc[k]), "+r"(acc[l])
#define MORE_INTEGER_ACC(i, j, k, l) , INTEGER_ACC(i, j, k, l)
#define MMA_OF_N(N, FORM, DEPTH_AND_TYPES, REST)                                               \
    asm volatile(                                                                              \
        "{ .reg .b64 a, b; .reg .b32 places; .reg .pred keep;"                                 \
        "mov.b64 a, %0; mov.b64 b, %1; mov.b32 places, %2; setp.ne.b32 keep, %3, 0;" ::"l"(a), \
        "l"(b), "r"(places), "r"(int(accumulate)));                                            \
    asm volatile("wgmma.mma_async" FORM ".sync.aligned.m64n" #N DEPTH_AND_TYPES                \
                 " {" PTX_SUMS_##N(PTX_TEXT, PTX_MORE_TEXT) "}, a, b, " REST "keep; }"         \
                 : PTX_SUMS_##N(INTEGER_ACC, MORE_INTEGER_ACC))
#define MMA(N, ...) MMA_OF_N(N, __VA_ARGS__)

// Starts acc (64 × n) = a (64 × 32) · b (n × 32, signed)ᵀ, plus the old values if `accumulate`, modulo 2³². Lane l of
// warp w holds, in acc[4 j + i], row 16 w + l / 4 + 8 (i / 2) and column 8 j + 2 (l % 4) + i % 2.
template <bool SIGNED_A>
__device__ inline void wgmma_mma_async_bytes(Accumulators& acc, uint64_t a, uint64_t b, bool accumulate) {
    constexpr uint32_t places = 0;
    if constexpr (SIGNED_A) {
        MMA(MMA_N, "", "k32.s32.s8.s8", "");
    } else {
        MMA(MMA_N, "", "k32.s32.u8.s8", "");
    }
}

// The same with b (n × 64), where a's 32 columns are two of every four of 64. `places` says which, in two bits for
// each: lane l of warp w gives those of row 16 w + l / 4 + 8 (l % 2), for a's columns from 16 (l / 2 % 2) on.
template <bool SIGNED_A>
__device__ inline void wgmma_mma_async_sp_bytes(Accumulators& acc, uint64_t a, uint32_t places, uint64_t b,
                                                bool accumulate) {
    if constexpr (SIGNED_A) {
        MMA(MMA_N, ".sp", "k64.s32.s8.s8", "places, 0, ");
    } else {
        MMA(MMA_N, ".sp", "k64.s32.u8.s8", "places, 0, ");
    }
}

// Keeps the compiler from reading the accumulators before the wait that precedes this.
__device__ inline void pin_accumulators(Accumulators& acc) {
#pragma unroll
    for (uint32_t& sum : acc) asm volatile("" : "+r"(sum)::"memory");
}
