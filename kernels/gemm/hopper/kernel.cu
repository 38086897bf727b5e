// c (m × n) = a (m × k) · b (k × n) in fp16 or bf16 with fp32 accumulators, built so that Hopper's tensor cores never
// wait.
//
// - Specialised warps. One thread copies k-tiles of a and b into pipeline stages by TMA, and up to three warpgroups
//   multiply them straight from shared memory by wgmma. The pipeline's barriers are all the synchronisation in the
//   main loop.
// - Swapped operands. wgmma's first operand has exactly 64 rows, but its second may have 8 to 256 columns. So the
//   kernel computes cᵀ = bᵀ · aᵀ: a warpgroup takes a panel of 64 columns of b, read as they lie through the
//   transposed layout, and TILE_M is any multiple of 16. A few rows waste nothing, and many can be cut to fill the
//   last wave of blocks.
// - Clusters, for multicast and split-K: see schedule.cuh.
// - A persistent grid. A block takes tile after tile, and the pipeline runs on from one into the next.
// - A hidden epilogue. A finished tile waits in registers as 16-bit values, and leaves by TMA during the next one's
//   first k-tiles, through patches of shared memory. The producer's warpgroup gives up those registers.
#include "pipeline.cuh"

// The host builds this file with the tile that it picks for a shape.
#ifndef TILE_M
#define TILE_M 256
#define TILE_N 128
#define PATCHES 2
#define BF16 0
#endif

using Element = std::conditional_t<BF16, __nv_bfloat16, half>;

#if FEW_ROWS  // Left out of the builds for tiles, which are many.
#include "gemm/few_rows.cuh"
#endif
#include "gemm/pad.cuh"
#include "gemm/schedule.cuh"

using ptx::Major;

constexpr int PANEL = 64, GROUPS = TILE_N / PANEL, CONSUMERS = 128 * GROUPS, ACCUMULATORS = TILE_M / 2;
constexpr bool NEEDS_REGISTERS = GROUPS > 1 && TILE_M > 128;
constexpr int THREADS = CONSUMERS + (NEEDS_REGISTERS ? 128 : 32);
constexpr int PATCH_M = TILE_M < 64 ? TILE_M : 64, TILE_PATCHES = (TILE_M + PATCH_M - 1) / PATCH_M;
static_assert(TILE_M % 16 == 0 && TILE_M <= (GROUPS == 3 ? 160 : 256) && GROUPS <= 3);

// Every row is 128 bytes, swizzled: its 16-byte piece i lies at i ^ (row % 8), so a column spans all banks.
struct Stage {
    Element a[TILE_M][TILE_K];
    Element b[GROUPS][TILE_K][PANEL];
};
using Patch = Element[PATCH_M][PANEL];

constexpr int ROOM = (SHARED_BYTES - 1024 - GROUPS * PATCHES * sizeof(Patch)) / sizeof(Stage);
constexpr int PIPELINE_STAGES = ROOM < STAGES ? ROOM : STAGES;

struct Shared {
    Stage stages[PIPELINE_STAGES];
    Patch patches[GROUPS][PATCHES];
    Pipeline<PIPELINE_STAGES> pipeline;
};

__device__ void produce(Shared& shared, const ptx::TensorMap& a, const ptx::TensorMap& b, const Plan& plan) {
    const Multicast rows = same_rows(plan), columns = same_columns(plan);
    Producer producer(shared.pipeline);
    TileScheduler tile(plan);
    sync_multicast_peers<THREADS>(plan);
    if (threadIdx.x >= CONSUMERS + 32 || !ptx::elect_sync()) return;
    ptx::griddepcontrol_wait();
    do {
        // With a small tile, a k-tile takes about 200 cycles, so every instruction in this loop counts.
        int depth = tile.first_k_tile * TILE_K;
        const int end = depth + tile.k_tiles * TILE_K;
#pragma unroll 1
        do {
            const auto [stage, full] = producer.acquire(sizeof(Stage));
#pragma unroll
            for (int panel = 0; panel < GROUPS; ++panel)
                columns.load(shared.stages[stage].b[panel], b, depth, tile.column + panel * PANEL, full);
            rows.load(shared.stages[stage].a, a, tile.row, depth, full);
        } while ((depth += TILE_K) != end);
    } while (tile.next());
    if (plan.blocks_per_split() > 1) producer.drain();
}

// A consumer thread's main loop. Its acc[4j + 2h + i] is row 8j + 2 (lane % 4) + i of the tile, and
// column 16 warp + 8h + lane / 4 of its warpgroup's panel.
struct Mainloop {
    Shared& shared;
    Consumer<PIPELINE_STAGES> consumer;
    const int group, multicast_peers, rank;
    float acc[ACCUMULATORS];

    // The shuffle tells the compiler that a warp's lanes agree, so it keeps descriptors in uniform registers.
    __device__ Mainloop(Shared& shared, const Plan& plan)
        : shared(shared),
          consumer(shared.pipeline),
          group(__shfl_sync(~0u, threadIdx.x / 128, 0)),
          multicast_peers(plan.multicast_peers()),
          rank(multicast_peer(plan, threadIdx.x % 32)) {}

    __device__ void release() { consumer.release(threadIdx.x % 32 < multicast_peers, rank); }

    __device__ void add_k_tile(bool first) {
        const Stage& stage = shared.stages[consumer.wait()];
        const uint64_t a = ptx::k_major_descriptor(stage.a);
        const uint64_t b = ptx::mn_major_descriptor(stage.b[group], sizeof(stage.b[0]));
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_K / 16; ++i)
            ptx::wgmma_mma_async<Element, Major::MN, Major::K>(acc, b + 128 * i, a + 2 * i, !first || i > 0);
        ptx::wgmma_commit_group();
        // This k-tile stays in flight, so the tensor cores have work while the one before is handed back.
        ptx::wgmma_wait_group<1>();
        if (!first) release();
    }

    __device__ void finish() {
        ptx::wgmma_wait_group();
        ptx::pin_registers(acc);
        release();
    }
};

// A warpgroup's finished part of a tile, on its way to c.
struct Epilogue {
    uint32_t pairs[TILE_M / 16][4];
    int row = -1, column = 0, buffer = 0;

    __device__ void take(const Mainloop& mainloop, const TileScheduler& tile) {
#pragma unroll
        for (int i = 0; i < ACCUMULATORS / 2; ++i)
            pairs[i / 4][i % 4] = ptx::cvt_x2<Element>(mainloop.acc[2 * i], mainloop.acc[2 * i + 1]);
        row = tile.row, column = tile.column + mainloop.group * PANEL;
    }

    // The warps transpose their columns into a patch, and then each sends 16 of its rows.
    // After the last tile, the warpgroup's own panels of the stages serve as further patches.
    __device__ void store(int index, bool last, Shared& shared, int group, const ptx::TensorMap& map, Element* c,
                          const Plan& plan) {
        const int top = index * PATCH_M;
        const int warp = __shfl_sync(~0u, threadIdx.x / 32 % 4, 0), lane = threadIdx.x % 32;
        const bool in_stage = last && index < PIPELINE_STAGES;
        auto* patch = in_stage ? shared.stages[index].b[group] : shared.patches[group][buffer];
        if (!in_stage && ++buffer == PATCHES) buffer = 0;
#pragma unroll
        for (int y = 0; y < PATCH_M && top + y < TILE_M; y += 16)
            ptx::stmatrix_trans(&patch[y + lane / 16 * 8 + lane % 8][8 * ((2 * warp + lane / 8 % 2) ^ lane % 8)],
                                pairs[(top + y) / 16]);
        ptx::fence_proxy_async();
        if (!in_stage) ptx::cp_async_bulk_wait_group_read<PATCHES - 2>();  // The next patch's buffer is then free.
        ptx::bar_sync(2 + group, 128);
        const int y = 16 * warp, first_row = row + top + y;
        if (top + y < TILE_M) {
            if (plan.n % 8)
                store_by_lanes(patch + y, c, first_row, column, plan.m, plan.n);
            else if (ptx::elect_sync())
                ptx::cp_async_bulk_tensor(map, first_row, column, patch[y]);
        }
        ptx::cp_async_bulk_commit_group();
    }

    // For a matrix whose width TMA cannot take.
    static __device__ void store_by_lanes(const Element (*rows)[PANEL], Element* c, int row, int column, int m, int n) {
        const int x = threadIdx.x % 32;
        Element* to = c + size_t(row) * n + column + x;
#pragma unroll 4
        for (int y = 0; y < 16; ++y, to += n) {
            const Element left = rows[y][x ^ y % 8 * 8], right = rows[y][(x + 32) ^ y % 8 * 8];
            if (row + y < m && column + x < n) to[0] = left;
            if (row + y < m && column + x + 32 < n) to[32] = right;
        }
    }
};

__device__ void multiply_whole_tiles(Shared& shared, const ptx::TensorMap& map, Element* c, const Plan& plan) {
    Mainloop mainloop(shared, plan);
    Epilogue epilogue;
    TileScheduler tile(plan);
    do {
        int k_tile = 0;
        if (epilogue.row >= 0) {
#pragma unroll
            for (int patch = 0; patch < TILE_PATCHES; ++patch) {
                if (k_tile < tile.k_tiles) mainloop.add_k_tile(k_tile++ == 0);
                epilogue.store(patch, false, shared, mainloop.group, map, c, plan);
            }
        }
#pragma unroll 1
        for (; k_tile < tile.k_tiles; ++k_tile) mainloop.add_k_tile(k_tile == 0);
        mainloop.finish();
        epilogue.take(mainloop, tile);
    } while (tile.next());
#pragma unroll
    for (int patch = 0; patch < TILE_PATCHES; ++patch)
        epilogue.store(patch, true, shared, mainloop.group, map, c, plan);
    ptx::cp_async_bulk_wait_group_read();
}

// With split-K, a block has one split of one tile.
__device__ void multiply_split(Shared& shared, Element* c, float* partials, const Plan& plan) {
    Mainloop mainloop(shared, plan);
    TileScheduler tile(plan);
#pragma unroll 1
    for (int k_tile = 0; k_tile < tile.k_tiles; ++k_tile) mainloop.add_k_tile(k_tile == 0);
    mainloop.finish();
    auto& partial = reinterpret_cast<PartialTile<TILE_M, TILE_N>&>(shared.stages);
    static_assert(sizeof(partial) <= sizeof(shared.stages));
    const int y = threadIdx.x % 4 * 2;
    const int x = mainloop.group * PANEL + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    ptx::bar_sync(1, CONSUMERS);
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; ++i) partial.sums[y + i / 4 * 8 + i % 2][x + i / 2 % 2 * 8] = mainloop.acc[i];
    float* partial_c = partials + tile.grid_split * partial_pitch(size_t(plan.m) * plan.n);
    if (plan.grid_splits > 1)
        partial.add_splits<CONSUMERS>(plan, partial_c, plan.m, plan.n, tile.row, tile.column, tile.repeated_rows);
    else
        partial.add_splits<CONSUMERS>(plan, c, plan.m, plan.n, tile.row, tile.column, tile.repeated_rows);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ ptx::TensorMap a, const __grid_constant__ ptx::TensorMap b,
         const __grid_constant__ ptx::TensorMap c_map, Element* c, float* partials, const __grid_constant__ Plan plan) {
    extern __shared__ __align__(1024) uint8_t memory[];
    // Without the shuffle, every k-tile would get this address anew from a special register, which is slow to read.
    auto& shared = *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(~0u, ptx::shared_address(memory), 0)));
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= CONSUMERS / 32) {
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_dec<40>();
        produce(shared, a, b, plan);
    } else {
        if (ptx::elect_sync()) {
            if (warp < 3) ptx::prefetch_tensormap(warp == 0 ? b : warp == 1 ? a : c_map);
            shared.pipeline.init(CONSUMERS / 32 * plan.multicast_peers(), 1, warp, CONSUMERS / 32);
        }
        __syncwarp();
        sync_multicast_peers<THREADS>(plan);
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_inc<GROUPS == 3 ? 152 : 232>();
        if (plan.splits_k()) {
            ptx::griddepcontrol_launch_dependents();
            multiply_split(shared, c, partials, plan);
        } else {
            multiply_whole_tiles(shared, c_map, c, plan);
        }
    }
}
