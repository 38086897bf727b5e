// Attention with Hopper's own units: TMA brings the tiles, and wgmma multiplies them while the warps do the softmax.
//
// One block stays on each multiprocessor and takes job after job (jobs.cuh). One of its threads starts all the loads,
// as far ahead as shared memory allows, and its other warpgroups compute (warpgroup.cuh). With too few queries to
// fill the GPU, jobs share out the keys instead, and `merge` joins their parts (the idea of Flash-Decoding).
#include "warpgroup.cuh"

// Hands out the jobs after each block's first. Every job takes one ticket, so the last leaves 0 for the next launch.
__device__ unsigned tickets;

__device__ inline void produce(Shared& shared, const Problem& problem, const ptx::TensorMap& q, const ptx::TensorMap& k,
                               const ptx::TensorMap& v) {
    Producer q_ring(shared.q_pipeline);
    Producer k_ring(shared.k_pipeline);
    Producer v_ring(shared.v_pipeline);
    const int jobs = problem.jobs();
    for (int number = blockIdx.x; number < jobs;) {
        const Job job = problem.job(number);
        ptx::Mbarrier& q_full = q_ring.acquire().full;
        shared.job = job;
        shared.q.load(q, job.head, job.first_query, q_full);
        for (int key = job.first_key; key < job.end_key; key += TILE_KEYS) {
            // As late as hides the wait for it, so that the next job goes to the block that is free first.
            if (key + TILE_KEYS == job.end_key) number = gridDim.x + atomicInc(&tickets, jobs - 1);
            const auto [k_stage, k_full] = k_ring.acquire();
            shared.k[k_stage].load(k, job.head, key, k_full);
            const auto [v_stage, v_full] = v_ring.acquire();
            shared.v[v_stage].load(v, job.head, key, v_full);
        }
    }
    ptx::Mbarrier& q_full = q_ring.acquire().full;
    shared.job.head = -1;  // No job is left.
    ptx::mbarrier_arrive(q_full);
}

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
        shared.q_pipeline.init(32 * WARPS), shared.k_pipeline.init(WARPS), shared.v_pipeline.init(WARPS);
    }
    __syncthreads();

    // The loading warpgroup gives most of its registers to the others.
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
    ptx::griddepcontrol_wait();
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
