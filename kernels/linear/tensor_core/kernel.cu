// y = x · wᵀ on tensor cores, with the weights going from global memory straight into fragments: see strips.cuh.
//
// A block has STRIPS strips of columns and TILES tiles of 8 rows. Its warps take the groups of k in turn, and add up
// their results at the end. Nothing waits in shared memory, and many small blocks keep enough loads in flight.
//
// An MMA may take k in any order that both operands share. So lane 4g + j loads chunk j of pair g, and the 16
// consecutive values that go with it from row g of x.
#include "linear/strips.cuh"

#ifndef WARPS  // The host chooses these for each shape.
#define WARPS 8
#define STRIPS 1
#define TILES 1
#endif

constexpr int RESIDENT_WARPS = STRIPS == 1 ? 36 : 16;  // that the host counts on for an SM

// x is [m][k], and y [m][n].
extern "C" __global__ void __launch_bounds__(32 * WARPS, WARPS > 2 ? RESIDENT_WARPS / WARPS : RESIDENT_WARPS / 3)
    linear_mma(const bf16* __restrict__ x, const Strip* __restrict__ strips, bf16* y, int m, int n, int k) {
    constexpr int HEIGHT = 8 * TILES, WIDTH = STRIP * STRIPS;
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, j = threadIdx.x % 4;
    const int top = blockIdx.y * HEIGHT, left = blockIdx.x * WIDTH;
    const unsigned groups = unsigned(k) / GROUP, pitch = unsigned(n + STRIP - 1) / STRIP;

    float accumulators[STRIPS][TILES][4] = {};
#pragma unroll 1
    for (unsigned group = warp; group < groups; group += WARPS) {
        // Rows past m repeat the last, and are not stored. Nor are columns past n.
        uint4 values[TILES][2][2];
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            const bf16* from = x + size_t(min(top + 8 * tile + g, m - 1)) * k + group * GROUP + 16 * j;
#pragma unroll
            for (int i = 0; i < 4; ++i)
                values[tile][i / 2][i % 2] = *reinterpret_cast<const uint4*>(from + i / 2 * 64 + i % 2 * 8);
        }
#pragma unroll
        for (int s = 0; s < STRIPS; ++s) {
            const Strip& strip = strips[group * pitch + blockIdx.x * STRIPS + s];
            const Unpacker unpacker(strip.scales[g], strip.zeros[g]);
            float products[TILES][4] = {};
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                // A streaming load, so that the weights do not push x out of the cache.
                const uint4 chunk = __ldcs(&strip.chunks[half][chunk_index(g, j)]);
#pragma unroll
                for (int eight = 0; eight < 2; ++eight) {
                    uint32_t a[2][4];
                    unpacker.unpack<false>(chunk.x >> 8 * eight, chunk.y >> 8 * eight, a[0]);
                    unpacker.unpack<false>(chunk.z >> 8 * eight, chunk.w >> 8 * eight, a[1]);
#pragma unroll
                    for (int tile = 0; tile < TILES; ++tile) {
                        const uint4 b = values[tile][half][eight];
                        ptx::mma_m16n8k16<bf16>(products[tile], a[0], b.x, b.y);
                        ptx::mma_m16n8k16<bf16>(products[tile], a[1], b.z, b.w);
                    }
                }
            }
            const float2 scale = unpacker.scale();
#pragma unroll
            for (int tile = 0; tile < TILES; ++tile)
#pragma unroll
                for (int i = 0; i < 4; ++i) accumulators[s][tile][i] += products[tile][i] * (i < 2 ? scale.x : scale.y);
        }
    }

    // The lane has rows 2j and 2j + 1 of each tile, in columns 2g and 2g + 1 of each strip.
    __shared__ float partials[WARPS][HEIGHT][WIDTH + 4];
#pragma unroll
    for (int s = 0; s < STRIPS; ++s)
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                partials[warp][8 * tile + 2 * j + i % 2][STRIP * s + 2 * g + i / 2] = accumulators[s][tile][i];
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < HEIGHT * WIDTH; i += 32 * WARPS) {
        const int row = i / WIDTH, column = i % WIDTH;
        if (top + row >= m || left + column >= n) continue;
        float sum = 0;
#pragma unroll
        for (int other = 0; other < WARPS; ++other) sum += partials[other][row][column];
        y[size_t(top + row) * n + left + column] = __float2bfloat16(sum);
    }
}
