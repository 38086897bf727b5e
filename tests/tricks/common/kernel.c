// The kernels that the tricks share, as C and as CUDA.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define HELPER __device__
#define FOR_EACH(i, count) for (size_t i = blockIdx.x * 256 + threadIdx.x; i < (count); i += gridDim.x * 256)
#else
#define KERNEL
#define HELPER static
#define FOR_EACH(i, count) for (size_t i = 0; i < (count); ++i)
#endif

KERNEL void gemm(const float* a, const float* b, float* c, int m, int n, int k) {
    FOR_EACH(index, (size_t)m * n) {
        float sum = 0;
        for (int i = 0; i < k; ++i) sum += a[index / n * k + i] * b[i * n + index % n];
        c[index] = sum;
    }
}

// Keeps the 11 significant bits of tf32 and fp16.
HELPER float shortened(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    bits = (bits + 0x1000) & 0xFFFFE000;
    memcpy(&value, &bits, 4);
    return value;
}

KERNEL void shorten(const float* source, float* target, int count) {
    FOR_EACH(i, count) target[i] = shortened(source[i]);
}

KERNEL void copy(const float* source, float* target, int count) { FOR_EACH(i, count) target[i] = source[i]; }

KERNEL void set(float* target, float value, int count) { FOR_EACH(i, count) target[i] = value; }
