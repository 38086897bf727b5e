// What one computing warpgroup does with its 64 queries. Each product is three in fp16: low · high, high · low and
// high · high, with the small ones first because the tensor cores round their sums toward zero.
//
// For the same reason they add up only one tile at a time. So each tile has a softmax of its own, and then joins the
// earlier ones in fp32. That also lets every tile of k and v, and every row of q, have its own scale.
#pragma once
#include "../loads.cuh"
#include "../results.cuh"
#include "split.cuh"

constexpr int STAGES = 2;
// What the halves lose of a logit is about 2⁻¹⁰ times the scales of q and k. Up to this, that is fp32's own rounding.
constexpr float LARGEST_SCALES = 0x1p-12f;

struct Shared : Loads<half, 2, STAGES, STAGES, MOST_SHARED_BYTES - sizeof(Tile<TILE_QUERIES, half>)> {
    Tile<TILE_QUERIES, half> q_low;  // The registers have room only for the high halves.
};
static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);

// The inputs as they were given, and the scales from `split_tiles`.
struct Floats {
    const float *q, *k, *v;
    const float2* scales;
};

struct Weights {
    uint32_t high[TILE_KEYS / 16][4], low[TILE_KEYS / 16][4];
};

// result = a · b, from the halves of each. Those of `a` are in registers or in shared memory.
template <ptx::Major MAJOR, int STEPS, int COUNT, class High, class Low, class Right>
__device__ inline void start_product(float (&result)[COUNT], const High& a_high, const Low& a_low, Right b_high,
                                     Right b_low) {
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < STEPS; ++i) ptx::wgmma_mma_async<half, MAJOR>(result, a_low[i], b_high[i], i > 0);
#pragma unroll
    for (int i = 0; i < STEPS; ++i) ptx::wgmma_mma_async<half, MAJOR>(result, a_high[i], b_low[i]);
#pragma unroll
    for (int i = 0; i < STEPS; ++i) ptx::wgmma_mma_async<half, MAJOR>(result, a_high[i], b_high[i]);
    ptx::wgmma_commit_group();
}

class Warpgroup {
    Shared& shared;
    const Sizes& sizes;
    const Floats& floats;
    const int warp, lane = threadIdx.x % 32;
    const Turns<WARPGROUPS> turns{warp / 4};
    Consumer<Shared::Q_STAGES> queries{shared.q_pipeline};
    Consumer<STAGES> keys{shared.k_pipeline}, values{shared.v_pipeline};
    Job job;
    int kv_head;
    Mask mask;
    OnlineSoftmax softmax;
    uint32_t q_high[DIMENSION / 16][4];
    float q_scales[2], accumulators[DIMENSION / 2];

    __device__ bool take_job() {
        const int stage = queries.wait();
        job = shared.jobs[stage].in_uniform_registers();
        if (job.head < 0) return false;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            float2 pairs[DIMENSION / 8];
            float largest = 0;
#pragma unroll
            for (int i = 0; i < DIMENSION / 8; ++i) {
                const uint4* chunk = shared.q[stage].at(16 * warp + 8 * row + lane / 4, 2 * i + lane % 4 / 2);
                pairs[i] = reinterpret_cast<const float2*>(chunk)[lane % 2];
                largest = fmaxf(largest, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
            }
            const Range range(quad_maximum(largest));
            q_scales[row] = range.scale;
#pragma unroll
            for (int i = 0; i < DIMENSION / 8; ++i) {
                auto* low = reinterpret_cast<uint32_t*>(shared.q_low.at(16 * warp + 8 * row + lane / 4, i));
                split(pairs[i].x, pairs[i].y, range.factor, q_high[i / 2][i % 2 * 2 + row], low[lane % 4]);
            }
        }
        ptx::fence_proxy_async();  // The barrier that goes with it is the wait for the turn.
        queries.release(true);
        kv_head = job.head / sizes.group;
        mask = Mask(sizes, job.first_row + 16 * warp);
        softmax = {};
#pragma unroll
        for (float& each : accumulators) each = 0;
        return true;
    }

    // The scores in plain fp32, where the halves are too coarse. It is many times slower.
    __device__ void find_scores_slowly(float (&scores)[TILE_KEYS / 2], int first_key) const {
        float found[TILE_KEYS / 2];
#pragma unroll 1
        for (int i = 0; i < TILE_KEYS / 2; ++i) {
            const int row = min(job.first_row + 16 * warp + lane / 4 + i / 2 % 2 * 8, sizes.rows - 1);
            const int key = min(first_key + i / 4 * 8 + lane % 4 * 2 + i % 2, sizes.keys - 1);
            const auto* a =
                reinterpret_cast<const float4*>(floats.q + (size_t(job.head) * sizes.rows + row) * DIMENSION);
            const auto* b =
                reinterpret_cast<const float4*>(floats.k + (size_t(kv_head) * sizes.keys + key) * DIMENSION);
            float sum = 0;
#pragma unroll 2
            for (int j = 0; j < DIMENSION / 4; ++j)
                sum += a[j].x * b[j].x + a[j].y * b[j].y + a[j].z * b[j].z + a[j].w * b[j].w;
            found[i] = sum;
        }
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 2; ++i) scores[i] = found[i];
    }

    // Likewise, accumulators += gain · weights · v.
    __device__ void add_output_slowly(const Weights& weights, const float (&gains)[2], int first_key) {
        const Weights indexed = weights;
        const float* v = floats.v + (size_t(kv_head) * sizes.keys + first_key) * DIMENSION + lane % 4 * 2;
#pragma unroll 1
        for (int key = 0; key < min(TILE_KEYS, sizes.keys - first_key); ++key, v += DIMENSION) {
            float weight[2];
#pragma unroll
            for (int row = 0; row < 2; ++row) {
                const int place = key / 8 % 2 * 2 + row;
                const float2 high = __half22float2(reinterpret_cast<const half2&>(indexed.high[key / 16][place]));
                const float2 low = __half22float2(reinterpret_cast<const half2&>(indexed.low[key / 16][place]));
                const float own = key % 2 ? high.y + low.y : high.x + low.x;
                weight[row] = __shfl_sync(WHOLE_WARP, own, key % 8 / 2, 4) * gains[row];
            }
#pragma unroll
            for (int i = 0; i < DIMENSION / 2; ++i) accumulators[i] += weight[i / 2 % 2] * v[i / 4 * 8 + i % 2];
        }
    }

    __device__ void step(int key) {
        const float2 scales = floats.scales[size_t(kv_head) * ceil_div(sizes.keys, TILE_KEYS) + key / TILE_KEYS];
        float scores[TILE_KEYS / 2];
        const auto& k = shared.k[keys.wait()];
        turns.await();
        start_product<ptx::Major::K, DIMENSION / 16>(scores, q_high, shared.q_low.along_rows(warp / 4 * 64),
                                                     k.along_rows(), k.along_rows(TILE_KEYS));
        turns.pass();
        ptx::wgmma_wait_group();
        ptx::pin_registers(scores);
        keys.release(lane == 0);

        const float both[2] = {q_scales[0] * scales.x, q_scales[1] * scales.x};
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 2; ++i) scores[i] *= both[i / 2 % 2];
        if (__any_sync(WHOLE_WARP, fmaxf(both[0], both[1]) > LARGEST_SCALES)) find_scores_slowly(scores, key);
        mask.apply(scores, key);
        OnlineSoftmax tile;
        tile.raise_maximum(scores);
        tile.weigh(scores);
        Weights weights;
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; ++i)
            split(scores[2 * i], scores[2 * i + 1], TOP, weights.high[i / 4][i % 4], weights.low[i / 4][i % 4]);

        float gains[2];  // of the split weights
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const float highest = fmaxf(softmax.maximum[row], tile.maximum[row]);
            const float gain = weight_of(tile.maximum[row], highest);
            softmax.shrink[row] = weight_of(softmax.maximum[row], highest);
            softmax.maximum[row] = highest;
            softmax.total[row] = softmax.total[row] * softmax.shrink[row] + tile.total[row] * gain;
            gains[row] = gain / TOP;
        }
        softmax.rescale(accumulators);
        float v_scale = scales.y;
        if (__any_sync(WHOLE_WARP, v_scale < 0)) add_output_slowly(weights, gains, key), v_scale = 0;
        gains[0] *= v_scale, gains[1] *= v_scale;

        const auto& v = shared.v[values.wait()];
        float output[DIMENSION / 2];
        turns.await();
        start_product<ptx::Major::MN, TILE_KEYS / 16>(output, weights.high, weights.low, v.down_columns(),
                                                      v.down_columns(0, TILE_KEYS));
        turns.pass();
        ptx::wgmma_wait_group();
        ptx::pin_registers(output);
        values.release(lane == 0);
#pragma unroll
        for (int i = 0; i < DIMENSION / 2; ++i) accumulators[i] += output[i] * gains[i / 2 % 2];
    }

   public:
    __device__ Warpgroup(Shared& shared, const Sizes& sizes, const Floats& floats, int warp)
        : shared(shared), sizes(sizes), floats(floats), warp(warp) {}

    __device__ void consume(const Results& results) {
        take_job();  // Every block has a first job.
        ptx::griddepcontrol_wait();
        do {
            for (int key = job.first_key; key < job.end_key; key += TILE_KEYS) step(key);
            const int top = job.first_row + 16 * warp;
            results.finish(sizes, job.head, top, job.split, softmax, accumulators, [&](float2 factors) {
                float* rows = results.output + (size_t(job.head) * sizes.rows + top) * DIMENSION;
                store_floats(rows, sizes.rows - top, accumulators, factors);
            });
        } while (take_job());
        turns.end();
    }
};
