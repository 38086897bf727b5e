// Many images: a block takes up to BLOCK_IMAGES of them.
//
// Two warpgroups take groups of four images in turn. While one keeps the tensor cores busy with the second
// convolution, the other pools, stores and runs the first. The features wait in L2 until the block has them all, and
// then the dense layers reuse its shared memory.
#pragma once
#include "convolutions.cuh"
#include "pipeline.cuh"

namespace many {

constexpr int GROUP = 4, BLOCK_IMAGES = 80;  // 10,000 images make one wave on 132 multiprocessors
constexpr int WEIGHTS_AHEAD = 3;
constexpr int OWN_BARRIER = 1, TURN_BARRIER = 3;  // plus the warpgroup's number
// The features lie in panels of [image][64 features], with the 128-byte swizzle. A chunk is what one stage holds.
constexpr int PANELS = FEATURES / 64 * PARTS, CHUNK_PANELS = 4, CHUNKS = PANELS / CHUNK_PANELS, FEATURE_STAGES = 4;
constexpr int CHUNK_STEPS = FEATURES / 16 / CHUNKS;

struct Shared {
    union {
        struct {
            FirstFilters filters;
            Workspace<GROUP> workspaces[2];
        } convolutions;
        uint4 features[FEATURE_STAGES][CHUNK_PANELS][BLOCK_IMAGES][8];  // a panel is (64 features, part)
        struct {
            float hidden[BLOCK_IMAGES][HIDDEN + 4];
            float fc2[CLASSES][HIDDEN + 4];
        } last;
    };
    int exponents[BLOCK_IMAGES];
    Pipeline<FEATURE_STAGES> pipeline;
};

__device__ void convolutions(Shared& shared, const Weights& weights, const Pixel* images, uint4* features, int count) {
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0);
    const int thread = threadIdx.x % WARPGROUP, warp = thread / 32, lane = thread % 32;
    Workspace<GROUP>& workspace = shared.convolutions.workspaces[warpgroup];

    ImageInFlight next;  // A spare warp repeats the last image.
    const auto load_group = [&](int first) { next.load(images + min(first + warp, count - 1) * PIXELS, lane); };
    const auto store_group = [&](int first) {
        const int exponent = next.store(workspace, warp, lane);
        if (PARTS == 2 && lane == 0 && first + warp < count) shared.exponents[first + warp] = exponent;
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
    Fragment fragments[2][CHUNK_STEPS][PARTS];
    const auto load_weights = [&](int chunk, Fragment(&target)[CHUNK_STEPS][PARTS]) {
#pragma unroll
        for (int i = 0; i < CHUNK_STEPS * PARTS; i++)
            target[i / PARTS][i % PARTS].load(weights.fc1[chunk * CHUNK_STEPS + i / PARTS][i % PARTS][threadIdx.x]);
    };
    Producer producer(shared.pipeline);
    Consumer consumer(shared.pipeline);
    const auto copy_features = [&](int chunk) {
        const auto [stage, full] = producer.acquire(CHUNK_PANELS * count * 128);
        for (int i = 0; i < CHUNK_PANELS; i++)
            ptx::cp_async_bulk(shared.features[stage][i], features + (chunk * CHUNK_PANELS + i) * count * 8,
                               count * 128, full);
    };
    load_weights(0, fragments[0]);
    load_weights(1, fragments[1]);
    __syncthreads();  // The features are all written, and shared memory is free.
    for (int chunk = 0; threadIdx.x == 0 && chunk < FEATURE_STAGES; chunk++) copy_features(chunk);
    __syncwarp();

    // Columns past the last image hold whatever was there, and nothing reads their sums.
    float totals[IMAGES / 2] = {};
#pragma unroll 2
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const uint64_t inputs = ptx::k_major_descriptor(shared.features[consumer.wait()]);
        float sums[IMAGES / 2];
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < PRODUCTS * CHUNK_STEPS; i++) {
            const int product = i / CHUNK_STEPS, step = i % CHUNK_STEPS, panel = step / 4 * PARTS + value_part(product);
            ptx::wgmma_mma_async(sums, fragments[chunk % 2][step][weight_part(product)].words,
                                 inputs + panel * sizeof(shared.features[0][0]) / 16 + step % 4 * 2, i > 0);
        }
        ptx::wgmma_commit_group();
        ptx::wgmma_wait_group();
        ptx::pin_registers(sums);
        if (chunk + 2 < CHUNKS) load_weights(chunk + 2, fragments[chunk % 2]);
        if (chunk + FEATURE_STAGES < CHUNKS) {
            consumer.release(lane == 0);
            if (threadIdx.x == 0) copy_features(chunk + FEATURE_STAGES);
            __syncwarp();
        }
#pragma unroll
        for (int i = 0; i < IMAGES / 2; i++) totals[i] += sums[i];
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
    constexpr int TEAM = CLASSES / OWN;
    const int image = threadIdx.x / TEAM, first = threadIdx.x % TEAM * OWN;
    if (image >= count) return;
    float sums[OWN] = {};
#pragma unroll 8
    for (int k = 0; k < HIDDEN; k += 4) {
        const float4 hidden = reinterpret_cast<const float4&>(shared.last.hidden[image][k]);
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const float4 weight = reinterpret_cast<const float4&>(shared.last.fc2[first + i][k]);
            sums[i] += hidden.x * weight.x + hidden.y * weight.y + hidden.z * weight.z + hidden.w * weight.w;
        }
    }
#pragma unroll
    for (int i = 0; i < OWN; i++)
        logits[image * CLASSES + first + i] = logit(sums[i], weights.exponents[first + i], shared.exponents[image]);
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
