// Many images: a block takes up to BLOCK_IMAGES of them.
//
// Two warpgroups take groups of four images in turn. While one keeps the tensor cores busy with the second
// convolution, the other pools, stores and runs the first. The features wait in L2 until the block has them all, and
// then the dense layers reuse its shared memory.
#pragma once
#include "convolutions.cuh"
#include "pipeline.cuh"

namespace many {

constexpr int GROUP = 4, BLOCK_IMAGES = 80;  // 10,000 images make one wave on 132 SMs
constexpr int WEIGHTS_AHEAD = 3;
constexpr int OWN_BARRIER = 1, TURN_BARRIER = 3;  // plus the warpgroup's number
// The features lie in panels of [image][64 features], with the 128-byte swizzle. A pipeline stage holds one
// k-tile, and an MMA takes one depth of 16 features.
constexpr int PANELS = FEATURES / 64 * PARTS, K_TILE_PANELS = 4, K_TILES = PANELS / K_TILE_PANELS, FEATURE_STAGES = 4;
constexpr int K_TILE_DEPTHS = FEATURES / 16 / K_TILES;

struct Shared {
    union {
        struct {
            FirstFilters filters;
            Workspace<GROUP> workspaces[2];
        } convolutions;
        uint4 features[FEATURE_STAGES][K_TILE_PANELS][BLOCK_IMAGES][8];  // a panel is (64 features, part)
        struct {
            float hidden[BLOCK_IMAGES][HIDDEN + 4];
            float fc2[CLASSES][HIDDEN + 4];
        } last;
    };
    int exponents[BLOCK_IMAGES];
    Pipeline<FEATURE_STAGES> pipeline;
#if PARTS == 2
    int trusted[BLOCK_IMAGES];  // how many of an image's logits are: see repair.cuh
#endif
};

__device__ void convolutions(Shared& shared, const Weights& weights, const Pixel* images, uint4* features, int count) {
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0);
    const int thread = threadIdx.x % WARPGROUP, warp = thread / 32, lane = thread % 32;
    Workspace<GROUP>& workspace = shared.convolutions.workspaces[warpgroup];

    ImageInFlight next;  // A spare warp repeats the last image.
    const auto load_group = [&](int first) { next.load(images + min(first + warp, count - 1) * PIXELS, lane); };
    const auto store_group = [&](int first) {
        [[maybe_unused]] const int exponent = next.store(workspace, warp, lane);
#if PARTS == 2
        if (lane == 0 && first + warp < count)
            shared.exponents[first + warp] = exponent, shared.trusted[first + warp] = 0;
#endif
    };
    load_group(GROUP * warpgroup);
    copy_filters(shared.convolutions.filters, weights.conv1, threadIdx.x, THREADS);
    if (threadIdx.x == 0) {
        if (blockIdx.x < 8) prefetch_share(&weights, sizeof(Weights), blockIdx.x, 8);
        shared.pipeline.init(THREADS / 32);
    }
    store_group(GROUP * warpgroup);
    ptx::cp_async_wait_group();
    ptx::fence_proxy_async();
    load_group(GROUP * warpgroup + 2 * GROUP);
    __syncthreads();

    for (int first = GROUP * warpgroup; first < count; first += 2 * GROUP) {
        first_convolution(shared.convolutions.filters, workspace, warp, lane);
        SecondConvolution<GROUP, WEIGHTS_AHEAD> second(weights);
        ptx::bar_sync(OWN_BARRIER + warpgroup, WARPGROUP);
        store_group(first + 2 * GROUP);

        // Without turns the warpgroups can fall into step, and then both leave the tensor cores idle at once.
        if (TAKE_TURNS && first > 0) ptx::bar_sync(TURN_BARRIER + warpgroup, THREADS);
        second.multiply(workspace, [&] {
            if (TAKE_TURNS && first + GROUP < count) ptx::bar_arrive(TURN_BARRIER + 1 - warpgroup, THREADS);
        });
        load_group(first + 4 * GROUP);  // The barrier below keeps the compiler from moving it down to its use.
#pragma unroll
        for (int image = 0; image < GROUP; image++) {
            uint4 own[PARTS];
            second.pool(image, own);
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                if (first + image < count)
                    features[((thread / 8 * PARTS + part) * count + first + image) * 8 +
                             ((thread ^ (first + image)) & 7)] = own[part];
        }
        ptx::bar_sync(OWN_BARRIER + warpgroup, WARPGROUP);
    }
    asm volatile("fence.proxy.async;" ::: "memory");  // Bulk copies fetch the features.
}

// (128 units × 1024) by (1024 × IMAGES). Each weight is used once, so it goes straight to a register.
template <int IMAGES>
__device__ void hidden_layer(Shared& shared, const Weights& weights, const uint4* features, int count) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Fragment fragments[2][K_TILE_DEPTHS][PARTS];
    const auto load_weights = [&](int k_tile, Fragment(&target)[K_TILE_DEPTHS][PARTS]) {
#pragma unroll
        for (int i = 0; i < K_TILE_DEPTHS * PARTS; i++)
            target[i / PARTS][i % PARTS].load(weights.fc1[k_tile * K_TILE_DEPTHS + i / PARTS][i % PARTS][threadIdx.x]);
    };
    Producer producer(shared.pipeline);
    Consumer consumer(shared.pipeline);
    const auto copy_features = [&](int k_tile) {
        const auto [stage, full] = producer.acquire(K_TILE_PANELS * count * 128);
        for (int i = 0; i < K_TILE_PANELS; i++)
            ptx::cp_async_bulk(shared.features[stage][i], features + (k_tile * K_TILE_PANELS + i) * count * 8,
                               count * 128, full);
    };
    load_weights(0, fragments[0]);
    load_weights(1, fragments[1]);
    __syncthreads();  // The features are all written, and shared memory is free.
    for (int k_tile = 0; threadIdx.x == 0 && k_tile < FEATURE_STAGES; k_tile++) copy_features(k_tile);
    __syncwarp();

    // Columns past the last image hold whatever was there, and nothing reads their accumulators.
    float totals[IMAGES / 2] = {};
#pragma unroll 2
    for (int k_tile = 0; k_tile < K_TILES; k_tile++) {
        const uint64_t inputs = ptx::k_major_descriptor(shared.features[consumer.wait()]);
        float acc[IMAGES / 2];
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < MMAS * K_TILE_DEPTHS; i++) {
            const int mma = i / K_TILE_DEPTHS, depth = i % K_TILE_DEPTHS, panel = depth / 4 * PARTS + value_part(mma);
            ptx::wgmma_mma_async(acc, fragments[k_tile % 2][depth][weight_part(mma)].words,
                                 inputs + panel * sizeof(shared.features[0][0]) / 16 + depth % 4 * 2, i > 0);
        }
        ptx::wgmma_commit_group();
        ptx::wgmma_wait_group();
        ptx::pin_registers(acc);
        if (k_tile + 2 < K_TILES) load_weights(k_tile + 2, fragments[k_tile % 2]);
        if (k_tile + FEATURE_STAGES < K_TILES) {
            consumer.release(lane == 0);
            if (threadIdx.x == 0) copy_features(k_tile + FEATURE_STAGES);
            __syncwarp();
        }
#pragma unroll
        for (int i = 0; i < IMAGES / 2; i++) totals[i] += acc[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < IMAGES / 2; i++)
        shared.last.hidden[i / 4 * 8 + lane % 4 * 2 + i % 2][16 * warp + lane / 4 + i / 2 % 2 * 8] =
            fmaxf(totals[i], 0);
}

// In plain fp32. A thread takes OWN classes of one image.
template <int OWN>
__device__ void output_layer(Shared& shared, const Weights& weights, float* logits, int count) {
    constexpr int IMAGE_THREADS = CLASSES / OWN;
    const int image = threadIdx.x / IMAGE_THREADS, first = threadIdx.x % IMAGE_THREADS * OWN;
    if (image >= count) return;
    float acc[OWN] = {};
#if PARTS == 2
    float least_trusted[OWN];
#pragma unroll
    for (int i = 0; i < OWN; i++) least_trusted[i] = weights.least_trusted[first + i];
#endif
#pragma unroll 8
    for (int k = 0; k < HIDDEN; k += 4) {
        const float4 hidden = reinterpret_cast<const float4&>(shared.last.hidden[image][k]);
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const float4 weight = reinterpret_cast<const float4&>(shared.last.fc2[first + i][k]);
            acc[i] += hidden.x * weight.x + hidden.y * weight.y + hidden.z * weight.z + hidden.w * weight.w;
        }
    }
#pragma unroll
    for (int i = 0; i < OWN; i++)
        logits[image * CLASSES + first + i] = logit(acc[i], weights.exponents[first + i], shared.exponents[image]);
#if PARTS == 2
    int trusted = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) trusted += fabsf(acc[i]) >= least_trusted[i];
    atomicAdd(&shared.trusted[image], trusted);
#endif
}

template <int IMAGES>
__device__ void dense_layers(Shared& shared, const Weights& weights, const uint4* features, float* logits, int count) {
    float fc2[CLASSES / 2];
#pragma unroll
    for (int i = 0; i < CLASSES / 2; i++) fc2[i] = weights.fc2[2 * i + threadIdx.x / HIDDEN][threadIdx.x % HIDDEN];
    hidden_layer<IMAGES>(shared, weights, features, count);
#pragma unroll
    for (int i = 0; i < CLASSES / 2; i++) shared.last.fc2[2 * i + threadIdx.x / HIDDEN][threadIdx.x % HIDDEN] = fc2[i];
    __syncthreads();
    output_layer<IMAGES * CLASSES <= THREADS ? 1 : CLASSES / 2>(shared, weights, logits, count);
}

}  // namespace many
