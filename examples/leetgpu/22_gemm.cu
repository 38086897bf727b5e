// In place on c, from halves, with a float accumulator.
#include "blocks.cuh"

#include <cuda_fp16.h>

__global__ void gemm(const half* a, const half* b, half* c, int m, int n, int k, float alpha, float beta) {
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    if (row >= m || column >= n) return;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += __half2float(a[row * k + i]) * __half2float(b[i * n + column]);
    c[row * n + column] = __float2half(alpha * sum + beta * __half2float(c[row * n + column]));
}

extern "C" void solve(const half* a, const half* b, half* c, int m, int n, int k, float alpha, float beta) {
    gemm<<<dim3(blocks_for(n, 16), blocks_for(m, 16)), dim3(16, 16)>>>(a, b, c, m, n, k, alpha, beta);
}
