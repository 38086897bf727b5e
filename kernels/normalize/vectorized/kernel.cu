// Four neighbouring pixels a thread, as one vector in and one out. That takes a quarter of the instructions and
// blocks, and puts four times the bytes in flight. Vectors must be aligned, which the start of a buffer is.
#include <stdint.h>

#ifndef PIXELS_PER_THREAD  // variant.toml sets it, for the host side too.
#define PIXELS_PER_THREAD 4
#endif
static_assert(PIXELS_PER_THREAD == 4);

__device__ inline float normalized(float pixel) { return fminf(fmaxf(pixel * (2.0f / 255) - 1, -1), 1); }

template <typename Four, typename Pixel>
__device__ void normalize(const Pixel* pixels, float* output, size_t count) {
    const size_t first = 4 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x);
    if (first + 4 <= count) {
        const Four four = *reinterpret_cast<const Four*>(pixels + first);
        *reinterpret_cast<float4*>(output + first) = {normalized(four.x), normalized(four.y), normalized(four.z),
                                                      normalized(four.w)};
    } else {
        for (size_t i = first; i < count; ++i) output[i] = normalized(pixels[i]);  // the last one to three
    }
}

extern "C" __global__ void normalize_uint8(const uint8_t* pixels, float* output, size_t count) {
    normalize<uchar4>(pixels, output, count);
}

extern "C" __global__ void normalize_float32(const float* pixels, float* output, size_t count) {
    normalize<float4>(pixels, output, count);
}
