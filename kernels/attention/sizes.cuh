// What the tensor-core kernels are compiled for, and the sizes that they are given.
#pragma once
#include "../include/sm80.cuh"

#ifndef TYPE
#define TYPE float16
#endif
#ifndef DIMENSION
#define DIMENSION 64
#endif

// The types under NumPy's names, so that one define serves the kernel and its host.
using float16 = half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using Element = TYPE;

constexpr float LOG2_E = 1.44269504089f;
constexpr float LOGIT_SCALE = DIMENSION == 64 ? 0.125f : 0.08838834765f;  // 1 / √DIMENSION
constexpr float EXPONENT_SCALE = LOG2_E * LOGIT_SCALE;                    // The hardware's exponential is 2ˣ.
constexpr unsigned WHOLE_WARP = 0xffffffff;

// As in sizes.py. q is [heads][rows][DIMENSION], and k and v are [heads / group][keys][DIMENSION].
struct Sizes {
    int heads;    // of the whole batch
    int rows;     // of one head. The host may stack heads that share their keys into one.
    int group;    // heads that share their keys
    int queries;  // Row r is query r % queries.
    int keys;
    int reach;   // Query i sees the keys up to i + reach.
    int splits;  // blocks that share the work of one tile
};

__device__ inline int ceil_div(int count, int step) { return unsigned(count + step - 1) / unsigned(step); }
