// The harness's own kernels: around the clock, and for the measured ceilings. All are named harness_*,
// so that a profiler can leave them out.
#include <cuda_fp16.h>
#include <mma.h>
#include <stdint.h>

__device__ inline size_t first_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline size_t index_stride() { return size_t(gridDim.x) * blockDim.x; }

__device__ inline uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void harness_empty() {}

// Keeps the stream busy while the host queues the timed work behind it.
extern "C" __global__ void harness_hold(uint64_t duration_ns) {
    const uint64_t start = nanoseconds();
    while (nanoseconds() - start < duration_ns) {
    }
}

// Evicts by reading. Writing would leave dirty lines for the timed kernel to write back.
extern "C" __global__ void harness_flush(uint4* zeros, size_t count) {
    unsigned seen = 0;
    for (size_t i = first_index(); i < count; i += index_stride()) {
        const uint4 value = zeros[i];
        seen |= value.x | value.y | value.z | value.w;
    }
    if (seen) zeros[0].x = seen;
}

__device__ inline uint64_t scramble(uint64_t index, uint32_t word) {
    uint64_t bits = (index << 32 | word) * 0x9E3779B97F4A7C15ull + index;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ull;
    return bits ^ bits >> 32;
}

// A sum of scrambled (position, word) pairs: the same in any order of addition.
extern "C" __global__ void harness_digest(const uint8_t* bytes, size_t count, unsigned long long* total) {
    const size_t words = count / 4;
    unsigned long long sum = 0;
    for (size_t i = first_index(); i < words; i += index_stride())
        sum += scramble(i, reinterpret_cast<const uint32_t*>(bytes)[i]);
    const size_t tail = 4 * words + first_index();
    if (tail < count) sum += scramble(tail, bytes[tail]);
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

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
