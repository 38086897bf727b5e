// What one computing warpgroup does with its 64 queries. The arithmetic is that of `tensor_core`, but wgmma runs in the
// background, so one warpgroup's softmax can lie under another's products (the scheme of FlashAttention-3):
//
//     warpgroup A   | scores 2, sums 1 | softmax 2        | scores 3, sums 2 | softmax 3        |
//     warpgroup B   | softmax 1        | scores 2, sums 1 | softmax 2        | scores 3, sums 2 |
//
// A tile's weights meet v one step late, together with the next tile's scores, so a step has one run of products and
// one of softmax. That holds from one job to the next too. The warpgroups take turns to start their products.
#pragma once
#include "attention/softmax.cuh"
#include "jobs.cuh"

using bfloat16 = __nv_bfloat16;

struct Results {
    const ptx::TensorMap& output;
    float* parts;        // [head][query][split][DIMENSION]: sums that are not yet divided
    float2* statistics;  // [head][query][split]: their maximum and total
};

// No change to a value that is the same in all lanes, but the compiler then knows that it is.
__device__ inline int uniform(int value) { return __shfl_sync(WHOLE_WARP, value, 0); }

class Warpgroup {
    Shared& shared;
    const Problem& problem;
    const int warp, lane = threadIdx.x % 32;
    Consumer<1> q_ring{shared.q_pipeline};
    Consumer<K_STAGES> k_ring{shared.k_pipeline};
    Consumer<V_STAGES> v_ring{shared.v_pipeline};
    int v_stage;
    Job job;
    OnlineSoftmax softmax;
    uint32_t q[DIMENSION / 16][4], weights[TILE_KEYS / 16][4];
    float scores[TILE_KEYS / 2], sums[DIMENSION / 2];

    __device__ void await_turn() {
        if (WARPGROUPS > 1) ptx::bar_sync(1 + warp / 4, 256);
    }

    __device__ void pass_turn() {
        if (WARPGROUPS > 1) ptx::bar_arrive(1 + (warp / 4 + 1) % WARPGROUPS, 256);
    }

    __device__ bool take_job() {
        q_ring.wait();
        const Job& next = shared.job;
        job = {uniform(next.head), uniform(next.first_query), uniform(next.first_key), uniform(next.end_key),
               uniform(next.split)};
        if (job.head < 0) return false;
        softmax = {};
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i)
            ptx::ldmatrix(q[i], shared.q.at(16 * warp + lane % 16, 2 * i + lane / 16));
        return true;
    }

    // scores = q · kᵀ. A descriptor counts in chunks of 16 bytes, and four steps along the dimension cross a panel.
    __device__ void start_scores(int stage) {
        const uint64_t k = ptx::k_major_descriptor(&shared.k[stage]);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i)
            ptx::wgmma_mma_async<bfloat16>(scores, q[i], k + i / 4 * TILE_KEYS * 8 + i % 4 * 2, i > 0);
        ptx::wgmma_commit_group();
    }

    // sums += weights · v
    __device__ void start_sums() {
        const uint64_t v = ptx::mn_major_descriptor(&shared.v[v_stage], sizeof shared.v[0].panels[0]);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 16; ++i)
            ptx::wgmma_mma_async<bfloat16, ptx::Major::MN>(sums, weights[i], v + i * 16 * 8);
        ptx::wgmma_commit_group();
    }

    __device__ void finish_sums() {
        ptx::wgmma_wait_group<0>();
        ptx::pin_registers(sums);
        v_ring.release(lane == 0);
    }

    // Makes the weights of the tile at `key`, and meanwhile adds the last tile's to the sums, if there was one.
    template <bool STARTS_JOB, bool HAS_WEIGHTS = true>
    __device__ void step(int key) {
        const int k_stage = k_ring.wait();
        await_turn();
        start_scores(k_stage);
        if (HAS_WEIGHTS) start_sums();
        pass_turn();

        ptx::wgmma_wait_group<HAS_WEIGHTS ? 1 : 0>();
        ptx::pin_registers(scores);
        k_ring.release(lane == 0);
        if (STARTS_JOB) q_ring.release(true);
        mask(scores, job.first_query + 16 * warp + problem.reach - key, problem.keys - 1 - key);
        softmax.raise_maximum(scores);

        // By now the sums are done, and the rounding and rescaling can fill the gaps between the slow exponentials.
        // The first wait is a loop, which keeps ptxas from moving the second above the search for the maximum.
        v_stage = v_ring.wait();
        if (HAS_WEIGHTS) finish_sums();
        softmax.weigh(scores);
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; ++i)
            weights[i / 4][i % 4] = ptx::cvt_x2<bfloat16>(scores[2 * i], scores[2 * i + 1]);
        if (!STARTS_JOB) softmax.rescale(sums);
    }

    // Each warp sends its own 16 rows through shared memory, so it waits for no other.
    __device__ void store_output(const Job& done, const OnlineSoftmax& final, const ptx::TensorMap& output) {
        const float inverse[2] = {__fdividef(1, final.row_total(0)), __fdividef(1, final.row_total(1))};
        Tile<16>& patch = shared.output[warp];
        ptx::cp_async_bulk_wait_group_read();
        __syncwarp();
#pragma unroll
        for (int chunk = 0; chunk < DIMENSION / 8; chunk += 2) {
            uint32_t rounded[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float* pair = &sums[4 * chunk + 2 * i];
                rounded[i] = ptx::cvt_x2<bfloat16>(pair[0] * inverse[i % 2], pair[1] * inverse[i % 2]);
            }
            ptx::stmatrix(patch.at(lane % 16, chunk + lane / 16), rounded);
        }
        ptx::fence_proxy_async();
        __syncwarp();
        if (ptx::elect_sync()) patch.store(output, done.head, done.first_query + 16 * warp);
    }

    __device__ void store_part(const Job& done, const OnlineSoftmax& final, const Results& results) {
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const float total = final.row_total(row);
            const int query = done.first_query + 16 * warp + 8 * row + lane / 4;
            const size_t part = (size_t(done.head) * problem.queries + query) * problem.splits + done.split;
            float2* pairs = reinterpret_cast<float2*>(results.parts + part * DIMENSION) + lane % 4;
            if (query < problem.queries) {
                if (lane % 4 == 0) results.statistics[part] = {final.maximum[row], total};
#pragma unroll
                for (int chunk = 0; chunk < DIMENSION / 8; ++chunk)
                    pairs[4 * chunk] = {sums[4 * chunk + 2 * row], sums[4 * chunk + 2 * row + 1]};
            }
        }
    }

   public:
    __device__ Warpgroup(Shared& shared, const Problem& problem, int warp)
        : shared(shared), problem(problem), warp(warp) {}

    __device__ void consume(const Results& results) {
        if (warp / 4 == WARPGROUPS - 1) pass_turn();
        take_job();  // Every block has a first job.
        step<true, false>(job.first_key);
        for (bool more = true; more;) {
#pragma unroll
            for (float& sum : sums) sum = 0;
            for (int key = job.first_key + TILE_KEYS; key < job.end_key; key += TILE_KEYS) step<false>(key);

            // The job's last weights meet v in the next job's first step.
            const Job done = job;
            const OnlineSoftmax final = softmax;
            more = take_job();
            if (more) {
                step<true>(job.first_key);
            } else {
                start_sums();
                finish_sums();
            }
            if (problem.splits > 1)
                store_part(done, final, results);
            else
                store_output(done, final, results.output);
        }
        if (warp / 4 == 0) await_turn();  // No barrier is left half arrived at.
        ptx::cp_async_bulk_wait_group_read();
    }
};
