// y = x · wᵀ with Hopper's TMA and wgmma. Up to 8 rows go to the kernel of `tensor_core`, which starts sooner.
//
// - A block has TILE_M rows and PANELS panels of 64 columns. A consumer warpgroup takes one panel: its warps unpack a
//   strip each into wgmma's registers, and x is the operand in shared memory.
// - Split-K fills the SMs. The groups of k are dealt in turn to the blocks of a cluster.
// - It takes two warpgroups to keep the tensor cores busy, so a block with one panel splits its groups again, into two
//   slices. Each slice has its own pipeline and its own producer thread.
// - Each strip has an owner among the warps that share it. The others write their accumulators to the owner's shared
//   memory, and it adds them in a fixed order. Nothing is kept in global memory.
#include <algorithm>

#include "linear/tensor_core/kernel.cu"
#include "pipeline.cuh"

#ifndef TILE_M  // The host chooses these for each shape.
#define TILE_M 64
#define PANELS 2
#endif

constexpr int TILE_STRIPS = 4 * PANELS, ACCUMULATORS = TILE_M / 2, MOST_SPLITS = 8;
constexpr int SLICES = PANELS == 1 ? 2 : 1, CONSUMERS = PANELS * SLICES;
constexpr int THREADS = 128 * (1 + CONSUMERS);  // The first warpgroup has the producers.

// With few rows, a group's product has fewer values to scale than its weights, and there are registers to hold it.
constexpr bool SCALES_PRODUCTS = TILE_M <= 64;
constexpr int LAUNCH_REGISTERS = 512 / (1 + CONSUMERS) / 8 * 8, PRODUCER_REGISTERS = 32;
constexpr int CONSUMER_REGISTERS = (LAUNCH_REGISTERS + (LAUNCH_REGISTERS - PRODUCER_REGISTERS) / CONSUMERS) / 8 * 8;
constexpr bool NEEDS_REGISTERS = (1 + SCALES_PRODUCTS) * ACCUMULATORS + 64 > LAUNCH_REGISTERS;

// One warp's accumulators, on their way to the owner.
using Partial = float4[ACCUMULATORS / 4][32];

// The most that one block receives: for each strip that it owns, one from every other part of k.
constexpr int most_partials() {
    int most = 0;
    for (int splits = 1; splits <= MOST_SPLITS; ++splits)
        most = std::max(most, (TILE_STRIPS + splits - 1) / splits * (splits * SLICES - 1));
    return most;
}

// Large partials take the place of the stages, once the whole cluster is done with those. Small ones need not wait.
constexpr bool REUSES_STAGES = TILE_M > 32;
constexpr int SHARED_BYTES = 227 * 1024;
constexpr int ROOM = SHARED_BYTES - 1024 - (REUSES_STAGES ? 0 : most_partials() * sizeof(Partial));
constexpr int X_BYTES = TILE_M * GROUP * sizeof(bf16), WEIGHT_BYTES = TILE_STRIPS * sizeof(Strip);  // in a stage

// Two stages in use, and six panels on their way. With more, some SMs take more than their share of the memory's
// bandwidth, and the others end late.
constexpr int STAGES = std::min(ROOM / SLICES / (X_BYTES + WEIGHT_BYTES), 2 + (6 + CONSUMERS - 1) / CONSUMERS);

struct Stages {
    bf16 x[SLICES][STAGES][2][TILE_M][GROUP / 2];  // in swizzled rows of 128 bytes
    Strip strips[SLICES][STAGES][TILE_STRIPS];
};

struct Shared {
    Pipeline<STAGES> pipelines[SLICES];
    ptx::Mbarrier landed[TILE_STRIPS];
    union alignas(1024) {
        Stages stages;
        struct {
            uint8_t untouched[REUSES_STAGES ? 16 : sizeof(Stages)];
            Partial partials[most_partials()];
        } inbox;
    };
};
static_assert(STAGES >= 3 && sizeof(Shared) <= SHARED_BYTES);

// The groups that one slice of one block takes: first, first + step, and so on, up to end. There is at least one.
struct Groups {
    int first, step, end;
};

// `from` is the tile's first strip in group 0, and a group has `pitch` strips.
__device__ void produce(Shared& shared, int slice, const ptx::TensorMap& x, const Strip* from, int pitch,
                        Groups groups) {
    Producer producer(shared.pipelines[slice]);
    int group = groups.first;
#pragma unroll 1
    do {
        const auto [stage, full] = producer.acquire(WEIGHT_BYTES + X_BYTES);
        ptx::cp_async_bulk(shared.stages.strips[slice][stage], from + group * pitch, WEIGHT_BYTES, full);
#pragma unroll
        for (int half = 0; half < 2; ++half)
            ptx::cp_async_bulk_tensor(shared.stages.x[slice][stage][half], x, blockIdx.y * TILE_M,
                                      group * GROUP + half * GROUP / 2, full);
    } while ((group += groups.step) < groups.end);
}

// The same pointer, through a shuffle. Otherwise the compiler works it out again wherever it is used.
template <class Type>
__device__ Type* in_register(Type* shared, int lane) {
    return static_cast<Type*>(__cvta_shared_to_generic(__shfl_sync(~0u, ptx::shared_address(shared), lane)));
}

template <class Type>
__device__ const Type& in_stage(const Type* in_first, int stage) {
    return *reinterpret_cast<const Type*>(reinterpret_cast<const Strip*>(in_first) + stage * TILE_STRIPS);
}

// accumulators[4j + 2h + i] is row 8j + 2 (lane % 4) + i of the tile, and column 2 (lane / 4) + h of the strip.
__device__ void consume(Shared& shared, int slice, int strip, Groups groups, float (&accumulators)[ACCUMULATORS]) {
    const int lane = threadIdx.x % 32;
    const Strip& own = shared.stages.strips[slice][0][strip];
    // wgmma takes k in its plain order. ldmatrix gives lane 4g + c word c from each of pair g's four chunks.
    const uint4* chunk = in_register(&own.chunks[0][chunk_index(lane % 8, lane / 8)], lane);
    const bf16x2* scales = in_register(&own.scales[lane / 4], lane);
    const uint16_t* zeros = in_register(&own.zeros[lane / 4], lane);
    const uint64_t x = ptx::k_major_descriptor(shared.stages.x[slice][0]);
    constexpr int HALF = X_BYTES / 2 / 16;  // of a stage, in a descriptor's units

    float products[ACCUMULATORS] = {};
    float2 scale = {};
    const auto add_products = [&] {
        ptx::wgmma_wait_group();
        ptx::pin_registers(products);
#pragma unroll
        for (int i = 0; i < ACCUMULATORS; ++i) accumulators[i] += products[i] * (i % 4 < 2 ? scale.x : scale.y);
        ptx::pin_registers(accumulators);
    };

    Consumer consumer(shared.pipelines[slice]);
    int group = groups.first;
#pragma unroll 1
    do {
        const int stage = consumer.wait();
        uint32_t words[2][4];
        ptx::ldmatrix(words[0], &in_stage(chunk, stage));
        const Unpacker unpacker(in_stage(scales, stage), in_stage(zeros, stage));
        ptx::ldmatrix(words[1], &in_stage(chunk + 32, stage));
        // Each half is unpacked while the one before it is multiplied.
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            uint32_t a[4][4];
#pragma unroll
            for (int j = 0; j < 4; ++j) unpacker.unpack<!SCALES_PRODUCTS>(words[half][j], words[half][j] >> 8, a[j]);
#pragma unroll
            for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(a[i / 4][i % 4])::"memory");  // Not after the fence.
            const bool restarts = SCALES_PRODUCTS && half == 0;
            if (restarts) add_products();  // of the group before
            ptx::wgmma_fence();
#pragma unroll
            for (int j = 0; j < 4; ++j)
                ptx::wgmma_mma_async<bf16>(SCALES_PRODUCTS ? products : accumulators, a[j],
                                           x + uint32_t((2 * stage + half) * HALF) + 2 * j, !restarts || j > 0);
            ptx::wgmma_commit_group();
            if (!restarts) ptx::wgmma_wait_group<1>();
            // The previous stage's MMAs have ended, and so have the loads that fed them, which spares a proxy fence.
            // Every lane arrives, since racecheck does not let one stand for the loads of its warp.
            if (half == 0 && group != groups.first) {
                __syncwarp();
                consumer.release(true);
            }
        }
        scale = unpacker.scale();
    } while ((group += groups.step) < groups.end);
    if constexpr (SCALES_PRODUCTS) add_products();
    ptx::wgmma_wait_group();
    ptx::pin_registers(accumulators);
}

__device__ void send(const float (&accumulators)[ACCUMULATORS], Partial& partial, int owner, ptx::Mbarrier& landed) {
    const auto four = [&](int j) {
        return float4{accumulators[4 * j], accumulators[4 * j + 1], accumulators[4 * j + 2], accumulators[4 * j + 3]};
    };
    if (owner == blockIdx.x) {
#pragma unroll
        for (int j = 0; j < ACCUMULATORS / 4; ++j) partial[j][threadIdx.x % 32] = four(j);
        ptx::mbarrier_arrive(landed);
    } else {
#pragma unroll
        for (int j = 0; j < ACCUMULATORS / 4; ++j) ptx::st_async(&partial[j][threadIdx.x % 32], owner, four(j), landed);
    }
}

__device__ void add(float (&accumulators)[ACCUMULATORS], const Partial& partial) {
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i += 4) {
        const float4 four = partial[i / 4][threadIdx.x % 32];
        accumulators[i] += four.x, accumulators[i + 1] += four.y;
        accumulators[i + 2] += four.z, accumulators[i + 3] += four.w;
    }
}

// A warp writes whole sectors of 32 bytes, so this needs no detour through shared memory.
template <bool ALIGNED>
__device__ void store(const float (&accumulators)[ACCUMULATORS], bf16* y, int m, int n, int left) {
    const int row = blockIdx.y * TILE_M + threadIdx.x % 4 * 2, column = left + threadIdx.x % 32 / 4 * 2;
    if (column >= n) return;
    y += size_t(row) * n + column;
#pragma unroll
    for (int i = 0; i < TILE_M / 4; ++i) {
        const int below = i / 2 * 8 + i % 2, even = i / 2 * 4 + i % 2;
        const bf16x2 pair = __floats2bfloat162_rn(accumulators[even], accumulators[even + 2]);
        bf16* to = y + unsigned(below * n);
        if (below >= m - row) continue;
        if constexpr (ALIGNED) {
            *reinterpret_cast<uint32_t*>(to) = reinterpret_cast<const uint32_t&>(pair);
        } else {
            to[0] = pair.x;
            if (column + 1 < n) to[1] = pair.y;
        }
    }
}

// The grid is (splits, tiles down, tiles across), in clusters of (splits, 1, 1).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    linear_wgmma(const Strip* strips, bf16* y, int m, int n, int k, unsigned splits,
                 const __grid_constant__ ptx::TensorMap x) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *in_register(reinterpret_cast<Shared*>(memory), 0);
    const unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // Now the compiler knows that the lanes agree.
    const int parts = SLICES * splits, first_strip = blockIdx.z * TILE_STRIPS;
    const auto groups_of = [&](int slice) { return Groups{int(slice * splits + blockIdx.x), parts, k / GROUP}; };

    if (warp < 4) {
        const bool produces = ptx::elect_sync() && warp < SLICES;
        const int pitch = unsigned(n + STRIP - 1) / STRIP;
        if (produces) {
            // The first weights need not wait for the barriers.
            ptx::cp_async_bulk_prefetch_l2(strips + first_strip + groups_of(warp).first * pitch, WEIGHT_BYTES);
            shared.pipelines[warp].init(32 * TILE_STRIPS);
        }
        __syncwarp();
        ptx::bar_arrive(0, THREADS);
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
        if (produces) produce(shared, warp, x, strips + first_strip, pitch, groups_of(warp));
        return;
    }

    if (threadIdx.x == 128) ptx::prefetch_tensormap(x);
    const unsigned slice = (warp - 4) / TILE_STRIPS, strip = (warp - 4) % TILE_STRIPS;
    // The parts of k are numbered by their first group. A strip's owner is in slice 0, so its part is its block's rank.
    const int part = groups_of(slice).first, owner = strip % splits;
    ptx::Mbarrier& landed = shared.landed[strip];
    Partial* partials = shared.inbox.partials + strip / splits * (parts - 1);
    // Partials from this block are counted by their lanes, and those from the others by their bytes.
    const bool counts = ptx::elect_sync() && part == owner && parts > 1;
    if (counts) {
        ptx::mbarrier_init(landed, 1 + 32 * (SLICES - 1));
        ptx::fence_mbarrier_init();
    }
    __syncwarp();
    ptx::bar_sync(0, THREADS);
    if (counts) ptx::mbarrier_arrive_expect_tx(landed, (parts - SLICES) * sizeof(Partial));
    __syncwarp();
    if (splits > 1 && !REUSES_STAGES) ptx::barrier_cluster_arrive_relaxed();
    if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();

    float accumulators[ACCUMULATORS] = {};
    consume(shared, slice, strip, groups_of(slice), accumulators);

    if (splits > 1) {
        if (REUSES_STAGES) ptx::barrier_cluster_arrive();
        ptx::barrier_cluster_wait();
    } else if (SLICES > 1 && REUSES_STAGES) {
        ptx::bar_sync(1, 128 * CONSUMERS);
    }
    if (part != owner) return send(accumulators, partials[part - (part > owner)], owner, landed);
    if (parts > 1) ptx::mbarrier_wait(landed, 0);
#pragma unroll 1
    for (int other = 0; other < parts - 1; ++other) add(accumulators, partials[other]);

    const int left = (first_strip + strip) * STRIP;
    n % 2 ? store<false>(accumulators, y, m, n, left) : store<true>(accumulators, y, m, n, left);
}
