// One thread a pixel. A warp's accesses are neighbours and merge, but each thread has only one small load in flight,
// which is too little to keep the memory busy.
#include <stdint.h>

__device__ inline float normalized(float pixel) { return fminf(fmaxf(pixel * (2.0f / 255) - 1, -1), 1); }

template <typename Pixel>
__device__ void normalize(const Pixel* pixels, float* output, size_t count) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) output[i] = normalized(pixels[i]);
}

extern "C" __global__ void normalize_uint8(const uint8_t* pixels, float* output, size_t count) {
    normalize(pixels, output, count);
}

extern "C" __global__ void normalize_float32(const float* pixels, float* output, size_t count) {
    normalize(pixels, output, count);
}
