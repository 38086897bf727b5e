// The weights as weights.py lays them out, and the two kinds of number that the network can be run in.
//
// With PARTS = 1 an operand is one fp16 value. With PARTS = 2 it is an fp16 value and its fp16 remainder, and a product
// is three MMAs: low × high, high × low, and then high × high. The small ones come first because the tensor cores round
// every sum toward zero, which costs little while the sum is still small.
#pragma once
#include "cnn/network.h"
#include "sm90.cuh"
#include "wgmma.cuh"

constexpr int WARPGROUP = 128, THREADS = 2 * WARPGROUP;
constexpr int PATCH = 32;  // 5 × 6 pixels, under two filters side by side, and 2 spare
constexpr int MMAS = 2 * PARTS - 1;
__host__ __device__ constexpr int weight_part(int mma) { return PARTS == 2 && mma == 0; }
__host__ __device__ constexpr int value_part(int mma) { return mma == 1; }

// Operands in shared memory are [k / 8][row][k % 8]: wgmma reads blocks of 8 rows × 16 bytes.
struct FirstFilters {
    uint4 parts[PARTS][PATCH / 8][2 * MAPS1];  // a row is (left or right pixel, filter)
};

// A thread's four registers of a 16 × 16 tile of weights, as in mma_m16n8k16.
struct alignas(16) Fragment {
    uint32_t words[4];

    // The compiler would move a plain load past barriers, or keep its value for the next use at the cost of spills.
    __device__ void load(const Fragment& global) {
        asm volatile("ld.relaxed.cta.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(&global)
                     : "memory");
    }
};

struct Weights {
    FirstFilters conv1;
    Fragment conv2[PARTS * TAPS * MAPS1 / 16][TAPS][WARPGROUP];  // [part from the lowest, dy, 16 channels][dx]
    float fc2[CLASSES][HIDDEN];
    int32_t exponents[16];    // a class's logits come out too large by this power of two
    float least_trusted[16];  // logit of a class, before that power is taken off: see repair.cuh
    Fragment fc1[FEATURES / 16][PARTS][THREADS];
};

// Two neighbouring values of an operand.
struct Pair {
    uint32_t parts[PARTS];

    __device__ static Pair of(float first, float second) {
        Pair pair;
        pair.parts[0] = ptx::cvt_x2(first, second);
        if constexpr (PARTS == 2) {
            const float2 high = __half22float2(reinterpret_cast<const half2&>(pair.parts[0]));
            pair.parts[1] = ptx::cvt_x2(first - high.x, second - high.y);
        }
        return pair;
    }

    // ReLU and the average, of two pooling windows. Any other constant factor is in the weights.
    __device__ static Pair pool(float4 first, float4 second) {
        if constexpr (PARTS == 2) {
            // A sum is below 2³⁰, so this is below 2¹⁵ again.
            const auto pooled = [](float4 v) {
                return ((fmaxf(v.x, 0) + fmaxf(v.y, 0)) + (fmaxf(v.z, 0) + fmaxf(v.w, 0))) * 0x1p-17f;
            };
            return of(pooled(first), pooled(second));
        } else {
            const auto rectified = [](float low, float high) {
                uint32_t both;
                asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
                return reinterpret_cast<const half2&>(both);
            };
            const half2 sum = (rectified(first.x, second.x) + rectified(first.y, second.y)) +
                              (rectified(first.z, second.z) + rectified(first.w, second.w));
            return {reinterpret_cast<const uint32_t&>(sum)};
        }
    }
};

// Asks the L2 cache for one of `shares` equal parts of an array.
__device__ inline void prefetch_share(const void* start, int bytes, int share, int shares) {
    asm volatile(
        "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char*>(start) + bytes / shares * share),
        "r"(bytes / shares));
}
