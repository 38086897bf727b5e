// bfloat16 for plain C: the upper half of a float's bits.
#pragma once
#include <stdint.h>
#include <string.h>

typedef uint16_t bf16;

static inline float to_float(bf16 value) {
    const uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

// To the nearest, and from halfway to the even one.
static inline bf16 to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
