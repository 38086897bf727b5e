// The baseline: one loop on one thread, for each type of input.
#include <stddef.h>
#include <stdint.h>

#include "normalize/pixel.h"

void normalize_uint8(const uint8_t* restrict pixels, float* restrict output, size_t count) {
    for (size_t i = 0; i < count; ++i) output[i] = normalized(pixels[i]);
}

void normalize_float32(const float* restrict pixels, float* restrict output, size_t count) {
    for (size_t i = 0; i < count; ++i) output[i] = normalized(pixels[i]);
}
