#include "../softmax.cuh"
#include "jobs.cuh"

using bfloat16 = __nv_bfloat16;

struct Results {
    const ptx::TensorMap& output;
    float* parts;        // [head][query][split][DIMENSION]: sums that are not yet divided
    float2* statistics;  // [head][query][split]: their maximum and total
};

// Counts the jobs taken. Each job takes one ticket, so the last wraps it to 0 for the next launch.
__device__ unsigned tickets;

__device__ inline void produce(Shared& shared, const Problem& problem, const ptx::TensorMap& q, const ptx::TensorMap& k,
                               const ptx::TensorMap& v) {
    Producer q_ring(shared.q_pipeline);
    Producer k_ring(shared.k_pipeline);
    Producer v_ring(shared.v_pipeline);
    const int jobs = problem.jobs();
    for (int number = blockIdx.x; number < jobs;) {
        const Job job = problem.job(number);
        const auto [stage, full] = q_ring.acquire();
        shared.job[stage] = job;
        shared.q[stage].load(q, job.head, job.first_query, full);
        for (int key = job.first_key; key < job.end_key; key += TILE_KEYS) {
            if (key + TILE_KEYS == job.end_key) number = gridDim.x + atomicInc(&tickets, jobs - 1);
            const auto [k_stage, k_full] = k_ring.acquire();
            shared.k[k_stage].load(k, job.head, key, k_full);
            const auto [v_stage, v_full] = v_ring.acquire();
            shared.v[v_stage].load(v, job.head, key, v_full);
        }
    }
    const auto [stage, full] = q_ring.acquire();
    shared.job[stage].head = -1;
    ptx::mbarrier_arrive(full);
}

// No change to a value that is the same in all lanes, but the compiler now knows that it is.
__device__ inline int uniform(int value) { return __shfl_sync(WHOLE_WARP, value, 0); }

class Warpgroup {
    Shared& shared;
    const Problem& problem;
    const int warp, lane = threadIdx.x % 32;
    Consumer<Q_STAGES> q_ring{shared.q_pipeline};
    Consumer<K_STAGES> k_ring{shared.k_pipeline};
    Consumer<V_STAGES> v_ring{shared.v_pipeline};
    int q_stage, v_stage;
    Job job;
    OnlineSoftmax softmax;
    uint32_t q[DIMENSION / 16][4], weights[TILE_KEYS / 16][4];
    float scores[TILE_KEYS / 2], sums[DIMENSION / 2];

    __device__ void await_turn() {
        if (PINGPONG && WARPGROUPS > 1) ptx::bar_sync(1 + warp / 4, 256);
    }

    __device__ void pass_turn() {
        if (PINGPONG && WARPGROUPS > 1) ptx::bar_arrive(1 + (warp / 4 + 1) % WARPGROUPS, 256);
    }

    __device__ bool take_job() {
        q_stage = q_ring.wait();
        const Job& next = shared.job[q_stage];
        job = {uniform(next.head), uniform(next.first_query), uniform(next.first_key), uniform(next.end_key),
               uniform(next.split)};
        if (job.head < 0) return false;
        softmax = {};
#if Q_REGS
#pragma unroll
        for (int step = 0; step < DIMENSION / 16; ++step)
            ptx::ldmatrix(q[step], shared.q[0].at(16 * warp + lane % 16, 2 * step + lane / 16));
#endif
        return true;
    }

    // scores = q · kᵀ
    __device__ void start_scores(int stage) {
        const uint64_t k = ptx::k_major_descriptor(&shared.k[stage]);
        ptx::wgmma_fence();
#pragma unroll
        for (int step = 0; step < DIMENSION / 16; ++step)
#if Q_REGS
            ptx::wgmma_mma_async<bfloat16>(scores, q[step], k + step / 4 * TILE_KEYS * 8 + step % 4 * 2, step > 0);
#else
            ptx::wgmma_mma_async<bfloat16>(scores, ptx::k_major_descriptor(shared.q[q_stage].panels[0][warp / 4 * 64]) + step / 4 * TILE_QUERIES * 8 + step % 4 * 2, k + step / 4 * TILE_KEYS * 8 + step % 4 * 2, step > 0);
#endif
        ptx::wgmma_commit_group();
    }

    // sums += weights · v
    __device__ void start_sums() {
        const uint64_t v = ptx::mn_major_descriptor(&shared.v[v_stage], TILE_KEYS * 128);
        ptx::wgmma_fence();
#pragma unroll
        for (int step = 0; step < TILE_KEYS / 16; ++step)
            ptx::wgmma_mma_async<bfloat16, ptx::Major::MN>(sums, weights[step], v + step * 128);
        ptx::wgmma_commit_group();
    }

    __device__ void finish_sums() {
        ptx::wgmma_wait_group<0>();
        ptx::pin_registers(sums);
        v_ring.release(lane == 0);
    }

    template <bool NEW_JOB, bool SUMS_DUE = true>
    __device__ void step(int key) {
        const int k_stage = k_ring.wait();
        await_turn();
        start_scores(k_stage);
        if (PINGPONG == 3) pass_turn();
        if (LATE_RESCALE && !NEW_JOB) softmax.rescale(sums);
        if (LATE_RESCALE && NEW_JOB && SUMS_DUE) previous.rescale(sums);
        if (SUMS_DUE) start_sums();
        if (PINGPONG == 1) pass_turn();
        ptx::wgmma_wait_group<SUMS_DUE>();
        ptx::pin_registers(scores);
        if (PINGPONG == 2) pass_turn();
        k_ring.release(lane == 0);
        if (NEW_JOB && Q_REGS) q_ring.release(lane == 0);

        const int reached = job.first_query + 16 * warp + problem.reach, last_key = problem.keys - 1;
        if (key + TILE_KEYS - 1 > min(reached, last_key))
            mask(scores, min(reached + lane / 4, last_key) - key, min(reached + lane / 4 + 8, last_key) - key);
        softmax.weigh(scores);
        ptx::pin_registers(scores);

        // This wait is a loop, which keeps ptxas from moving the next one above the softmax.
        if (OVERLAP) v_stage = v_ring.wait();
        if (SUMS_DUE) finish_sums();
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; ++i)
            weights[i / 4][i % 4] = ptx::cvt_x2<bfloat16>(scores[2 * i], scores[2 * i + 1]);
        if (!LATE_RESCALE && !NEW_JOB) softmax.rescale(sums);
        if (!OVERLAP) v_stage = v_ring.wait();
    }
    OnlineSoftmax previous;

    __device__ void store(const Job& done, const OnlineSoftmax& final, const Results& results) {
        const int top = done.first_query + 16 * warp;
        const float totals[2] = {final.row_total(0), final.row_total(1)};
#if SPLIT
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int query = top + 8 * row + lane / 4;
            const size_t part = (size_t(done.head) * problem.queries + query) * problem.splits + done.split;
            float2* pairs = reinterpret_cast<float2*>(results.parts + part * DIMENSION) + lane % 4;
            if (query < problem.queries) {
                if (lane % 4 == 0) results.statistics[part] = {final.maximum[row], totals[row]};
#pragma unroll
                for (int chunk = 0; chunk < DIMENSION / 8; ++chunk)
                    pairs[4 * chunk] = {sums[4 * chunk + 2 * row], sums[4 * chunk + 2 * row + 1]};
            }
        }
#else
        const float inverse[2] = {__fdividef(1, totals[0]), __fdividef(1, totals[1])};
        Tile<16>& patch = shared.output[warp];
        ptx::cp_async_bulk_wait_group_read();
        __syncwarp();
#pragma unroll
        for (int chunk = 0; chunk < DIMENSION / 8; chunk += 2) {
            uint32_t rounded[4];
#pragma unroll
            for (int i = 0; i < 4; ++i)
                rounded[i] = ptx::cvt_x2<bfloat16>(sums[4 * chunk + 2 * i] * inverse[i % 2],
                                                   sums[4 * chunk + 2 * i + 1] * inverse[i % 2]);
            ptx::stmatrix(patch.at(lane % 16, chunk + lane / 16), rounded);
        }
        ptx::fence_proxy_async();
        __syncwarp();
        if (ptx::elect_sync()) patch.store(results.output, done.head, top);
#endif
    }

   public:
    __device__ Warpgroup(Shared& shared, const Problem& problem, int warp)
        : shared(shared), problem(problem), warp(warp) {}

    __device__ void consume(const Results& results) {
        if (warp / 4 == WARPGROUPS - 1) pass_turn();
        take_job();
        step<true, false>(job.first_key);
        for (bool more = true; more;) {
#pragma unroll
            for (float& sum : sums) sum = 0;
            for (int key = job.first_key + TILE_KEYS; key < job.end_key; key += TILE_KEYS) step<false>(key);
            if (!Q_REGS) q_ring.release(lane == 0);
            const Job done = job;
            previous = softmax;
            more = take_job();
            if (more) {
                step<true>(job.first_key);
            } else {
                if (LATE_RESCALE) previous.rescale(sums);
                start_sums();
                finish_sums();
            }
            store(done, previous, results);
        }
        ptx::cp_async_bulk_wait_group_read();
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS + 128, 1)
    attention(const __grid_constant__ ptx::TensorMap q, const __grid_constant__ ptx::TensorMap k,
              const __grid_constant__ ptx::TensorMap v, const __grid_constant__ ptx::TensorMap output, float* parts,
              float2* statistics, int heads, int queries, int keys, int reach, int splits, int group) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const Problem problem{heads, queries, keys, reach, splits, group};
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        ptx::prefetch_tensormap(q), ptx::prefetch_tensormap(k), ptx::prefetch_tensormap(v);
        shared.q_pipeline.init(WARPS), shared.k_pipeline.init(WARPS), shared.v_pipeline.init(WARPS);
    }
    __syncthreads();

    if (warp < 4) {
        if constexpr (WARPGROUPS > 1) ptx::setmaxnreg_dec<WARPGROUPS == 2 ? 40 : 32>();
        if (warp == 0 && ptx::elect_sync()) produce(shared, problem, q, k, v);
    } else {
        if constexpr (WARPGROUPS > 1) ptx::setmaxnreg_inc<WARPGROUPS == 2 ? 232 : 160>();
        Warpgroup(shared, problem, warp - 4).consume({output, parts, statistics});
    }
}

// Joins the splits of one query, by the same rule as joins tiles. A thread takes one column.
extern "C" __global__ void merge(const float* parts, const float2* statistics, bfloat16* output, int splits) {
    const size_t query = blockIdx.x;
    float maximum = -FLT_MAX, total = 0, sum = 0;
#pragma unroll 4
    for (size_t part = query * splits; part < (query + 1) * splits; ++part) {
        const auto [part_maximum, part_total] = statistics[part];
        const float highest = fmaxf(maximum, part_maximum);
        const float shrink = power_of_two((maximum - highest) * SCALE);
        const float weight = power_of_two((part_maximum - highest) * SCALE);
        total = total * shrink + part_total * weight;
        sum = sum * shrink + parts[part * DIMENSION + threadIdx.x] * weight;
        maximum = highest;
    }
    output[query * DIMENSION + threadIdx.x] = __float2bfloat16(sum / total);
}
