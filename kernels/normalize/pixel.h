// The whole job, for one pixel. The C and OpenCL variants share it.
#pragma once

// Comparisons, because a C compiler cannot vectorise fminf and fmaxf, which treat NaN specially.
static inline float normalized(float pixel) {
    const float value = pixel * (2.0f / 255) - 1;
    const float raised = value > -1 ? value : -1;
    return raised < 1 ? raised : 1;
}
