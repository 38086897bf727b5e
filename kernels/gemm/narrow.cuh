// Preparation for the tensor cores: both operands in fp16, with k running along their rows.
// A row is `pitch` long; the buffers start as zeros, which pad it. One thread an element.
#pragma once
#include <cuda_fp16.h>

// a (m × k) to narrowed (m × pitch).
extern "C" __global__ void narrow_a(const float* a, half* narrowed, size_t m, size_t k, size_t pitch) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < m * k) narrowed[i / k * pitch + i % k] = __float2half(a[i]);
}

// b (k × n) to narrowed (n × pitch).
extern "C" __global__ void narrow_b(const float* b, half* narrowed, size_t n, size_t k, size_t pitch) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n * k) narrowed[i / k * pitch + i % k] = __float2half(b[i % k * n + i / k]);
}
