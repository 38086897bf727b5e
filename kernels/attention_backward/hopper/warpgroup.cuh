// What one computing warpgroup does with its 64 keys, for each tile of queries. It takes two turns:
//
//     1. scoresᵀ = k · qᵀ, and gradientsᵀ = v · grad_outputᵀ.
//        Between the turns those become weightsᵀ and grad_scoresᵀ, in registers.
//     2. grad_v += weightsᵀ · grad_output, and grad_k += grad_scoresᵀ · q, both from those registers.
//        grad_qᵀ = kᵀ · grad_scoresᵀ sums over both warpgroups' keys, so for it grad_scores visits shared memory.
//
// grad_k and grad_v stay in registers for the whole job. Other jobs have other keys for the same queries, so grad_q is
// added up as floats in global memory (grad_q.cuh).
#pragma once
#include "../mask.cuh"
#include "../parts.cuh"
#include "loads.cuh"

class Warpgroup {
    Shared& shared;
    const Sizes& sizes;
    Fragment* const sums;
    uint4* const grad_q;
    const int warp, warpgroup = warp / 4, lane = threadIdx.x % 32;
    const Turns<2> turns{warpgroup};
    Consumer<KEY_STAGES> keys{shared.key_pipeline};
    Consumer<QUERY_STAGES> queries{shared.query_pipeline};
    PipelineCursor<2> exchange;
    int key_stage;
    Job job;
    TransposedMask mask;
    float grad_k[DIMENSION / 2], grad_v[DIMENSION / 2];

    __device__ bool take_job() {
        key_stage = keys.wait();
        const Job& next = shared.jobs[key_stage];
        job = {uniform(next.kv_head), uniform(next.first_key), uniform(next.steps), uniform(next.split)};
        return job.kv_head >= 0;
    }

    // Gives each column its query's value, which the MMAs then add to. That saves subtracting it afterwards.
    __device__ void start_from(float (&values)[TILE_QUERIES / 2], const float (&by_query)[TILE_QUERIES]) const {
#pragma unroll
        for (int i = 0; i < TILE_QUERIES / 2; i += 4) {
            const float2 pair = reinterpret_cast<const float2&>(by_query[2 * i + lane % 4 * 2]);
            values[i] = values[i + 2] = pair.x;
            values[i + 1] = values[i + 3] = pair.y;
        }
        ptx::pin_registers(values);
    }

    // values += own · streamedᵀ
    __device__ void start_transposed(float (&values)[TILE_QUERIES / 2], const Tile<TILE_KEYS>& own,
                                     const Tile<TILE_QUERIES>& streamed) const {
        const auto a = own.along_rows(64 * warpgroup);
        const auto b = streamed.along_rows();
#pragma unroll
        for (int i = 0; i < DIMENSION / 16; ++i) ptx::wgmma_mma_async<Element>(values, a[i], b[i]);
        ptx::wgmma_commit_group();
    }

    // gradient += left · streamed
    __device__ void start_gradient(float (&gradient)[DIMENSION / 2], const uint32_t (&left)[TILE_QUERIES / 16][4],
                                   const Tile<TILE_QUERIES>& streamed) const {
        const auto b = streamed.down_columns();
#pragma unroll
        for (int i = 0; i < TILE_QUERIES / 16; ++i)
            ptx::wgmma_mma_async<Element, ptx::Major::MN>(gradient, left[i], b[i]);
    }

    // The warpgroups share the tile's grad_q by columns or, where there are only 64, by queries.
    __device__ void start_grad_q(float (&values)[OWN_QUERIES / 2], int buffer) const {
        const auto a = shared.k[key_stage].down_columns(DIMENSION == 128 ? warpgroup : 0);
        const auto b = shared.grad_scores[buffer].along_rows(DIMENSION == 128 ? 0 : OWN_QUERIES * warpgroup);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 16; ++i)
            ptx::wgmma_mma_async<Element, ptx::Major::MN, ptx::Major::K>(values, a[i], b[i], i > 0);
        ptx::wgmma_commit_group();
    }

    __device__ void add_to_grad_q(const float (&values)[OWN_QUERIES / 2], int tile) {
        Fragment& patch = shared.patches[warp].fragment;
        ptx::cp_async_bulk_wait_group_read();
        __syncwarp();
        patch.write(values);
        ptx::fence_proxy_async();
        __syncwarp();
        if (ptx::elect_sync()) {
            ptx::cp_reduce_async_bulk_add(&sums[size_t(tile) * WARPS + warp].values[0][0].x, &patch, sizeof patch);
            ptx::cp_async_bulk_commit_group();
        }
    }

    // The same where the block has all the keys of a head. Each lane then reads back what it wrote itself.
    __device__ void carry_grad_q(float (&values)[OWN_QUERIES / 2], const float (&earlier)[OWN_QUERIES / 2],
                                 const Step& now) {
#pragma unroll
        for (int i = 0; i < OWN_QUERIES / 2; ++i) values[i] += earlier[i];
        if (!now.is_last) {
            sums[size_t(now.tile) * WARPS + warp].write(values);
        } else {
            ptx::cp_async_bulk_wait_group_read();
            store_grad_q(shared.patches[warp].grad_q, grad_q, now.head, now.first_query, sizes.queries, warp, values);
        }
    }

    __device__ void step() {
        const int stage = queries.wait();
        const Step& next = shared.steps[stage];
        const Step now = {uniform(next.tile), uniform(next.head), uniform(next.first_query), uniform(next.is_last)};
        float scores[TILE_QUERIES / 2], gradients[TILE_QUERIES / 2];
        start_from(scores, shared.statistics[stage].score);
        start_from(gradients, shared.statistics[stage].gradient);
        turns.await();
        ptx::wgmma_fence();
        start_transposed(scores, shared.k[key_stage], shared.q[stage]);
        start_transposed(gradients, shared.v[key_stage], shared.grad_output[stage]);
        turns.pass();

        ptx::wgmma_wait_group<1>();
        ptx::pin_registers(scores);
        mask.apply(scores, now.first_query);
#pragma unroll
        for (float& score : scores) score = ptx::ex2(score * EXPONENT_SCALE);
        ptx::wgmma_wait_group<0>();
        ptx::pin_registers(gradients);
#pragma unroll
        for (int i = 0; i < TILE_QUERIES / 2; ++i) gradients[i] *= scores[i];
        uint32_t weights[TILE_QUERIES / 16][4], grad_scores[TILE_QUERIES / 16][4];
        to_operands(grad_scores, gradients);
        to_operands(weights, scores);

        // Two buffers are enough: every warp had finished with this one before it filled its part of the other.
        const uint32_t parity = exchange.parity, buffer = exchange.advance();
        uint4* const first = shared.grad_scores[buffer].at(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
#pragma unroll
        for (int i = 0; i < TILE_QUERIES / 16; ++i) ptx::stmatrix_trans(first + 16 * i * 8, grad_scores[i]);
        ptx::fence_proxy_async();
        __syncwarp();
        if (lane == 0) ptx::mbarrier_arrive(shared.written[buffer]);

        float share[OWN_QUERIES / 2];
        turns.await();
        ptx::wgmma_fence();
        start_gradient(grad_v, weights, shared.grad_output[stage]);
        start_gradient(grad_k, grad_scores, shared.q[stage]);
        ptx::wgmma_commit_group();
        ptx::mbarrier_wait(shared.written[buffer], parity);
        start_grad_q(share, buffer);
        turns.pass();

        ptx::wgmma_wait_group<1>();
        queries.release(true);
        float earlier[OWN_QUERIES / 2] = {};
        if (WHOLE_HEADS && job.first_key > 0) sums[size_t(now.tile) * WARPS + warp].read(earlier);
        ptx::wgmma_wait_group<0>();
        ptx::pin_registers(share), ptx::pin_registers(grad_k), ptx::pin_registers(grad_v);
        if (WHOLE_HEADS)
            carry_grad_q(share, earlier, now);
        else
            add_to_grad_q(share, now.tile);
    }

   public:
    __device__ Warpgroup(Shared& shared, const Sizes& sizes, Fragment* sums, uint4* grad_q, int warp)
        : shared(shared), sizes(sizes), sums(sums), grad_q(grad_q), warp(warp) {}

    __device__ void consume(const Maps& maps, float* parts) {
        take_job();  // Every block has a first job.
        do {
            const int top = job.first_key + 16 * warp;
            mask = TransposedMask(sizes, top);
#pragma unroll
            for (int i = 0; i < DIMENSION / 2; ++i) grad_k[i] = grad_v[i] = 0;
            for (int done = 0; done < job.steps; ++done) step();
            keys.release(true);

            if (sizes.splits == 1) {
                Tile<16>& patch = shared.patches[warp].rows;
                store_through(patch, maps.grad_v, job.kv_head, top, grad_v, {1, 1});
                store_through(patch, maps.grad_k, job.kv_head, top, grad_k, {LOGIT_SCALE, LOGIT_SCALE});
            } else {
                store_parts(parts, sizes, job.split, job.kv_head, top, grad_k, grad_v);
            }
        } while (take_job());
        turns.end();
        ptx::cp_async_bulk_wait_group_read();
    }
};
