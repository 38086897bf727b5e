// The whole job, for one pixel. C and CUDA variants share it.
#pragma once

#ifdef __CUDACC__
__device__ inline float normalized(float pixel) { return fminf(fmaxf(pixel * (2.0f / 255) - 1, -1), 1); }
#else
// Comparisons, because a C compiler cannot vectorise fminf and fmaxf, which treat NaN specially.
static inline float normalized(float pixel) {
    const float value = pixel * (2.0f / 255) - 1;
    const float raised = value > -1 ? value : -1;
    return raised < 1 ? raised : 1;
}
#endif
