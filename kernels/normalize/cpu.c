// The baseline: one loop on one thread, for each type of input.
//
// idea = "One plain loop over the pixels, on one thread."
// precision = "fp32"
// rung = 10
// nominal_gflops = 0.5

#include <stdint.h>
#include <string.h>

#include "normalize/pixel.h"

void solve(const void* restrict pixels, float* restrict output, size_t count, const char* dtype) {
    if (strcmp(dtype, "uint8") == 0) {
        for (size_t i = 0; i < count; ++i) output[i] = normalized(((const uint8_t*)pixels)[i]);
    } else {
        for (size_t i = 0; i < count; ++i) output[i] = normalized(((const float*)pixels)[i]);
    }
}
