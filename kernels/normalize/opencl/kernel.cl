// Four pixels a work-item, as one vector load and one vector store. No value is used twice, so local memory has
// nothing to offer here. OpenCL aligns every buffer for its widest vector, which makes the casts safe.
#include "normalize/pixel.h"

#if PIXELS_PER_THREAD != 4
#error "a work-item takes one vector of four pixels"
#endif

static inline float4 normalized4(float4 pixels) {
    return (float4)(normalized(pixels.x), normalized(pixels.y), normalized(pixels.z), normalized(pixels.w));
}

kernel void normalize_uint8(global const uchar* pixels, global float* output, ulong count) {
    const size_t item = get_global_id(0);
    if (4 * item + 4 <= count)
        ((global float4*)output)[item] = normalized4(convert_float4(((global const uchar4*)pixels)[item]));
    else
        for (size_t i = 4 * item; i < count; ++i) output[i] = normalized(pixels[i]);
}

kernel void normalize_float32(global const float* pixels, global float* output, ulong count) {
    const size_t item = get_global_id(0);
    if (4 * item + 4 <= count)
        ((global float4*)output)[item] = normalized4(((global const float4*)pixels)[item]);
    else
        for (size_t i = 4 * item; i < count; ++i) output[i] = normalized(pixels[i]);
}
