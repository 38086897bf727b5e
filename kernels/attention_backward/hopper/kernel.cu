// The backward pass with TMA and wgmma, in five products where `tensor_core` has seven.
//
// `gradients` does all five. One block stays on each SM and takes job after job, each a tile of keys. One of its
// threads starts the loads (loads.cuh), and two warpgroups compute (warpgroup.cuh). The short kernels before and after
// it each read their arrays once; grad_q.cuh says when they are spared.
#include "../delta.cuh"
#include "warpgroup.cuh"

constexpr int THREADS = 32 * WARPS, CHUNKS = DIMENSION / 8;
static_assert(TILE_QUERIES % 16 == 0);

// A block finds the statistics of one tile of queries, and zeroes its floats of grad_q if they are added to.
extern "C" __global__ void __launch_bounds__(128)
    start_tiles(const uint4* output, const float* lse, const uint4* grad_output, float* all_statistics, float4* sums,
                int queries) {
    constexpr int STEP = 128 / CHUNKS, PASSES = TILE_QUERIES / STEP;
    ptx::griddepcontrol_launch_dependents();
    const int tiles = ceil_div(queries, TILE_QUERIES), first_query = blockIdx.x % tiles * TILE_QUERIES;
    const size_t first_row = size_t(blockIdx.x / tiles) * queries + first_query;
    const int height = queries - first_query;
    Statistics& statistics = reinterpret_cast<Statistics*>(all_statistics)[blockIdx.x];

    float shares[PASSES];
#pragma unroll
    for (int i = 0; i < PASSES; ++i) {
        const size_t chunk =
            (first_row + min(int(threadIdx.x) / CHUNKS + i * STEP, height - 1)) * CHUNKS + threadIdx.x % CHUNKS;
        shares[i] = delta_of(__ldg(output + chunk), __ldg(grad_output + chunk));
    }
    if (threadIdx.x < TILE_QUERIES)
        statistics.score[threadIdx.x] = threadIdx.x < height ? -lse[first_row + threadIdx.x] / LOGIT_SCALE : -INFINITY;
#pragma unroll
    for (int i = 0; i < 2 * PASSES && !WHOLE_HEADS; ++i)
        sums[(size_t(blockIdx.x) * 2 * PASSES + i) * 128 + threadIdx.x] = {};
#pragma unroll
    for (int i = 0; i < PASSES; ++i) {
#pragma unroll
        for (int apart = 1; apart < CHUNKS; apart *= 2) shares[i] += __shfl_xor_sync(WHOLE_WARP, shares[i], apart);
        if (threadIdx.x % CHUNKS == 0) statistics.gradient[threadIdx.x / CHUNKS + i * STEP] = -shares[i];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS + 128, 1)
    gradients(const __grid_constant__ ptx::TensorMap q, const __grid_constant__ ptx::TensorMap k,
              const __grid_constant__ ptx::TensorMap v, const __grid_constant__ ptx::TensorMap grad_output,
              const __grid_constant__ ptx::TensorMap grad_k, const __grid_constant__ ptx::TensorMap grad_v,
              const float* statistics, float* sums, uint4* grad_q, float* parts, Sizes sizes, int band,
              unsigned* tickets) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const Maps maps{q, k, v, grad_output, grad_k, grad_v};
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        ptx::prefetch_tensormap(k), ptx::prefetch_tensormap(v);
        ptx::prefetch_tensormap(q), ptx::prefetch_tensormap(grad_output);
        shared.init();
    }
    __syncthreads();

    // The loading warpgroup gives most of its registers to the others.
    if (warp < 4) {
        ptx::setmaxnreg_dec<24>();
        if (warp == 0 && ptx::elect_sync())
            Loader(shared, maps, reinterpret_cast<const Statistics*>(statistics), sizes).produce(band, tickets);
    } else {
        ptx::setmaxnreg_inc<240>();
        Warpgroup(shared, sizes, reinterpret_cast<Fragment*>(sums), grad_q, warp - 4).consume(maps, parts);
    }
}

// A block rounds one tile of grad_q, and puts it in order. The last tiles go first, as they may still be in L2.
extern "C" __global__ void __launch_bounds__(THREADS) finish_tiles(const float4* sums, uint4* grad_q, int queries) {
    __shared__ RoundedFragment patches[WARPS];
    const int tile = gridDim.x - 1 - blockIdx.x, tiles = ceil_div(queries, TILE_QUERIES), warp = threadIdx.x / 32;
    ptx::griddepcontrol_wait();
    float values[OWN_QUERIES / 2];
    reinterpret_cast<const Fragment*>(sums)[size_t(tile) * WARPS + warp].read(values);
    store_grad_q(patches[warp], grad_q, tile / tiles, tile % tiles * TILE_QUERIES, queries, warp, values);
}
