// c (m × n) = a (m × k) · b (n × k)ᵀ in fp16 with fp32 sums, built so that Hopper's tensor cores never wait.
//
// - Specialised warps. One thread copies slices of a and b into a ring of STAGES buffers by TMA. Two warpgroups
//   multiply them straight from shared memory by wgmma, 64 rows each. Two barriers a stage, `full` and `empty`, are
//   all the synchronisation that there is.
// - Clusters. CLUSTER blocks take a stack of tiles, one above the other, so they need the same slices of b. Each
//   loads a share and multicasts it, which spares a third of the reads from L2.
// - A persistent grid. A block takes tile after tile, and the ring runs on from one into the next.
// - Hidden stores. A finished tile waits in registers as fp16, and leaves by TMA during the next one's first slices,
//   through patches of shared memory that each warp has to itself. The feeding warpgroup gives up those registers.
#include "gemm/repack.cuh"
#include "hopper.cuh"

constexpr int TILE_M = 128;
static_assert(TILE_K == 64);
constexpr int MULTIPLYING_WARPS = 8, THREADS = 32 * (MULTIPLYING_WARPS + 4);
constexpr int PATCH_M = 16, PATCH_N = 64;
using Patch = half[PATCH_M][PATCH_N];

// Every row is 128 bytes, swizzled: its 16-byte piece i lies at i ^ (row % 8), so a column spans all banks.
template <int TILE_N>
struct Shared {
    static constexpr int SLOTS = STAGES * (TILE_M + 256) / (TILE_M + TILE_N);  // Narrower stages, so more of them.
    half a[SLOTS][TILE_M][TILE_K];
    half b[SLOTS][TILE_N][TILE_K];
    Patch patches[MULTIPLYING_WARPS][2];
    Mbarrier full[SLOTS], empty[SLOTS];
};

// This block's tiles. Stacks are numbered down the columns of a band that is BAND stacks high, so that those in
// progress cover a near square of c and share their operands in L2.
template <int TILE_N>
struct Tiles {
    int down, across, stack = blockIdx.x / CLUSTER;
    int row, column;

    __device__ Tiles(int m, int n) : down((m - 1) / (TILE_M * CLUSTER) + 1), across((n - 1) / TILE_N + 1) {}

    __device__ bool next() {
        if (stack >= down * across) return false;
        const int band = stack / (BAND * across), within = stack % (BAND * across);
        const int height = min(BAND, down - band * BAND);
        row = ((band * BAND + within % height) * CLUSTER + cluster_rank()) * TILE_M;
        column = within / height * TILE_N;
        stack += gridDim.x / CLUSTER;
        return true;
    }
};

template <int TILE_N>
__device__ void feed(Shared<TILE_N>& shared, const TensorMap& a, const TensorMap& b, int m, int n, int k) {
    const int share = cluster_rank() * (TILE_N / CLUSTER);
    RingCursor<Shared<TILE_N>::SLOTS> at;
    for (Tiles<TILE_N> tile(m, n); tile.next();) {
        for (int depth = 0; depth < k; depth += TILE_K, at.advance()) {
            Mbarrier& full = shared.full[at.slot];
            shared.empty[at.slot].wait(at.lap ^ 1);
            full.arrive_expecting(sizeof(shared.a[0]) + sizeof(shared.b[0]));
            load_tile(shared.a[at.slot], a, tile.row, depth, full);
            if constexpr (CLUSTER == 1)
                load_tile(shared.b[at.slot], b, tile.column, depth, full);
            else
                multicast_tile(shared.b[at.slot][share], b, tile.column + share, depth, full, (1 << CLUSTER) - 1);
        }
    }
    // This block must outlive its neighbours' last arrivals at its barriers.
    for (int slot = 0; slot < shared.SLOTS; ++slot, at.advance()) shared.empty[at.slot].wait(at.lap ^ 1);
}

struct Output {
    const TensorMap& map;
    half* values;
    int m, n;
};

// For a matrix whose width TMA cannot take.
__device__ void store_by_lanes(const Patch& patch, const Output& c, int row, int column) {
    for (int y = 0; y < min(PATCH_M, c.m - row); ++y)
        for (int x = threadIdx.x % 32; x < min(PATCH_N, c.n - column); x += 32)
            c.values[size_t(row + y) * c.n + column + x] = patch[y][x ^ (y % 8 * 8)];
}

// Sends 16 × 64 outputs from a warp's registers to c. A warp has two patches: it fills one while TMA drains the other.
__device__ void store(const uint32_t (&squares)[PATCH_N / 16][4], Patch& patch, const Output& c, int row, int column) {
    const int lane = threadIdx.x % 32;
    if (lane == 0) wait_for_stores<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < PATCH_N / 16; ++i)
        store_matrices(&patch[lane % 16][8 * ((2 * i + lane / 16) ^ lane % 8)], squares[i]);
    publish_shared();
    __syncwarp();
    if (c.n % 8)
        store_by_lanes(patch, c, row, column);
    else if (lane == 0)
        store_tile(c.map, row, column, patch);
    __syncwarp();
}

template <int TILE_N>
__device__ void multiply(Shared<TILE_N>& shared, const Output& c, int k) {
    constexpr int PATCHES = TILE_N / PATCH_N;
    // The shuffle tells the compiler that a warp's lanes agree, so it keeps operands in uniform registers.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    float sums[TILE_N / 2];
    RingCursor<Shared<TILE_N>::SLOTS> at;
    uint32_t previous = 0;
    const auto release_previous = [&] {
        if (lane < CLUSTER) shared.empty[previous].arrive_in_block(lane);
    };
    const auto add_slice = [&](int depth) {
        const uint64_t a = swizzled_operand(shared.a[at.slot][warp / 4 * 64]), b = swizzled_operand(shared.b[at.slot]);
        shared.full[at.slot].wait(at.lap);
        begin_products();
        // An operand's address counts in 16 bytes, so 2 more is the next 16 values of k.
#pragma unroll
        for (int step = 0; step < TILE_K / 16; ++step) wgmma(sums, a + 2 * step, b + 2 * step, depth + step > 0);
        commit_products();
        // This slice stays in flight, so the tensor cores have work while the one before is handed back.
        wait_for_products<1>();
        if (depth > 0) release_previous();
        previous = at.slot;
        at.advance();
    };

    // The warp's 16 rows of the last tile, as pairs of fp16, and their place in c.
    uint32_t finished[PATCHES][PATCH_N / 16][4];
    int row = -1, column = 0;
    const auto store_finished = [&](int patch) {
        if (row >= 0) store(finished[patch], shared.patches[warp][patch % 2], c, row, column + patch * PATCH_N);
    };

    for (Tiles<TILE_N> tile(c.m, c.n); tile.next();) {
#pragma unroll
        for (int patch = 0; patch < PATCHES; ++patch) {
            add_slice(patch * TILE_K);
            store_finished(patch);
        }
        for (int depth = PATCHES * TILE_K; depth < k; depth += TILE_K) add_slice(depth);
        wait_for_products();
        pin_registers(sums);
        release_previous();
#pragma unroll
        for (int i = 0; i < TILE_N / 4; ++i)
            finished[i / 16][i / 4 % 4][i % 4] = pack_halves(sums[2 * i], sums[2 * i + 1]);
        row = tile.row + warp * PATCH_M, column = tile.column;
    }
#pragma unroll
    for (int patch = 0; patch < PATCHES; ++patch) store_finished(patch);
    if (lane == 0) wait_for_stores();
}

template <int TILE_N>
__device__ void gemm(const TensorMap& a, const TensorMap& b, const TensorMap& c_map, half* c, int m, int n, int k) {
    extern __shared__ __align__(1024) uint8_t memory[];
    static_assert(sizeof(Shared<TILE_N>) <= 227 * 1024);
    auto& shared = *reinterpret_cast<Shared<TILE_N>*>(memory);
    k = max(k, TILE_N / PATCH_N * TILE_K);  // A slice for each patch to leave behind; those past the end are zeros.
    const bool feeds = threadIdx.x == 32 * MULTIPLYING_WARPS;
    if (feeds) {
        prefetch_map(a);
        prefetch_map(b);
        for (int slot = 0; slot < shared.SLOTS; ++slot) {
            shared.full[slot].init(1);
            shared.empty[slot].init(MULTIPLYING_WARPS * CLUSTER);
        }
        publish_barriers();
    }
    __syncwarp();
    cluster_meet();

    if (threadIdx.x < 32 * MULTIPLYING_WARPS) {
        claim_registers<232>();
        multiply(shared, {c_map, c, m, n}, k);
    } else {
        keep_only_registers<40>();
        if (feeds) feed(shared, a, b, m, n, k);
    }
    __syncwarp();
    cluster_meet();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
    gemm_256(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap c_map, half* c, int m, int n, int k) {
    gemm<256>(a, b, c_map, c, m, n, k);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
    gemm_128(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap c_map, half* c, int m, int n, int k) {
    gemm<128>(a, b, c_map, c, m, n, k);
}
