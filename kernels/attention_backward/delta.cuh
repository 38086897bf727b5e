// A row's delta is the sum of grad_output × output along it. The softmax's gradient needs it for every score.
#pragma once
#include "../attention/sizes.cuh"

// The share of 16 bytes of a row.
__device__ inline float delta_of(uint4 output, uint4 grad_output) {
    const Element *a = reinterpret_cast<const Element*>(&output), *b = reinterpret_cast<const Element*>(&grad_output);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 16 / sizeof(Element); ++i) sum += float(a[i]) * float(b[i]);
    return sum;
}
