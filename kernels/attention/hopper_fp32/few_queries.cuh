// With few queries, memory is the limit, and a pass that splits k and v would triple the traffic. So this kernel reads
// them once, straight into registers, and splits them there into two tf32 values. Those have a float's range, and need
// no scales.
//
// A block takes 16 rows, and its warps take turns along the keys, 16 at a time. An MMA does not care in which order
// it meets the keys or the columns, so a lane loads four neighbours at once and counts them as its own.
#pragma once
#include "../results.cuh"

constexpr int FEW_WARPS = 4, FEW_ROWS = 16, WARP_KEYS = 16;

template <int COUNT>
struct Tf32Halves {
    uint32_t high[COUNT], low[COUNT];

    __device__ Tf32Halves(const float (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            high[i] = __float_as_uint(values[i]) + 0x1000 & ~0x1fff;  // rounded to 11 bits
            low[i] = __float_as_uint(values[i] - __uint_as_float(high[i]));
        }
    }
};

// large + small += a · b. Apart, the small products lose nothing to the tensor cores' rounding of the large ones.
__device__ inline void add_product(float (&large)[4], float (&small)[4], const Tf32Halves<4>& a,
                                   const Tf32Halves<2>& b) {
    ptx::mma_m16n8k8_tf32(small, a.low, b.high[0], b.high[1]);
    ptx::mma_m16n8k8_tf32(large, a.high, b.high[0], b.high[1]);
    ptx::mma_m16n8k8_tf32(small, a.high, b.low[0], b.low[1]);
}

struct FewShared {
    float4 q[DIMENSION / 16][2][32];  // as each lane wants it, for rows g and g + 8
    float4 parts[FEW_WARPS][FEW_ROWS][DIMENSION / 4 + 1];
    float2 statistics[FEW_WARPS][FEW_ROWS];
};

// The scores of 16 keys. k[half][i] is key 8 half + g, from column 16 i + 4 (lane % 4) on.
__device__ inline void find_scores(float (&scores)[8], const FewShared& shared, const float4 (&k)[2][DIMENSION / 16]) {
    float large[2][4] = {}, small[2][4] = {};
#pragma unroll
    for (int i = 0; i < DIMENSION / 16; ++i) {
        const float4 upper = shared.q[i][0][threadIdx.x % 32], lower = shared.q[i][1][threadIdx.x % 32];
        const Tf32Halves<4> first({upper.x, lower.x, upper.y, lower.y}), second({upper.z, lower.z, upper.w, lower.w});
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            add_product(large[half], small[half], first, {{k[half][i].x, k[half][i].y}});
            add_product(large[half], small[half], second, {{k[half][i].z, k[half][i].w}});
        }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[i] = large[i / 4][i % 4] + small[i / 4][i % 4];
}

// accumulators += weights · v. v[j][i] is the key of the lane's weights j / 2 * 4 + j % 2, from column 32 i + 4 g on.
// The lane's accumulator 16 i + 4 e + 2 row + j is then in column 32 i + 8 (lane % 4) + 4 j + e.
__device__ inline void add_output(float (&accumulators)[DIMENSION / 2], const float (&weights)[8],
                                  const float4 (&v)[4][DIMENSION / 32]) {
    const Tf32Halves<4> first({weights[0], weights[2], weights[1], weights[3]});
    const Tf32Halves<4> second({weights[4], weights[6], weights[5], weights[7]});
#pragma unroll
    for (int group = 0; group < DIMENSION / 8; ++group) {
        const auto value = [&](int j) { return (&v[j][group / 4].x)[group % 4]; };
        float large[4] = {}, small[4] = {};
        add_product(large, small, first, {{value(0), value(1)}});
        add_product(large, small, second, {{value(2), value(3)}});
#pragma unroll
        for (int i = 0; i < 4; ++i) accumulators[4 * group + i] += large[i] + small[i];
    }
}

extern "C" __global__ void __launch_bounds__(32 * FEW_WARPS, DIMENSION == 64 ? 3 : 2)
    few_queries(const float4* q, const float4* k, const float4* v, float* output, float* lse, float* parts,
                float2* statistics, Sizes sizes) {
    constexpr int QUADS = DIMENSION / 4, STEP = FEW_WARPS * WARP_KEYS;
    __shared__ FewShared shared;

    // Blocks that read the same keys are neighbours, so that they meet in L2.
    const int tiles = ceil_div(sizes.rows, FEW_ROWS), top = blockIdx.x % tiles * FEW_ROWS;
    const int split = blockIdx.x / tiles % sizes.splits, head = blockIdx.x / tiles / sizes.splits;
    const int seen = min(sizes.keys, top + FEW_ROWS + sizes.reach), steps = ceil_div(seen, STEP);
    const int end = min(steps * (split + 1) / sizes.splits * STEP, seen);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const size_t first_row = size_t(head) * sizes.rows + top;
    k += size_t(head / sizes.group) * sizes.keys * QUADS;
    v += size_t(head / sizes.group) * sizes.keys * QUADS;

    // Keys beyond the last repeat it, and the mask hides them.
    float4 k_values[2][DIMENSION / 16], v_values[4][DIMENSION / 32];
    const auto load_k = [&](int key) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
            for (int i = 0; i < DIMENSION / 16; ++i)
                k_values[half][i] = __ldg(k + size_t(min(key + 8 * half + g, sizes.keys - 1)) * QUADS + 4 * i + t);
    };
    const auto load_v = [&](int key) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
#pragma unroll
            for (int i = 0; i < DIMENSION / 32; ++i)
                v_values[j][i] =
                    __ldg(v + size_t(min(key + j / 2 * 8 + 2 * t + j % 2, sizes.keys - 1)) * QUADS + 8 * i + g);
    };
    int key = steps * split / sizes.splits * STEP + warp * WARP_KEYS;
    load_k(key);
    load_v(key);
#pragma unroll
    for (int i = warp; i < DIMENSION / 8; i += FEW_WARPS) {
        const int row = i % 2 * 8 + g;
        shared.q[i / 2][i % 2][lane] = top + row < sizes.rows ? q[(first_row + row) * QUADS + i / 2 * 4 + t] : float4{};
    }
    __syncthreads();

    const Mask mask(sizes, top);
    OnlineSoftmax softmax;
    float accumulators[DIMENSION / 2] = {};
    for (; key < end; key += STEP) {
        __syncwarp();  // Without it the compiler would keep all of q in registers, and spill.
        float scores[8];
        find_scores(scores, shared, k_values);
        if (key + STEP < end) load_k(key + STEP);
        mask.apply(scores, key);
        softmax.raise_maximum(scores);
        softmax.weigh(scores);
        softmax.rescale(accumulators);
        add_output(accumulators, scores, v_values);
        if (key + STEP < end) load_v(key + STEP);
    }

    // The warps join their parts in shared memory.
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const float total = quad_sum(softmax.total[row]);
        if (t == 0) shared.statistics[warp][8 * row + g] = {softmax.maximum[row], total};
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i) {
            const float* own = &accumulators[i / 2 * 16 + 2 * row + i % 2];
            shared.parts[warp][8 * row + g][i / 2 * 8 + 2 * t + i % 2] = {own[0], own[4], own[8], own[12]};
        }
    }
    __syncthreads();
    const int quad = threadIdx.x % QUADS;
    for (int row = threadIdx.x / QUADS; row < min(FEW_ROWS, sizes.rows - top); row += 32 * FEW_WARPS / QUADS) {
        Part joined;
#pragma unroll
        for (int i = 0; i < FEW_WARPS; ++i)
            joined.join({shared.statistics[i][row].x, shared.statistics[i][row].y, shared.parts[i][row][quad]});
        if (sizes.splits == 1) {
            Results{output, lse}.finish(first_row + row, 4 * quad, joined);
        } else {
            const size_t part = size_t(split) * sizes.heads * sizes.rows + first_row + row;
            reinterpret_cast<float4*>(parts)[part * QUADS + quad] = joined.sums;
            if (quad == 0) statistics[part] = {joined.maximum, joined.total};
        }
    }
}
