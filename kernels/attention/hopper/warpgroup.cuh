// What one computing warpgroup does with its 64 queries. The arithmetic is that of `tensor_core`, but wgmma runs in the
// background, so one warpgroup's softmax can lie under another's MMAs (the scheme of FlashAttention-3):
//
//     warpgroup A   | scores 2, output 1 | softmax 2          | scores 3, output 2 | softmax 3          |
//     warpgroup B   | softmax 1          | scores 2, output 1 | softmax 2          | scores 3, output 2 |
//
// A tile's weights meet v one step late, together with the next tile's scores, so a step has one run of MMAs and one
// of softmax. That holds from one job to the next too.
#pragma once
#include "../loads.cuh"
#include "../results.cuh"

// A tile of v is held for longer than one of k, so it has a stage more.
constexpr int K_STAGES = 256 / DIMENSION, V_STAGES = K_STAGES + 1;

struct Shared : Loads<Element, 1, K_STAGES, V_STAGES, MOST_SHARED_BYTES - WARPS * sizeof(Tile<16>)> {
    Tile<16> patches[WARPS];
};
static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);

class Warpgroup {
    Shared& shared;
    const Sizes& sizes;
    const int warp, lane = threadIdx.x % 32;
    const Turns<WARPGROUPS> turns{warp / 4};
    Consumer<Shared::Q_STAGES> queries{shared.q_pipeline};
    Consumer<K_STAGES> keys{shared.k_pipeline};
    Consumer<V_STAGES> values{shared.v_pipeline};
    int v_stage;
    Job job;
    Mask mask;
    OnlineSoftmax softmax;
    uint32_t q[DIMENSION / 16][4], weights[TILE_KEYS / 16][4];
    float scores[TILE_KEYS / 2], accumulators[DIMENSION / 2];

    __device__ bool take_job() {
        const int stage = queries.wait();
        job = shared.jobs[stage].in_uniform_registers();
        if (job.head < 0) return false;
        softmax = {};
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i)
            ptx::ldmatrix(q[i], shared.q[stage].at(16 * warp + lane % 16, 2 * i + lane / 16));
        return true;
    }

    // scores = q · kᵀ
    __device__ void start_scores(int stage) {
        const auto k = shared.k[stage].along_rows();
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i) ptx::wgmma_mma_async<Element>(scores, q[i], k[i], i > 0);
        ptx::wgmma_commit_group();
    }

    // accumulators += weights · v
    __device__ void start_output() {
        const auto v = shared.v[v_stage].down_columns();
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 16; ++i)
            ptx::wgmma_mma_async<Element, ptx::Major::MN>(accumulators, weights[i], v[i]);
        ptx::wgmma_commit_group();
    }

    __device__ void finish_output() {
        ptx::wgmma_wait_group<0>();
        ptx::pin_registers(accumulators);
        values.release(lane == 0);
    }

    // Makes the weights of the tile at `key`, and meanwhile adds the last tile's to the output, if there was one.
    template <bool STARTS_JOB, bool HAS_WEIGHTS = true>
    __device__ void step(int key) {
        const int k_stage = keys.wait();
        turns.await();
        start_scores(k_stage);
        if (HAS_WEIGHTS) start_output();
        turns.pass();
        if (STARTS_JOB) mask = Mask(sizes, job.first_row + 16 * warp);

        ptx::wgmma_wait_group<HAS_WEIGHTS ? 1 : 0>();
        ptx::pin_registers(scores);
        keys.release(lane == 0);
        if (STARTS_JOB) queries.release(true);
        mask.apply(scores, key);
        softmax.raise_maximum(scores);

        // By now the output is done, and the rounding and rescaling can fill the gaps between the slow exponentials.
        // The first wait is a loop, which keeps ptxas from moving the second above the search for the maximum.
        v_stage = values.wait();
        if (HAS_WEIGHTS) finish_output();
        softmax.weigh(scores);
        to_operands(weights, scores);
        if (!STARTS_JOB) softmax.rescale(accumulators);
    }

   public:
    __device__ Warpgroup(Shared& shared, const Sizes& sizes, int warp) : shared(shared), sizes(sizes), warp(warp) {}

    __device__ void consume(const Results& results, const ptx::TensorMap& output) {
        take_job();  // Every block has a first job.
        step<true, false>(job.first_key);
        for (bool more = true; more;) {
#pragma unroll
            for (float& each : accumulators) each = 0;
            for (int key = job.first_key + TILE_KEYS; key < job.end_key; key += TILE_KEYS) step<false>(key);

            // The job's last weights meet v in the next job's first step.
            const Job done = job;
            const OnlineSoftmax final = softmax;
            more = take_job();
            if (more) {
                step<true>(job.first_key);
            } else {
                start_output();
                finish_output();
            }
            const int top = done.first_row + 16 * warp;
            results.finish(sizes, done.head, top, done.split, final, accumulators, [&](float2 factors) {
                store_through(shared.patches[warp], output, done.head, top, accumulators, factors);
            });
        }
        turns.end();
        ptx::cp_async_bulk_wait_group_read();
    }
};
