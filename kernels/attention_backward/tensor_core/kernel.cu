// The backward pass on tensor cores. Each tile of weights is made again from q, k and lse, and stays in registers:
//
//     weights     = exp(q · kᵀ / √dimension - lse)
//     grad_scores = weights × (grad_output · vᵀ - delta)
//     grad_q      = grad_scores · k / √dimension
//     grad_k      = grad_scoresᵀ · q / √dimension
//     grad_v      = weightsᵀ · grad_output
//
// grad_q is a sum over keys, and the other two are sums over queries. So one kernel owns queries and walks over the
// keys, and the other does the reverse. That makes seven products out of five, but no block adds to another's rows, and
// the result repeats bit for bit.
#include "../../attention/mma_tiles.cuh"
#include "../delta.cuh"
#include "../mask.cuh"
#include "../parts.cuh"
#include "split_products.cuh"

#ifndef STRIPS
#define STRIPS 1  // of 16 rows, that each warp owns
#endif
#ifndef STEP_ROWS
#define STEP_ROWS 32  // that it walks over in one step
#endif

constexpr int OWN_ROWS = WARPS * STRIPS * 16;

// While one stage is multiplied, the next is on its way.
struct QueryShared {
    Tile<OWN_ROWS> q, grad_output;
    Tile<STEP_ROWS> k[2], v[2];
};

struct KeyShared {
    Tile<OWN_ROWS> k, v;
    Tile<STEP_ROWS> q[2], grad_output[2];
    float lse[2][STEP_ROWS], delta[2][STEP_ROWS];
};

extern __shared__ uint4 memory[];

// Turns a score into its weight, and the weight's gradient into the score's.
__device__ inline void differentiate(float& score, float& gradient, float lse, float delta) {
    score = ptx::ex2(fmaf(score, EXPONENT_SCALE, -lse * LOG2_E));
    gradient = score * (gradient - delta);
}

// It also leaves each row's delta for the second kernel.
extern "C" __global__ void __launch_bounds__(THREADS)
    query_gradients(const Element* q, const Element* k, const Element* v, const Element* output, const float* lse,
                    const Element* grad_output, float* delta, Element* grad_q, Sizes sizes, int band) {
    QueryShared& shared = *reinterpret_cast<QueryShared*>(memory);

    // Under a causal mask the last queries have the most keys, so in each `band` of heads their blocks start first.
    const int tiles = ceil_div(sizes.queries, OWN_ROWS);
    const int head = blockIdx.x / (band * tiles) * band + blockIdx.x % band;
    const int first_query = (tiles - 1 - blockIdx.x / band % tiles) * OWN_ROWS;
    const int end = min(sizes.keys, first_query + OWN_ROWS + sizes.reach);
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * STRIPS * 16;
    const size_t first_row = size_t(head) * sizes.queries;
    k += size_t(head / sizes.group) * sizes.keys * DIMENSION;
    v += size_t(head / sizes.group) * sizes.keys * DIMENSION;

    shared.q.fetch(q + first_row * DIMENSION, first_query, sizes.queries);
    shared.grad_output.fetch(grad_output + first_row * DIMENSION, first_query, sizes.queries);
    shared.k[0].fetch(k, 0, sizes.keys);
    shared.v[0].fetch(v, 0, sizes.keys);

    Mask masks[STRIPS];
    float own_lse[STRIPS][2], own_delta[STRIPS][2];
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        masks[strip] = Mask(sizes, first_query + top + 16 * strip);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int query = first_query + top + 16 * strip + 8 * i + lane / 4;
            const size_t row = first_row + min(query, sizes.queries - 1);
            float share = 0;
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk += 4)
                share += delta_of(reinterpret_cast<const uint4*>(output)[row * CHUNKS + chunk + lane % 4],
                                  reinterpret_cast<const uint4*>(grad_output)[row * CHUNKS + chunk + lane % 4]);
            own_lse[strip][i] = lse[row];
            own_delta[strip][i] = quad_sum(share);
            if (lane % 4 == 0 && query < sizes.queries) delta[row] = own_delta[strip][i];
        }
    }

    float accumulators[STRIPS][DIMENSION / 2] = {};
    for (int first_key = 0, stage = 0; first_key < end; first_key += STEP_ROWS, stage ^= 1) {
        ptx::cp_async_wait_group();
        __syncthreads();
        if (first_key + STEP_ROWS < end) {
            shared.k[stage ^ 1].fetch(k, first_key + STEP_ROWS, sizes.keys);
            shared.v[stage ^ 1].fetch(v, first_key + STEP_ROWS, sizes.keys);
        }
        float scores[STRIPS][STEP_ROWS / 2] = {}, gradients[STRIPS][STEP_ROWS / 2] = {};
        multiply_transposed(scores, shared.q, top, shared.k[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) masks[strip].apply(scores[strip], first_key);
        multiply_transposed(gradients, shared.grad_output, top, shared.v[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
            for (int i = 0; i < STEP_ROWS / 2; ++i)
                differentiate(scores[strip][i], gradients[strip][i], own_lse[strip][i / 2 % 2],
                              own_delta[strip][i / 2 % 2]);
        multiply(accumulators, gradients, shared.k[stage]);
    }

#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const int query = first_query + top + 16 * strip;
        shared.q.store_through(top + 16 * strip, grad_q + (first_row + query) * DIMENSION, sizes.queries - query,
                               accumulators[strip], {LOGIT_SCALE, LOGIT_SCALE});
    }
}

// The scores are made transposed, so that they are the left operands of the sums over queries.
extern "C" __global__ void __launch_bounds__(THREADS)
    key_gradients(const Element* q, const Element* k, const Element* v, const float* lse, const Element* grad_output,
                  const float* delta, Element* grad_k, Element* grad_v, float* parts, Sizes sizes, int band) {
    KeyShared& shared = *reinterpret_cast<KeyShared*>(memory);

    const int tiles = ceil_div(sizes.keys, OWN_ROWS), tile = blockIdx.x / sizes.splits,
              split = blockIdx.x % sizes.splits;
    const int kv_head = tile / (band * tiles) * band + tile % band, first_key = tile / band % tiles * OWN_ROWS;
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * STRIPS * 16;
    const size_t first_row = size_t(kv_head) * sizes.keys;

    // The block walks over the queries that see its keys, in its share of the heads that have those keys.
    const int start = max(0, first_key - sizes.reach), share = sizes.group / sizes.splits;
    const int first_head = kv_head * sizes.group + split * share;
    // Queries beyond the last are all zeros, and add nothing.
    const auto fetch = [&](int stage, int head, int first_query) {
        const size_t row = size_t(head) * sizes.queries;
        if (threadIdx.x < STEP_ROWS) {
            const int query = first_query + threadIdx.x, bytes = query < sizes.queries ? 4 : 0;
            ptx::cp_async<4>(&shared.lse[stage][threadIdx.x], lse + row + query, bytes);
            ptx::cp_async<4>(&shared.delta[stage][threadIdx.x], delta + row + query, bytes);
        }
        shared.q[stage].fetch(q + row * DIMENSION, first_query, sizes.queries);
        shared.grad_output[stage].fetch(grad_output + row * DIMENSION, first_query, sizes.queries);
    };
    shared.k.fetch(k + first_row * DIMENSION, first_key, sizes.keys);
    shared.v.fetch(v + first_row * DIMENSION, first_key, sizes.keys);
    fetch(0, first_head, start);

    TransposedMask masks[STRIPS];
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) masks[strip] = TransposedMask(sizes, first_key + top + 16 * strip);
    float of_k[STRIPS][DIMENSION / 2] = {}, of_v[STRIPS][DIMENSION / 2] = {};
    for (int head = first_head, next = start, stage = 0; head < first_head + share; stage ^= 1) {
        const int first_query = next;
        next += STEP_ROWS;
        if (next >= sizes.queries) next = start, ++head;
        ptx::cp_async_wait_group();
        __syncthreads();
        if (head < first_head + share) fetch(stage ^ 1, head, next);

        float scores[STRIPS][STEP_ROWS / 2] = {}, gradients[STRIPS][STEP_ROWS / 2] = {};
        multiply_transposed(scores, shared.k, top, shared.q[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) masks[strip].apply(scores[strip], first_query);
        multiply_transposed(gradients, shared.v, top, shared.grad_output[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
            for (int i = 0; i < STEP_ROWS / 2; ++i) {
                const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
                differentiate(scores[strip][i], gradients[strip][i], shared.lse[stage][column],
                              shared.delta[stage][column]);
            }
        multiply(of_v, scores, shared.grad_output[stage]);
        multiply(of_k, gradients, shared.q[stage]);
    }

#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const int key = first_key + top + 16 * strip;
        if (sizes.splits > 1) {
            store_parts(parts, sizes, split, kv_head, key, of_k[strip], of_v[strip]);
            continue;
        }
        const size_t place = (first_row + key) * DIMENSION;
        shared.k.store_through(top + 16 * strip, grad_k + place, sizes.keys - key, of_k[strip],
                               {LOGIT_SCALE, LOGIT_SCALE});
        shared.v.store_through(top + 16 * strip, grad_v + place, sizes.keys - key, of_v[strip], {1, 1});
    }
}
