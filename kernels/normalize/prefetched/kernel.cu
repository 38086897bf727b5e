// The job is a copy, and `vectorized` already keeps the memory nearly busy. Two hints gain a last percent:
// - Pixels are fetched into L2 AHEAD pixels before they are needed, so a thread's one load is a short wait.
// - Loads and stores are marked as streaming, so L2 drops their lines first and not the prefetched ones.
// More loads for each thread are slower.
#include <stdint.h>

__device__ inline float normalized(float pixel) { return fminf(fmaxf(pixel * (2.0f / 255) - 1, -1), 1); }

static_assert(PIXELS_PER_THREAD == 4);
constexpr int FETCH_BYTES = 64;  // one request for each of these

template <typename Four, typename Pixel>
__device__ void normalize(const Pixel* pixels, float* output, size_t count) {
    const size_t first = 4 * (size_t(blockIdx.x) * THREADS + threadIdx.x);
    if (first + 4 > count) {
        for (size_t i = first; i < count; ++i) output[i] = normalized(pixels[i]);
        return;
    }
    const Four four = __ldcs(reinterpret_cast<const Four*>(pixels + first));
    if (AHEAD > 0 && threadIdx.x % (FETCH_BYTES / sizeof(Four)) == 0 && first + AHEAD < count)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(pixels + first + AHEAD));
    __stcs(reinterpret_cast<float4*>(output + first),
           {normalized(four.x), normalized(four.y), normalized(four.z), normalized(four.w)});
}

extern "C" __global__ void normalize_uint8(const uint8_t* pixels, float* output, size_t count) {
    normalize<uchar4>(pixels, output, count);
}

extern "C" __global__ void normalize_float32(const float* pixels, float* output, size_t count) {
    normalize<float4>(pixels, output, count);
}
