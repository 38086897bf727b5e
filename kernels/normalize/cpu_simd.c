// Each thread takes one stretch of the pixels, a vector at a time. One core cannot use all of the memory's bandwidth,
// so the gain comes from the threads, and ends when the memory is saturated.
//
// idea = "The same loop shared among all cores, in vector instructions."
// precision = "fp32"
// rung = 15
// parallel = true
// nominal_gflops = 1

#include <stdint.h>
#include <string.h>

#include "normalize/pixel.h"

enum { WORTH_THREADS = 1 << 16 };  // pixels; fewer are done before the threads have woken

void solve(const void* restrict pixels, float* restrict output, size_t count, const char* dtype) {
    if (strcmp(dtype, "uint8") == 0) {
#pragma omp parallel for simd schedule(simd : static) if (parallel : count >= WORTH_THREADS)
        for (size_t i = 0; i < count; ++i) output[i] = normalized(((const uint8_t*)pixels)[i]);
    } else {
#pragma omp parallel for simd schedule(simd : static) if (parallel : count >= WORTH_THREADS)
        for (size_t i = 0; i < count; ++i) output[i] = normalized(((const float*)pixels)[i]);
    }
}
