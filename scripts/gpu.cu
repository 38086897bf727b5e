// The helpers of gpu.py. Each kernel takes any grid.
#include <cuda_fp16.h>
#include <stdint.h>

#define FOR_EACH(i, count) \
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += size_t(gridDim.x) * blockDim.x)

// Reads zeros, which leaves L2 with clean lines that no plan wants.
extern "C" __global__ void flush(uint4* zeros, size_t count) {
    uint32_t seen = 0;
    FOR_EACH(i, count) seen |= zeros[i].x | zeros[i].y | zeros[i].z | zeros[i].w;
    if (seen) zeros[0] = {};
}

// Uniform in ±scale. Zeros would draw less power, and so run faster.
template <class Value>
__device__ void draw(Value* values, size_t count, float scale) {
    FOR_EACH(i, count) {
        uint64_t bits = (size_t(values) + i) * 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
        values[i] = Value(int32_t(bits >> 32) * 0x1p-31f * scale);
    }
}

// Adds the squares of got - want to totals[0], and those of want to totals[1].
template <class Value>
__device__ void compare(const Value* got, const Value* want, size_t count, float* totals) {
    float apart = 0, size = 0;
    FOR_EACH(i, count) {
        const float wanted = float(want[i]), off = float(got[i]) - wanted;
        apart += off * off, size += wanted * wanted;
    }
    for (int distance = 16; distance > 0; distance /= 2)
        apart += __shfl_xor_sync(~0u, apart, distance), size += __shfl_xor_sync(~0u, size, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(totals, apart), atomicAdd(totals + 1, size);
}

#define FOR_TYPE(NAME, Value, SCALE)                                                                            \
    extern "C" __global__ void draw_##NAME(Value* values, size_t count) { draw(values, count, SCALE); }         \
    extern "C" __global__ void compare_##NAME(const Value* got, const Value* want, size_t count, float* sums) { \
        compare(got, want, count, sums);                                                                        \
    }
FOR_TYPE(float16, half, 0.0625f)
FOR_TYPE(float32, float, 0.0625f)
FOR_TYPE(int16, int16_t, 999)
FOR_TYPE(int32, int32_t, 999)
