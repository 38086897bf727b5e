// The whole layer in one launch, as a dense product on the 8-bit tensor cores. It ignores sparsity: four byte products
// for each of nine weights there still beat one multiply-add for one weight in nine, read through shared memory.
//
// Work. A cluster of two blocks computes 64 filters × a tile of 16×8 pixels, and each block takes half of the
// channels. That fills 128 multiprocessors on a 512×32×32 layer, with tiles large enough for the L2 cache to feed.
// Splitting. One warpgroup multiplies the weights' high bytes and the other their low bytes, each by both bytes of
// the pixels, which lie in alternate rows of one 256-column operand. All sums are modulo 2³², and the total fits int32.
// Windows. None is ever copied. A row of the tile is one 8-column group of the operand, so each of the nine taps is
// the same bytes in shared memory, read from another starting address.
// Feeding. One thread of a ninth warp keeps STAGES steps of bulk copies in flight.
// Finish. Warpgroups swap halves of their sums through shared memory, then blocks through distributed shared
// memory. Each thread is left with whole pooling windows.
#include "instructions.cuh"
#include "layout.cuh"

constexpr int WARPGROUP = 128, MULTIPLIERS = 2 * WARPGROUP;

struct Stage {
    FilterStep filters;
    MapStep map;
};

// A uint4 is a thread's part of one row of the tile: two neighbouring pixels for a filter, and for the eighth next.
struct Shared {
    union {
        Stage stages[STAGES];
        uint4 swapped[TILE_ROWS / 2][MULTIPLIERS];
    };
    uint4 inbox[TILE_ROWS / 4][MULTIPLIERS];
};

struct Barriers {
    Mbarrier filled[STAGES], emptied[STAGES], delivered;
};

__device__ inline uint4 operator+(uint4 a, uint4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

__device__ inline void feed(Shared& shared, Barriers& barriers, const MapStep* maps, const FilterStep* filters,
                            int step) {
    Stage& stage = shared.stages[step % STAGES];
    Mbarrier& filled = barriers.filled[step % STAGES];
    filled.arrive_expecting(sizeof(Stage));
    load_bulk(stage.map, maps[step], filled);
    load_bulk(stage.filters, filters[step], filled);
}

// One warpgroup's product with one byte of the weights, as rows of the tile.
template <int BYTE>
__device__ inline void multiply(Shared& shared, Barriers& barriers, int steps, uint4 (&rows)[TILE_ROWS]) {
    uint32_t sums[128];
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        const auto& weights = shared.stages[step % STAGES].filters.bytes;
        const auto& pixels = shared.stages[step % STAGES].map.bytes;
        barriers.filled[step % STAGES].wait(step / STAGES % 2);
        begin_products();
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap)
            multiply_bytes<BYTE == HIGH>(
                sums, describe_tiles(weights[tap][BYTE], sizeof(weights[0][0][0]), 8 * 16),
                describe_tiles(pixels[0][tap / SIZE][0][tap % SIZE], sizeof(pixels[0]), sizeof(pixels[0][0][0])),
                step > 0 || tap > 0);
        commit_products();
        wait_for_products<1>();
        if (step > 0 && threadIdx.x % 32 == 0) barriers.emptied[(step - 1) % STAGES].arrive();
    }
    wait_for_products<0>();
    pin_sums(sums);

    const auto whole = [&](int i) { return (256 * sums[i] + sums[i + 4]) << (BYTE == HIGH ? 8 : 0); };
#pragma unroll
    for (int y = 0; y < TILE_ROWS; ++y) rows[y] = {whole(8 * y), whole(8 * y + 1), whole(8 * y + 2), whole(8 * y + 3)};
}

// The sums of both bytes, for this warpgroup's half of the rows.
template <int BYTE>
__device__ inline void sum_block(Shared& shared, Barriers& barriers, int steps, uint4 (&half)[TILE_ROWS / 2]) {
    constexpr int HALF = TILE_ROWS / 2;
    uint4 rows[TILE_ROWS];
    multiply<BYTE>(shared, barriers, steps, rows);
    named_barrier(1, MULTIPLIERS);  // The stages' memory is free now.
#pragma unroll
    for (int y = 0; y < HALF; ++y) shared.swapped[y][threadIdx.x ^ WARPGROUP] = rows[(1 - BYTE) * HALF + y];
    named_barrier(1, MULTIPLIERS);
#pragma unroll
    for (int y = 0; y < HALF; ++y) half[y] = rows[BYTE * HALF + y] + shared.swapped[y][threadIdx.x];
}

__device__ inline int32_t relu_pool(uint32_t offset, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return max(max(max(int32_t(a + offset), int32_t(b + offset)), max(int32_t(c + offset), int32_t(d + offset))), 0);
}

// maps (tiles, steps); filters (groups, steps); output (filter_count, height / 2, width / 2)
extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(MULTIPLIERS + 32)
    conv(const MapStep* maps, const FilterStep* filters, const uint32_t* offsets, int32_t* output, int steps, int tiles,
         int filter_count, int height, int width) {
    extern __shared__ __align__(128) uint8_t memory[];
    __shared__ Barriers barriers;
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int rank = blockIdx.x % 2, tile = blockIdx.x / 2 % tiles, group = blockIdx.x / 2 / tiles;
    const int own_steps = steps / 2;
    maps += size_t(tile) * steps + rank * own_steps;
    filters += size_t(group) * steps + rank * own_steps;

    const bool is_feeder = threadIdx.x == MULTIPLIERS;
    if (is_feeder) {
        for (int i = 0; i < STAGES; ++i) {
            barriers.filled[i].init(1);
            barriers.emptied[i].init(MULTIPLIERS / 32);
        }
        barriers.delivered.init(1);
        publish_barriers();
        feed(shared, barriers, maps, filters, 0);
        barriers.delivered.arrive_expecting(sizeof(shared.inbox));
    }
    __syncthreads();
    cluster_arrive();

    if (threadIdx.x >= MULTIPLIERS) {
        for (int step = 1; is_feeder && step < own_steps; ++step) {
            if (step >= STAGES) barriers.emptied[step % STAGES].wait((step / STAGES - 1) % 2);
            feed(shared, barriers, maps, filters, step);
        }
        __syncwarp();
        cluster_wait();
        return;
    }

    // The shuffle shows the compiler that whole warps take each branch below.
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0), lane = threadIdx.x % 32;
    const int filter = group * FILTERS + threadIdx.x % WARPGROUP / 32 * 16 + lane / 4;
    const uint32_t offset[2] = {offsets[filter], offsets[filter + 8]};
    uint4 half[TILE_ROWS / 2];
    if (warpgroup == HIGH)
        sum_block<HIGH>(shared, barriers, own_steps, half);
    else
        sum_block<LOW>(shared, barriers, own_steps, half);

    constexpr int QUARTER = TILE_ROWS / 4;
    cluster_wait();  // The other block's barrier exists.
#pragma unroll
    for (int y = 0; y < QUARTER; ++y)
        send(shared.inbox[y][threadIdx.x], rank ? half[y] : half[QUARTER + y], barriers.delivered, 1 - rank);
    barriers.delivered.wait(0);

    const int across = (width + TILE_COLUMNS - 1) / TILE_COLUMNS, rows = height / 2, columns = width / 2;
    const int top = tile / across * TILE_ROWS + (2 * warpgroup + rank) * QUARTER;
    const int column = tile % across * TILE_COLUMNS / 2 + lane % 4;
#pragma unroll
    for (int y = 0; y < QUARTER; y += 2) {
        const uint4 upper = (rank ? half[QUARTER + y] : half[y]) + shared.inbox[y][threadIdx.x];
        const uint4 lower = (rank ? half[QUARTER + y + 1] : half[y + 1]) + shared.inbox[y + 1][threadIdx.x];
        const int32_t pooled[2] = {relu_pool(offset[0], upper.x, upper.y, lower.x, lower.y),
                                   relu_pool(offset[1], upper.z, upper.w, lower.z, lower.w)};
        const int row = (top + y) / 2;
#pragma unroll
        for (int i = 0; i < 2; ++i)
            if (filter + 8 * i < filter_count && row < rows && column < columns)
                output[((filter + 8 * i) * rows + row) * columns + column] = pooled[i];
    }
}
