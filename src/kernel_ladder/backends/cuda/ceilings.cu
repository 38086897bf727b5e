// Arithmetic with no memory traffic, for the measured ceilings. Named harness_*, so that a profiler leaves them out.
#include <cuda_fp16.h>
#include <mma.h>

// Each thread does rounds × 256 multiply-adds in 8 independent chains.
extern "C" __global__ void harness_fp32_rate(float* sink, float factor, int rounds) {
    float chains[8];
    for (int i = 0; i < 8; ++i) chains[i] = threadIdx.x + i;
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
        for (int i = 0; i < 256; ++i) chains[i % 8] = fmaf(chains[i % 8], factor, factor);
    }
    float sum = 0;
    for (int i = 0; i < 8; ++i) sum += chains[i];
    if (sum == -1) *sink = sum;
}

// Each warp does rounds × 8 independent 16×16×16 products.
extern "C" __global__ void harness_fp16_rate(float* sink, float factor, int rounds) {
#if __CUDA_ARCH__ >= 700
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> sums[8];
    fill_fragment(a, __float2half(factor));
    fill_fragment(b, __float2half(factor));
    for (int i = 0; i < 8; ++i) fill_fragment(sums[i], i);
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
        for (int i = 0; i < 8; ++i) mma_sync(sums[i], a, b, sums[i]);
    }
    float sum = 0;
    for (int i = 0; i < 8; ++i)
        for (int j = 0; j < sums[i].num_elements; ++j) sum += sums[i].x[j];
    if (sum == -1) *sink = sum;
#endif
}
