// c (m × n) = a (m × k) · b (n × k)ᵀ in fp16 with fp32 sums, built so that Hopper's tensor cores never wait.
//
// - Specialised warps. One thread copies slices of a and b into a ring of STAGES buffers by TMA. Two warpgroups
//   multiply them straight from shared memory by wgmma, 64 rows each. Two barriers a stage, `full` and `empty`, are
//   all the synchronisation that there is.
// - Clusters. CLUSTER blocks take a stack of tiles, one above the other, so they need the same slices of b. Each
//   loads a share and multicasts it, which spares a third of the reads from L2.
// - A persistent grid. A block takes tile after tile, and the ring fills with the next while the last is stored.
// - Stores by TMA, from patches of shared memory that each warp has to itself.
#include "gemm/narrow.cuh"
#include "hopper.cuh"

constexpr int TILE_M = 128, TILE_K = 64;
constexpr int MULTIPLYING_WARPS = 8, THREADS = 32 * (MULTIPLYING_WARPS + 1);
constexpr int PATCH_M = 16, PATCH_N = 64;

// Every row is 128 bytes, swizzled: its 16-byte piece i lies at i ^ (row % 8), so a column spans all banks.
template <int TILE_N>
struct Shared {
    static constexpr int SLOTS = STAGES * (TILE_M + 256) / (TILE_M + TILE_N);  // Narrower stages, so more of them.
    half a[SLOTS][TILE_M][TILE_K];
    half b[SLOTS][TILE_N][TILE_K];
    half patches[MULTIPLYING_WARPS][2][PATCH_M][PATCH_N];
    Mbarrier full[SLOTS], empty[SLOTS];
};

// A place in the ring, and the parity of the lap.
template <int SLOTS>
struct Cursor {
    uint32_t slot = 0, lap = 0;

    __device__ void advance() {
        if (++slot == SLOTS) slot = 0, lap ^= 1;
    }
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
    Cursor<Shared<TILE_N>::SLOTS> at;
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
}

// A warp's 16 rows, one patch at a time. It fills one patch while TMA drains the other.
template <int COUNT>
__device__ void store_by_patches(const float (&sums)[COUNT], half (&patches)[2][PATCH_M][PATCH_N], const TensorMap& c,
                                 int row, int column) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int patch = 0; patch < 2 * COUNT / PATCH_N; ++patch) {
        if (lane == 0) wait_for_stores<1>();
        __syncwarp();
#pragma unroll
        for (int square = 0; square < PATCH_N / 16; ++square) {
            const float* eight = sums + patch * PATCH_N / 2 + square * 8;
            uint32_t pairs[4];
            for (int i = 0; i < 4; ++i) pairs[i] = pack_halves(eight[2 * i], eight[2 * i + 1]);
            const int piece = (2 * square + lane / 16) ^ lane % 8;
            store_matrices(&patches[patch % 2][lane % 16][8 * piece], pairs);
        }
        publish_shared();
        __syncwarp();
        if (lane == 0) store_tile(c, row, column + patch * PATCH_N, patches[patch % 2]);
    }
}

// The same rows, for a matrix whose width TMA cannot take.
template <int COUNT>
__device__ void store_by_elements(const float (&sums)[COUNT], half* c, int row, int column, int m, int n) {
    const int lane = threadIdx.x % 32;
    row += lane / 4, column += lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const int down = i / 2 % 2 * 8, right = i / 4 * 8 + i % 2;
        if (row + down < m && right < n - column) (c + size_t(row + down) * n + column)[right] = __float2half(sums[i]);
    }
}

template <int TILE_N>
__device__ void multiply(Shared<TILE_N>& shared, const TensorMap& c_map, half* c, int m, int n, int k) {
    // The shuffle tells the compiler that a warp's lanes agree, so it keeps operands in uniform registers.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const auto release = [&](uint32_t slot) {
        if (lane < CLUSTER) shared.empty[slot].arrive_in_block(lane);
    };
    float sums[TILE_N / 2];
    Cursor<Shared<TILE_N>::SLOTS> at;
    for (Tiles<TILE_N> tile(m, n); tile.next();) {
        uint32_t previous = 0;
        for (int depth = 0; depth < k; depth += TILE_K, at.advance()) {
            const uint64_t a = swizzled_operand(shared.a[at.slot][warp / 4 * 64]);
            const uint64_t b = swizzled_operand(shared.b[at.slot]);
            shared.full[at.slot].wait(at.lap);
            begin_products();
#pragma unroll
            for (int step = 0; step < TILE_K / 16; ++step) wgmma(sums, a + 2 * step, b + 2 * step, depth + step > 0);
            commit_products();
            // This slice stays in flight, so the tensor cores have work while the one before is handed back.
            wait_for_products<1>();
            if (depth > 0) release(previous);
            previous = at.slot;
        }
        wait_for_products();
        pin_registers(sums);
        release(previous);
        if (n % 8 == 0)
            store_by_patches(sums, shared.patches[warp], c_map, tile.row + warp * PATCH_M, tile.column);
        else
            store_by_elements(sums, c, tile.row + warp * PATCH_M, tile.column, m, n);
    }
    if (lane == 0) wait_for_stores();
}

template <int TILE_N>
__device__ void gemm(const TensorMap& a, const TensorMap& b, const TensorMap& c_map, half* c, int m, int n, int k) {
    extern __shared__ __align__(1024) uint8_t memory[];
    static_assert(sizeof(Shared<TILE_N>) <= 227 * 1024);
    auto& shared = *reinterpret_cast<Shared<TILE_N>*>(memory);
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
    cluster_sync();

    if (threadIdx.x < 32 * MULTIPLYING_WARPS)
        multiply(shared, c_map, c, m, n, k);
    else if (feeds)
        feed(shared, a, b, m, n, k);
    __syncwarp();
    cluster_sync();  // A block's barriers must outlive its neighbours' last arrivals.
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
