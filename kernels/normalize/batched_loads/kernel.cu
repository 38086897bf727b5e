// The job is a copy, so all that counts is keeping the memory busy.
#include <stdint.h>

#include "normalize/pixel.h"

constexpr int VECTORS = PIXELS_PER_THREAD / 4, BLOCK_PIXELS = THREADS * PIXELS_PER_THREAD;

template <typename Four, typename Pixel>
__device__ void normalize(const Pixel* pixels, float* output, size_t count) {
    const size_t first = size_t(blockIdx.x) * BLOCK_PIXELS;
    if (first + BLOCK_PIXELS > count) {
        for (size_t i = first + threadIdx.x; i < count; i += THREADS) output[i] = normalized(pixels[i]);
        return;
    }
    const Four* from = reinterpret_cast<const Four*>(pixels + first) + threadIdx.x;
    float4* to = reinterpret_cast<float4*>(output + first) + threadIdx.x;
    Four fours[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) fours[i] = LOAD ? __ldcs(from + i * THREADS) : __ldg(from + i * THREADS);
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const Four four = fours[i];
        const float4 values = {normalized(four.x), normalized(four.y), normalized(four.z), normalized(four.w)};
        if (STORE)
            __stcs(to + i * THREADS, values);
        else
            to[i * THREADS] = values;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalize_uint8(const uint8_t* pixels, float* output, size_t count) {
    normalize<uchar4>(pixels, output, count);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalize_float32(const float* pixels, float* output, size_t count) {
    normalize<float4>(pixels, output, count);
}
