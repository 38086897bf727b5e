// Each thread takes one stretch of the pixels, a vector at a time. One core cannot use all of the memory's bandwidth,
// so the gain comes from the threads, and ends when the memory is saturated.
#include <stddef.h>
#include <stdint.h>

#include "normalize/pixel.h"

enum { WORTH_THREADS = 1 << 16 };  // pixels; fewer are done before the threads have woken

void normalize_uint8(const uint8_t* restrict pixels, float* restrict output, size_t count) {
#pragma omp parallel for simd schedule(simd : static) if (parallel : count >= WORTH_THREADS)
    for (size_t i = 0; i < count; ++i) output[i] = normalized(pixels[i]);
}

void normalize_float32(const float* restrict pixels, float* restrict output, size_t count) {
#pragma omp parallel for simd schedule(simd : static) if (parallel : count >= WORTH_THREADS)
    for (size_t i = 0; i < count; ++i) output[i] = normalized(pixels[i]);
}
