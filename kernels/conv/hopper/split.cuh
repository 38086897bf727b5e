// From the plain input to a MapTile. The tensor cores want a pixel's channels side by side, and the input has them a
// whole map apart, so a thread gathers 16 channels of a pixel, and neighbouring threads take neighbouring pixels.
#pragma once
#include "layout.cuh"
#include "sm90.cuh"

// A load fetches a run of RUN pixels: two where all pairs are aligned, and so lie inside the input or outside it.
constexpr int RUN = WIDTH % 2 == 0 && ACROSS * POOL % 2 == 0 ? 2 : 1;
constexpr int LEAD = SIZE / 2 % RUN;  // spare pixels before a strip's border
constexpr int STRIP_RUNS = (LEAD + PADDED_STRIP + RUN - 1) / RUN, RUNS = PADDED_ROWS * STRIPS * STRIP_RUNS;
constexpr int MOST_RUNS = 5;  // that a thread has registers for

// Leaves `value` undefined unless `wanted`.
__device__ inline void load_if(bool wanted, uint32_t& value, const int16_t* global) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.nc.u%3 %0, [%2]; }"
                 : "=r"(value)
                 : "r"(int(wanted)), "l"(global), "n"(16 * RUN));
}

// Sixteen channels of one pixel of a run, as their high bytes and their low bytes less 128.
__device__ inline void split_bytes(const uint32_t* values, int pixel, uint32_t mask, uint4& high, uint4& low) {
    uint32_t highs[4], lows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const uint32_t first = __byte_perm(values[4 * i], values[4 * i + 1], 0x5140 + 0x2222 * pixel);
        const uint32_t second = __byte_perm(values[4 * i + 2], values[4 * i + 3], 0x5140 + 0x2222 * pixel);
        highs[i] = __byte_perm(first, second, 0x7632) & mask;
        lows[i] = (__byte_perm(first, second, 0x5410) & mask) ^ 0x80808080;
    }
    high = {highs[0], highs[1], highs[2], highs[3]}, low = {lows[0], lows[1], lows[2], lows[3]};
}

// A branch in its place would let the compiler hold back the loads behind `value` until the branch is taken.
__device__ inline void store_if(bool wanted, uint4& shared, uint4 value) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int(wanted)),
        "r"(ptx::shared_address(&shared)), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
        : "memory");
}

// One k-tile of this block's pixels, by COUNT threads. `channels(sixteen, starts)` says where the maps of the sum's
// n-th sixteen channels start in the input: at its result plus each of `starts`. `target()` gives the MapTile, and is
// called once the first loads are on their way.
template <int COUNT, class Channels, class Target>
__device__ void split(const int16_t* input, Channels channels, int k_tile, int thread, Target target) {
    constexpr int SIXTEEN_THREADS = COUNT / (STEP / 16), OWN = (RUNS - 1) / SIXTEEN_THREADS + 1;
    constexpr int TURNS = (OWN - 1) / MOST_RUNS + 1, AT_ONCE = (OWN - 1) / TURNS + 1;
    const int sixteen = thread / SIXTEEN_THREADS;
    uint32_t starts[16];
    input += channels(k_tile * (STEP / 16) + sixteen, starts);
    MapTile* map = nullptr;
#pragma unroll 1
    for (int turn = 0; turn < TURNS; ++turn) {
        const int first = turn * AT_ONCE * SIXTEEN_THREADS + thread % SIXTEEN_THREADS;
        uint32_t values[AT_ONCE][16];
        bool inside[AT_ONCE];
#pragma unroll
        for (int p = 0; p < AT_ONCE; ++p) {
            const int i = first + p * SIXTEEN_THREADS, strip = i / STRIP_RUNS;
            const int y = blockIdx.z * ROWS + strip / STRIPS - SIZE / 2;
            const int x = blockIdx.y * ACROSS * POOL + strip % STRIPS * 8 + i % STRIP_RUNS * RUN - LEAD - SIZE / 2;
            inside[p] = i < RUNS && y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH;
            const int16_t* pixel = input + (y * WIDTH + x);
            asm("" : "+l"(pixel));  // Each load's address is then at most one instruction from this.
#pragma unroll
            for (int c = 0; c < 16; ++c) load_if(inside[p], values[p][c], pixel + starts[c]);
        }
        if (turn == 0) map = &target();
        __syncwarp();  // Keeps the compiler from moving loads down to their uses.
#pragma unroll
        for (int pixel = 0; pixel < AT_ONCE * RUN; ++pixel) {
            const int p = pixel / RUN, i = first + p * SIXTEEN_THREADS,
                      column = i % STRIP_RUNS * RUN + pixel % RUN - LEAD;
            const bool wanted = i < RUNS && column >= 0 && column < PADDED_STRIP;
            uint4 high, low;
            split_bytes(values[p], pixel % RUN, inside[p] ? ~0u : 0, high, low);
            auto& bytes = map->bytes[sixteen][i / STRIP_RUNS];
            store_if(wanted, bytes[HIGH][column], high);
            store_if(wanted, bytes[LOW][column], low);
        }
    }
    ptx::fence_proxy_async();
}

// Asks the L2 cache for the whole input, a slice from each block, so that only the first k-tile waits for main memory.
__device__ inline void prefetch_input(const int16_t* input) {
    const size_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const size_t line = block * WARPGROUP + threadIdx.x;
    if (threadIdx.x < WARPGROUP && 64 * line < CHANNELS * HEIGHT * WIDTH)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(input + 64 * line));
}
