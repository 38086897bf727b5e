// c (m × n) = a (m × k) · b (k × n) in fp16 or bf16 with fp32 sums, built so that Hopper's tensor cores never wait.
//
// - Specialised warps. One thread copies steps of a and b into a ring of buffers by TMA, and up to three warpgroups
//   multiply them straight from shared memory by wgmma. The ring's barriers are all the synchronisation in the loop.
// - Swapped operands. wgmma's first operand has exactly 64 rows, but its second may have 8 to 256 columns. So the
//   kernel computes cᵀ = bᵀ · aᵀ: a warpgroup takes a panel of 64 columns of b, read as they lie through the
//   transposed layout, and TILE_M is any multiple of 16. A few rows waste nothing, and many can be cut to fill the
//   last wave of blocks.
// - Clusters, which multicast their operands and split k: see schedule.cuh.
// - A persistent grid. A block takes tile after tile, and the ring runs on from one into the next.
// - Hidden stores. A finished tile waits in registers as 16-bit values, and leaves by TMA during the next one's first
//   steps, through patches of shared memory. The producer's warpgroup gives up those registers.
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

constexpr int PANEL = 64, GROUPS = TILE_N / PANEL, CONSUMERS = 128 * GROUPS, SUMS = TILE_M / 2;
constexpr bool NEEDS_REGISTERS = GROUPS > 1 && TILE_M > 128;
constexpr int THREADS = CONSUMERS + (NEEDS_REGISTERS ? 128 : 32);
constexpr int PATCH_M = TILE_M < 64 ? TILE_M : 64, LEAVING = (TILE_M + PATCH_M - 1) / PATCH_M;
static_assert(TILE_M % 16 == 0 && TILE_M <= (GROUPS == 3 ? 160 : 256) && GROUPS <= 3);

// Every row is 128 bytes, swizzled: its 16-byte piece i lies at i ^ (row % 8), so a column spans all banks.
struct Stage {
    Element a[TILE_M][TILE_K];
    Element b[GROUPS][TILE_K][PANEL];
};
using Patch = Element[PATCH_M][PANEL];

constexpr int ROOM = (SHARED_BYTES - 1024 - GROUPS * PATCHES * sizeof(Patch)) / sizeof(Stage);
constexpr int RING = ROOM < STAGES ? ROOM : STAGES;

struct Shared {
    Stage stages[RING];
    Patch patches[GROUPS][PATCHES];
    Pipeline<RING> pipeline;
};

__device__ void produce(Shared& shared, const ptx::TensorMap& a, const ptx::TensorMap& b, const Plan& plan) {
    const Sharing rows = same_rows(plan), columns = same_columns(plan);
    Producer producer(shared.pipeline);
    Tiles tile(plan);
    meet_team<THREADS>(plan);
    if (threadIdx.x >= CONSUMERS + 32 || !ptx::elect_sync()) return;
    ptx::griddepcontrol_wait();
    do {
        // A small tile's step takes about 200 cycles, so every instruction in this loop tells.
        int depth = tile.first_step * TILE_K;
        const int end = depth + tile.steps * TILE_K;
#pragma unroll 1
        do {
            const auto [stage, full] = producer.acquire(sizeof(Stage));
#pragma unroll
            for (int panel = 0; panel < GROUPS; ++panel)
                columns.load(shared.stages[stage].b[panel], b, depth, tile.column + panel * PANEL, full);
            rows.load(shared.stages[stage].a, a, tile.row, depth, full);
        } while ((depth += TILE_K) != end);
    } while (tile.next());
    if (plan.team() > 1) producer.drain();
}

// A consumer thread's part of the product. Its sums[4j + 2h + i] is row 8j + 2 (lane % 4) + i of the tile, and
// column 16 warp + 8h + lane / 4 of its warpgroup's panel.
struct Product {
    Shared& shared;
    Consumer<RING> consumer;
    const int group, mates, rank;
    float sums[SUMS];

    // The shuffle tells the compiler that a warp's lanes agree, so it keeps descriptors in uniform registers.
    __device__ Product(Shared& shared, const Plan& plan)
        : shared(shared),
          consumer(shared.pipeline),
          group(__shfl_sync(~0u, threadIdx.x / 128, 0)),
          mates(plan.mates()),
          rank(mate(plan, threadIdx.x % 32)) {}

    __device__ void release() { consumer.release(threadIdx.x % 32 < mates, rank); }

    __device__ void add_step(bool first) {
        const Stage& stage = shared.stages[consumer.wait()];
        const uint64_t a = ptx::k_major_descriptor(stage.a);
        const uint64_t b = ptx::mn_major_descriptor(stage.b[group], sizeof(stage.b[0]));
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_K / 16; ++i)
            ptx::wgmma_mma_async<Element, Major::MN, Major::K>(sums, b + 128 * i, a + 2 * i, !first || i > 0);
        ptx::wgmma_commit_group();
        // This step stays in flight, so the tensor cores have work while the one before is handed back.
        ptx::wgmma_wait_group<1>();
        if (!first) release();
    }

    __device__ void finish() {
        ptx::wgmma_wait_group();
        ptx::pin_registers(sums);
        release();
    }
};

// A warpgroup's finished part of a tile, on its way to c.
struct Leaving {
    uint32_t pairs[TILE_M / 16][4];
    int row = -1, column = 0, buffer = 0;

    __device__ void take(const Product& product, const Tiles& tile) {
#pragma unroll
        for (int i = 0; i < SUMS / 2; ++i)
            pairs[i / 4][i % 4] = ptx::cvt_x2<Element>(product.sums[2 * i], product.sums[2 * i + 1]);
        row = tile.row, column = tile.column + product.group * PANEL;
    }

    // The warps transpose their columns into a patch, and then each sends 16 of its rows.
    // After the last tile, the warpgroup's own panels of the ring serve as further patches.
    __device__ void store(int index, bool last, Shared& shared, int group, const ptx::TensorMap& map, Element* c,
                          const Plan& plan) {
        const int top = index * PATCH_M;
        const int warp = __shfl_sync(~0u, threadIdx.x / 32 % 4, 0), lane = threadIdx.x % 32;
        const bool in_ring = last && index < RING;
        auto* patch = in_ring ? shared.stages[index].b[group] : shared.patches[group][buffer];
        if (!in_ring && ++buffer == PATCHES) buffer = 0;
#pragma unroll
        for (int y = 0; y < PATCH_M && top + y < TILE_M; y += 16)
            ptx::stmatrix_trans(&patch[y + lane / 16 * 8 + lane % 8][8 * ((2 * warp + lane / 8 % 2) ^ lane % 8)],
                                pairs[(top + y) / 16]);
        ptx::fence_proxy_async();
        if (!in_ring) ptx::cp_async_bulk_wait_group_read<PATCHES - 2>();  // The next patch's buffer is then free.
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
    Product product(shared, plan);
    Leaving leaving;
    Tiles tile(plan);
    do {
        int step = 0;
        if (leaving.row >= 0) {
#pragma unroll
            for (int patch = 0; patch < LEAVING; ++patch) {
                if (step < tile.steps) product.add_step(step++ == 0);
                leaving.store(patch, false, shared, product.group, map, c, plan);
            }
        }
#pragma unroll 1
        for (; step < tile.steps; ++step) product.add_step(step == 0);
        product.finish();
        leaving.take(product, tile);
    } while (tile.next());
#pragma unroll
    for (int patch = 0; patch < LEAVING; ++patch) leaving.store(patch, true, shared, product.group, map, c, plan);
    ptx::cp_async_bulk_wait_group_read();
}

// Where k is cut, a block has one part of one tile.
__device__ void multiply_part(Shared& shared, Element* c, float* slices, const Plan& plan) {
    Product product(shared, plan);
    Tiles tile(plan);
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) product.add_step(step == 0);
    product.finish();
    auto& part = reinterpret_cast<Part<TILE_M, TILE_N>&>(shared.stages);
    static_assert(sizeof(part) <= sizeof(shared.stages));
    const int y = threadIdx.x % 4 * 2;
    const int x = product.group * PANEL + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    ptx::bar_sync(1, CONSUMERS);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) part.sums[y + i / 4 * 8 + i % 2][x + i / 2 % 2 * 8] = product.sums[i];
    float* slice = slices + tile.slice * slice_pitch(size_t(plan.m) * plan.n);
    if (plan.slices > 1)
        part.add_splits<CONSUMERS>(plan, slice, plan.m, plan.n, tile.row, tile.column, tile.repeated_rows);
    else
        part.add_splits<CONSUMERS>(plan, c, plan.m, plan.n, tile.row, tile.column, tile.repeated_rows);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ ptx::TensorMap a, const __grid_constant__ ptx::TensorMap b,
         const __grid_constant__ ptx::TensorMap c_map, Element* c, float* slices, const __grid_constant__ Plan plan) {
    extern __shared__ __align__(1024) uint8_t memory[];
    // Without the shuffle, every step would work this address out again from a special register, which is slow to read.
    auto& shared = *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(~0u, ptx::shared_address(memory), 0)));
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= CONSUMERS / 32) {
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_dec<40>();
        produce(shared, a, b, plan);
    } else {
        if (ptx::elect_sync()) {
            if (warp < 3) ptx::prefetch_tensormap(warp == 0 ? b : warp == 1 ? a : c_map);
            shared.pipeline.init(CONSUMERS / 32 * plan.mates(), 1, warp, CONSUMERS / 32);
        }
        __syncwarp();
        meet_team<THREADS>(plan);
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_inc<GROUPS == 3 ? 152 : 232>();
        if (plan.cuts_k()) {
            ptx::griddepcontrol_launch_dependents();
            multiply_part(shared, c, slices, plan);
        } else {
            multiply_whole_tiles(shared, c_map, c, plan);
        }
    }
}
