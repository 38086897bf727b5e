// Both convolutions, for a group of images and one warpgroup.
//
// The second convolution is 85% of the work. It is one product of (64 filters × 800) by (800 × 64 pixels an image),
// and no patch is ever copied: eight channels of eight neighbouring pixels are exactly one of the blocks that wgmma
// reads, so a tap is just another start address. Its weights stream from the L2 cache through registers. The first
// convolution takes its patches from registers, arranged so that a pooling window ends up in one thread, and writes
// that layout directly.
#pragma once
#include "layout.cuh"

using Pixel = std::conditional_t<PARTS == 2, float, half>;

// A "line" is a pooled row of one image, counted as (y, image). The first convolution makes 8 lines in a pass.
template <int GROUP>
struct Workspace {
    static constexpr int LINES = SIDE1 * GROUP, PASSES = (LINES + 7) / 8;
    static constexpr int PITCH = 16 * GROUP + 4;   // padded against bank conflicts
    uint4 pooled[PARTS][MAPS1 / 8][LINES][SIDE1];  // 8 channels each
    uint32_t images[PARTS][SIDE][PITCH];           // [y][image, x / 2]
};

// One image on its way from global memory through a warp's registers. 28 lanes move four rows at a time.
struct ImageInFlight {
    using Four = std::conditional_t<PARTS == 2, float4, uint2>;
    Four pixels[SIDE / 4];

    __device__ void load(const Pixel* image, int lane) {
#pragma unroll
        for (int i = 0; i < SIDE / 4; i++)
            pixels[i] = __ldcs(reinterpret_cast<const Four*>(image) + SIDE * i + min(lane, SIDE - 1));
    }

    // Returns the power of two that the image was multiplied by. With no biases, its logits grow by the same.
    template <int GROUP>
    __device__ int store(Workspace<GROUP>& workspace, int image, int lane) const {
        const auto target = [&](int part, int i) -> uint2& {
            return reinterpret_cast<uint2&>(workspace.images[part][4 * i + lane / 7][16 * image + lane % 7 * 2]);
        };
#if PARTS == 2
        float largest = 0;
#pragma unroll
        for (const float4& four : pixels)
            largest = fmaxf(largest, fmaxf(fmaxf(fabsf(four.x), fabsf(four.y)), fmaxf(fabsf(four.z), fabsf(four.w))));
        // The largest pixel goes just below 2¹⁵, at the top of fp16's range.
        const int exponent = min(127, 14 + 127 - int(__reduce_max_sync(~0u, __float_as_uint(largest)) >> 23));
        const float scale = __uint_as_float((127 + exponent) << 23);
#pragma unroll
        for (int i = 0; i < SIDE / 4; i++) {
            const Pair left = Pair::of(scale * pixels[i].x, scale * pixels[i].y);
            const Pair right = Pair::of(scale * pixels[i].z, scale * pixels[i].w);
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                if (lane < SIDE) target(part, i) = {left.parts[part], right.parts[part]};
        }
        return exponent;
#else
#pragma unroll
        for (int i = 0; i < SIDE / 4; i++)
            if (lane < SIDE) target(0, i) = pixels[i];
        return 0;
#endif
    }
};

// Starts the copy, by `threads` threads. Follow it with cp_async_wait_group(), fence_proxy_async() and a barrier.
__device__ inline void copy_filters(FirstFilters& shared, const FirstFilters& global, int thread, int threads) {
    for (int i = thread; i < sizeof(FirstFilters) / 16; i += threads)
        ptx::cp_async(shared.parts[0][0] + i, global.parts[0][0] + i);
    ptx::cp_async_commit_group();
}

// A warp's 16 rows are the upper and lower halves of 8 pooling windows: 4 neighbours in each of 2 lines. The columns
// are the left and right halves for each filter.
template <int GROUP>
__device__ void first_convolution(const FirstFilters& filters, Workspace<GROUP>& workspace, int warp, int lane) {
    constexpr int PITCH = Workspace<GROUP>::PITCH, LINES = Workspace<GROUP>::LINES;
    constexpr int ACROSS = SIDE1 / 4, TILES = ACROSS * Workspace<GROUP>::PASSES;
    constexpr int TILES_AHEAD = 2, SLOTS = TILES_AHEAD + 1;
    constexpr int BLOCK_BYTES = sizeof(filters.parts[0][0]);
    const uint64_t weights = ptx::matrix_descriptor<0>(filters.parts, BLOCK_BYTES, 128);
    const int line = 2 * warp + lane / 16;
    const uint32_t* corner = &workspace.images[0][line / GROUP * 2][line % GROUP * 16 + lane / 4 % 4];
    const uint32_t *own_row = corner + lane % 4 * PITCH, *last_row = corner + 4 * PITCH + min(lane % 4, 2);
    uint4* target = &workspace.pooled[0][lane / 8][2 * warp + lane / 4 % 2][lane % 4];
    // A warp past the last line repeats its first pass, and stores nothing.
    const auto is_spare = [&](int pass) { return 8 * pass + 8 > LINES && 8 * pass + 2 * warp >= LINES; };

    uint32_t patches[SLOTS][PARTS][2][4];
    float acc[SLOTS][32];
    const auto start = [&](int tile) {
        const int pass = tile / ACROSS, first = (is_spare(pass) ? 0 : 16 / GROUP * pass * PITCH) + tile % ACROSS * 4;
        auto& own = patches[tile % SLOTS];
#pragma unroll
        for (int i = 0; i < 8 * PARTS; i++) {
            const int part = i / 8, pair = i % 8 / 2, offset = first + (part * SIDE + i % 2) * PITCH;
            own[part][i / 4 % 2][i % 4] = pair < 3 ? own_row[offset + pair] : last_row[offset];
        }
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * MMAS; i++)
            ptx::wgmma_mma_async(acc[tile % SLOTS], own[value_part(i / 2)][i % 2],
                                 weights + (weight_part(i / 2) * PATCH / 8 + i % 2 * 2) * BLOCK_BYTES / 16, i > 0);
        ptx::wgmma_commit_group();
    };
    const auto finish = [&](int tile) {
        ptx::pin_registers(acc[tile % SLOTS]);
        uint32_t pooled[PARTS][4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *left = &acc[tile % SLOTS][4 * i], *right = left + 16;
            const Pair pair =
                Pair::pool({left[0], left[2], right[0], right[2]}, {left[1], left[3], right[1], right[3]});
#pragma unroll
            for (int part = 0; part < PARTS; part++) pooled[part][i] = pair.parts[part];
        }
        if (is_spare(tile / ACROSS)) return;
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            ptx::stmatrix(target + (part * MAPS1 / 8 * LINES + tile / ACROSS * 8) * SIDE1 + tile % ACROSS * 4,
                          pooled[part]);
    };

    // A tile is pooled while the tensor cores work on the next ones.
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        start(tile);
        if (tile < TILES_AHEAD) continue;
        ptx::wgmma_wait_group<TILES_AHEAD>();
        finish(tile - TILES_AHEAD);
    }
    ptx::wgmma_wait_group();
#pragma unroll
    for (int tile = TILES - TILES_AHEAD; tile < TILES; tile++) finish(tile);
    ptx::fence_proxy_async();
}

// The MMAs go in batches: a row of taps for 16 channels. Registers hold the weights of AHEAD batches.
template <int GROUP, int AHEAD>
class SecondConvolution {
    static constexpr int ROWS = TAPS * MAPS1 / 16, BATCHES = MMAS * ROWS;
    const Weights& weights;
    Fragment fragments[AHEAD][TAPS];
    float acc[32 * GROUP] = {};  // the columns are (y, image, x)

    // The low parts of the weights come first, and then the high parts twice.
    __device__ void load(int batch, Fragment (&target)[TAPS]) {
        const auto& row = weights.conv2[batch < PARTS * ROWS ? batch : batch - ROWS];
#pragma unroll
        for (int dx = 0; dx < TAPS; dx++) target[dx].load(row[dx][threadIdx.x % WARPGROUP]);
    }

    // Starts a batch. Once the one before has ended, its registers take the weights of a later one.
    __device__ void start(const Workspace<GROUP>& workspace, int batch, int slot, bool refill) {
        constexpr int PLANE_BYTES = sizeof(workspace.pooled[0][0]), LINE_BYTES = sizeof(workspace.pooled[0][0][0]);
        const int plane = value_part(batch / ROWS) * MAPS1 / 8 + batch % 2 * 2, dy = batch % ROWS / 2;
        const uint64_t maps = ptx::matrix_descriptor<0>(workspace.pooled, PLANE_BYTES, LINE_BYTES) +
                              (plane * PLANE_BYTES + dy * GROUP * LINE_BYTES) / 16;
        ptx::wgmma_fence();
#pragma unroll
        for (int dx = 0; dx < TAPS; dx++) ptx::wgmma_mma_async(acc, fragments[slot][dx].words, maps + dx);
        ptx::wgmma_commit_group();
        if (!refill) return;
        ptx::wgmma_wait_group<1>();
        load(batch + AHEAD - 1, fragments[(slot + AHEAD - 1) % AHEAD]);
    }

   public:
    // Starts to load the weights.
    __device__ explicit SecondConvolution(const Weights& weights) : weights(weights) {
#pragma unroll
        for (int batch = 0; batch < AHEAD - 1; batch++) load(batch, fragments[batch]);
    }

    // Calls `nearly_done` when the last batch but one has been started.
    template <class Callback>
    __device__ void multiply(const Workspace<GROUP>& workspace, Callback nearly_done) {
        // The compiler orders the loads best in a long stretch of code, but takes half a minute over all 30 batches.
        constexpr int STRETCH = GROUP > 1 ? 3 * AHEAD : AHEAD;
        constexpr int REFILLED = BATCHES - AHEAD + 1, LOOPED = REFILLED / STRETCH * STRETCH;
#pragma unroll 1
        for (int batch = 0; batch < LOOPED; batch += STRETCH)
#pragma unroll
            for (int i = 0; i < STRETCH; i++) start(workspace, batch + i, i % AHEAD, true);
#pragma unroll
        for (int batch = LOOPED; batch < BATCHES; batch++) {
            start(workspace, batch, batch % AHEAD, batch < REFILLED);
            if (batch == BATCHES - 2) nearly_done();
        }
        ptx::wgmma_wait_group();
        ptx::pin_registers(acc);
    }

    // A thread has two filters at one pooled x, for every y: features 8 t to 8 t + 7, in the order of weights.py.
    __device__ void pool(int image, uint4 (&features)[PARTS]) const {
        Pair pooled[SIDE2];
#pragma unroll
        for (int y = 0; y < SIDE2; y++) {
            const float *upper = &acc[4 * (2 * y * GROUP + image)], *lower = upper + 4 * GROUP;
            pooled[y] = Pair::pool({upper[0], upper[1], lower[0], lower[1]}, {upper[2], upper[3], lower[2], lower[3]});
        }
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            features[part] = {pooled[0].parts[part], pooled[1].parts[part], pooled[2].parts[part],
                              pooled[3].parts[part]};
    }
};

__device__ inline float logit(float sum, int class_exponent, int image_exponent) {
    return PARTS == 2 ? ldexpf(sum, -class_exponent - image_exponent) : sum;
}
