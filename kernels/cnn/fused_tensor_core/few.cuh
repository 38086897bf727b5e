// Few images: a block takes one, and the 8 blocks of a cluster share the hidden layer.
//
// Here the time is that of fetching the weights, of which the hidden layer has most. Each block fetches an eighth of
// those, for 128 of the features, and gets these features of all 8 images from the other blocks. It sends each image's
// block its partial sums. One warpgroup runs the first convolution and the hidden layer, and the other the second and
// the output layer, so that each has its next weights on their way while the other works.
#pragma once
#include "convolutions.cuh"

namespace few {

constexpr int CLUSTER = 8, DEPTHS = FEATURES / 16 / CLUSTER;
constexpr int WEIGHTS_AHEAD = PARTS == 1 ? 9 : 6;  // One image has few accumulators, which leaves registers for more.
constexpr int OWN_BARRIER = 1, POOLED_BARRIER = 2;

struct Shared {
    FirstFilters filters;
    Workspace<1> workspace;
    uint4 features[PARTS][2 * DEPTHS][CLUSTER];  // [part][k / 8][image]
    float4 partial_sums[CLUSTER][32];            // [block][i]: units i / 8 · 32 + i % 8, and those 8, 16 and 24 further
    ptx::Mbarrier features_landed, sums_landed;
    int exponent;
};

__device__ void first_and_hidden(Shared& shared, const Weights& weights, const Pixel* image, int rank) {
    const int thread = threadIdx.x % WARPGROUP, warp = thread / 32, lane = thread % 32;
    ImageInFlight flying;
    if (warp == 0) flying.load(image, lane);
    copy_filters(shared.filters, weights.conv1, thread, WARPGROUP);
    if (thread == 32) {
        prefetch_share(weights.conv2, offsetof(Weights, fc1) - offsetof(Weights, conv2), rank, CLUSTER);
        prefetch_share(weights.fc1, sizeof(weights.fc1), rank, CLUSTER);
        ptx::mbarrier_init(shared.features_landed, 1);
        ptx::mbarrier_init(shared.sums_landed, 1);
        ptx::fence_mbarrier_init();
    }
    __syncwarp();
    ptx::barrier_cluster_arrive_relaxed();
    if (warp == 0) {
        const int exponent = flying.store(shared.workspace, 0, lane);
        if (lane == 0) shared.exponent = exponent;
    }
    ptx::cp_async_wait_group();
    ptx::fence_proxy_async();
    ptx::bar_sync(OWN_BARRIER, WARPGROUP);
    first_convolution(shared.filters, shared.workspace, warp, lane);
    ptx::bar_arrive(POOLED_BARRIER, THREADS);
    if (thread == 0) {
        ptx::mbarrier_arrive_expect_tx(shared.features_landed, sizeof(shared.features));
        ptx::mbarrier_arrive_expect_tx(shared.sums_landed, sizeof(shared.partial_sums));
    }
    __syncwarp();

    // A warp has 32 units, as two tiles, and the columns are the images.
    Fragment fragments[DEPTHS][PARTS][2];
#pragma unroll
    for (int i = 0; i < DEPTHS * PARTS * 2; i++)
        fragments[i / 2 / PARTS][i / 2 % PARTS][i % 2].load(
            weights.fc1[rank * DEPTHS + i / 2 / PARTS][i / 2 % PARTS][64 * warp + i % 2 * 32 + lane]);
    ptx::barrier_cluster_wait();
    ptx::mbarrier_wait(shared.features_landed, 0);
    float acc[MMAS][2][4] = {};
#pragma unroll
    for (int depth = 0; depth < DEPTHS; depth++)
#pragma unroll
        for (int i = 0; i < 2 * MMAS; i++) {
            const auto* pairs = reinterpret_cast<const uint32_t*>(shared.features[value_part(i / 2)][2 * depth]);
            ptx::mma_m16n8k16(acc[i / 2][i % 2], fragments[depth][weight_part(i / 2)][i % 2].words, pairs[lane],
                              pairs[32 + lane]);
        }
    const auto total = [&](int tile, int i) {
        float sum = 0;
#pragma unroll
        for (int mma = 0; mma < MMAS; mma++) sum += acc[mma][tile][i];
        return sum;
    };
#pragma unroll
    for (int i = 0; i < 2; i++)
        ptx::st_async(&shared.partial_sums[rank][thread / 4], lane % 4 * 2 + i,
                      {total(0, i), total(0, i + 2), total(1, i), total(1, i + 2)}, shared.sums_landed);
}

// `logits` is null in a spare block. Returns whether this thread has a trusted logit: see repair.cuh.
__device__ bool second_and_output(Shared& shared, const Weights& weights, float* logits, int rank) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    SecondConvolution<1, WEIGHTS_AHEAD> second(weights);
    ptx::barrier_cluster_arrive_relaxed();
    ptx::bar_sync(POOLED_BARRIER, THREADS);
    second.multiply(shared.workspace, [] {});
    uint4 features[PARTS];
    second.pool(0, features);
    ptx::barrier_cluster_wait();  // The other blocks' barriers exist.
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        ptx::st_async(&shared.features[part][threadIdx.x % (2 * DEPTHS)][rank], threadIdx.x / (2 * DEPTHS),
                      reinterpret_cast<const float4&>(features[part]), shared.features_landed);

    // A warp takes every fourth class, and a lane four units.
    constexpr int OWN = (CLASSES + 3) / 4;
    float fc2[OWN][4];
#pragma unroll
    for (int i = 0; i < 4 * OWN; i++)
        fc2[i / 4][i % 4] = weights.fc2[min(warp + i / 4 * 4, CLASSES - 1)][lane / 8 * 32 + lane % 8 + i % 4 * 8];
    const int label = warp + 4 * min(lane, OWN), exponent = weights.exponents[label];
    const float least_trusted = weights.least_trusted[label];
    ptx::mbarrier_wait(shared.sums_landed, 0);
    float hidden[4] = {}, own = 0;
#pragma unroll
    for (int block = 0; block < CLUSTER; block++) {
        const float4 four = shared.partial_sums[block][lane];
        hidden[0] += four.x, hidden[1] += four.y, hidden[2] += four.z, hidden[3] += four.w;
    }
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        float sum = 0;
#pragma unroll
        for (int unit = 0; unit < 4; unit++) sum += fmaxf(hidden[unit], 0) * fc2[i][unit];
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
        if (lane == i) own = sum;
    }
    if (logits && label < CLASSES) logits[label] = logit(own, exponent, shared.exponent);
    return label < CLASSES && fabsf(own) >= least_trusted;
}

}  // namespace few
