// c = a · b with fp32's range and accuracy, from three MMAs on the fp16 tensor cores.
//
// - Splitting. Each float becomes high + low (split.cuh), and a product is high·low + low·high + high·high.
// - One operand is split in the kernel. wgmma takes its first operand from registers, so b arrives by TMA as plain
//   floats and each warp splits its own 16 columns: the larger matrix is read once and never written. Only a, which
//   wgmma must find in shared memory, is split beforehand. While one warpgroup splits, the other has the tensor cores.
// - Unless both are large. Every tile down a column would split the same b again, so with SPLIT_B it is split
//   beforehand too, and the warps only load its halves.
// - Where a is the larger, the host asks for cᵀ = bᵀ · aᵀ, with TRANSPOSED. The names here are then those of that
//   product, and all three matrices lie column by column.
// - Promotion. Tensor cores round toward zero, so they add up only one k-tile, small products first. Its sum is scaled
//   back and added to a total in fp32 registers. That also lets every run have a scale of its own.
// - Repair. What a lossy run drops is far under fp32's rounding of a sum, unless the sum is tiny beside the two runs'
//   largest values. Such a sum is taken again in plain fp32, as are those with infinities. Ordinary data needs almost
//   none; data that needs many gets the right answer slowly.
//
// Tiles, clusters and split-K are as in hopper: see schedule.cuh. A single row goes to one_row.cuh.
using Element = float;

#include "one_row.cuh"
#if FEW_ROWS  // Left out of the builds for tiles, which are many.
#include "gemm/few_rows.cuh"
#endif
#include "gemm/pad.cuh"
#include "gemm/schedule.cuh"
#include "split.cuh"

constexpr int CONSUMERS = 2 * TILE_N, ACCUMULATORS = TILE_M / 2;
constexpr bool NEEDS_REGISTERS = CONSUMERS == 256 && TILE_M > 64;
constexpr int THREADS = CONSUMERS + (NEEDS_REGISTERS ? 128 : 32);
constexpr int BOX = 32;  // floats in a swizzled row of 128 bytes
constexpr int BOXES = TRANSPOSED ? TILE_K / BOX : TILE_N / BOX, BOX_ROWS = TRANSPOSED ? TILE_N : TILE_K;
// A dropped 2⁻²⁵ times a value under 2¹⁵ is at most 2⁻²⁴ of a sum from here up.
constexpr float LEAST_SAFE_SUM = 1 << 14;
static_assert(TILE_M % 16 == 0 && TILE_M <= 128 && (TILE_N == 64 || TILE_N == 128) && !(SPLIT_B && TRANSPOSED));

struct Stage {
    half high[TILE_M][TILE_K], low[TILE_M][TILE_K];
    union {
        float b[BOXES][BOX_ROWS][BOX];
        half b_halves[2][TILE_N][TILE_K];  // high and low
    };
};
using Scales = float[1 + SPLIT_B][128];  // of a tile's rows, and of its columns

constexpr int ROOM = (SHARED_BYTES - 1024) / (sizeof(Stage) + sizeof(Scales)), PIPELINE_STAGES = ROOM < 8 ? ROOM : 8;

struct Shared {
    Stage stages[PIPELINE_STAGES];
    Scales scales[PIPELINE_STAGES];
    Pipeline<PIPELINE_STAGES> pipeline;
};

__device__ void produce(Shared& shared, const ptx::TensorMap& halves, const ptx::TensorMap& scales, Lines lines,
                        const ptx::TensorMap& b, const Plan& plan) {
    const Multicast rows = same_rows(plan), columns = same_columns(plan);
    Producer producer(shared.pipeline);
    TileScheduler tile(plan);
    const auto load_b = [&](int k_tile) {
        const auto [stage, full] = producer.acquire(sizeof(Stage) + sizeof(Scales));
        ptx::fence_proxy_async();  // A warp's plain reads may still be on their way when it releases a stage.
        if constexpr (SPLIT_B) {
            const int line = lines.of_a + tile.column;
            columns.load(shared.stages[stage].b_halves[0], b, 2 * k_tile * lines.all + line, 0, full);
            columns.load(shared.stages[stage].b_halves[1], b, (2 * k_tile + 1) * lines.all + line, 0, full);
            ptx::cp_async_bulk_tensor(shared.scales[stage][SPLIT_B], scales, k_tile, line, full);
        } else {
#pragma unroll
            for (int box = 0; box < BOXES; ++box) {
                if constexpr (TRANSPOSED)
                    columns.load(shared.stages[stage].b[box], b, tile.column, k_tile * TILE_K + box * BOX, full);
                else
                    columns.load(shared.stages[stage].b[box], b, k_tile * TILE_K, tile.column + box * BOX, full);
            }
        }
        return stage;
    };
    const auto load_a = [&](int k_tile, int stage) {
        ptx::Mbarrier& full = shared.pipeline.full[stage];
        rows.load(shared.stages[stage].high, halves, 2 * k_tile * lines.all + tile.row, 0, full);
        rows.load(shared.stages[stage].low, halves, (2 * k_tile + 1) * lines.all + tile.row, 0, full);
        ptx::cp_async_bulk_tensor(shared.scales[stage][0], scales, k_tile, tile.row, full);
    };
    sync_multicast_peers<THREADS>(plan);
    if (threadIdx.x >= CONSUMERS + 32 || !ptx::elect_sync()) return;
    // The first stages of a plain b are on their way while split_ahead still runs.
    int done = SPLIT_B ? 0 : min(PIPELINE_STAGES, tile.k_tiles);
    for (int i = 0; i < done; ++i) load_b(tile.first_k_tile + i);
    ptx::griddepcontrol_wait();
    for (int i = 0; i < done; ++i) load_a(tile.first_k_tile + i, i);
    do {
        for (int i = done; i < tile.k_tiles; ++i) load_a(tile.first_k_tile + i, load_b(tile.first_k_tile + i));
        done = 0;
    } while (tile.next());
    if (plan.blocks_per_split() > 1) producer.drain();
}

// A consumer thread has two neighbouring columns of the tile. Its acc[4j + 2h + i] is row 8j + first_row() + i of
// column first_column() + h. With these columns, rather than wgmma's usual two, a warp's reads of b meet in no bank.
__device__ inline int first_row() { return threadIdx.x % 4 * 2; }
__device__ inline int first_column() { return threadIdx.x / 4 * 2; }

// The thread's share of each column's run: k = 8j + first_row() + i is values[h][2j + i].
__device__ void read_runs(const Stage& stage, float (&values)[2][RUN_SHARE]) {
    const auto pair = [&](int y, int x) {
        return reinterpret_cast<const float2&>(stage.b[x / BOX][y][x % BOX ^ y % 8 * 4]);
    };
#pragma unroll
    for (int j = 0; j < RUN_SHARE / 2; ++j)
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if constexpr (TRANSPOSED) {
                const float2 two = pair(first_column() + i, 8 * j + first_row());
                values[i][2 * j] = two.x, values[i][2 * j + 1] = two.y;
            } else {
                const float2 two = pair(8 * j + first_row() + i, first_column());
                values[0][2 * j + i] = two.x, values[1][2 * j + i] = two.y;
            }
        }
}

struct Operands {
    const float *a, *b;
};

__device__ float plain_sum(const Operands& given, size_t row, size_t column, int k_tile, const Plan& plan) {
    float sum = 0;
    if (row >= plan.m || column >= plan.n) return sum;
#pragma unroll 8
    for (size_t i = k_tile * TILE_K; i < min(plan.k, (k_tile + 1) * TILE_K); ++i)
        sum += TRANSPOSED ? given.a[i * plan.m + row] * given.b[column * plan.k + i]
                          : given.a[row * plan.k + i] * given.b[i * plan.n + column];
    return sum;
}

// Adds this k-tile's doubtful sums to `totals` in plain fp32, and clears them.
__device__ void repair(float (&totals)[ACCUMULATORS], float (&acc)[ACCUMULATORS], const float* row_scales,
                       const Range (&columns)[2], const Operands& given, const TileScheduler& tile, int k_tile,
                       const Plan& plan) {
    bool all_safe = true;  // Most often they are, and this is the quicker test.
#pragma unroll
    for (const float sum : acc) all_safe &= fabsf(sum) >= LEAST_SAFE_SUM;
    if (__all_sync(~0u, all_safe)) return;
    uint64_t doubtful = 0;
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; ++i) {
        const bool lossy = columns[i / 2 % 2].scale < 0 | row_scales[i / 4 * 8 + first_row() + i % 2] < 0;
        if (lossy & !(fabsf(acc[i]) >= LEAST_SAFE_SUM)) doubtful |= 1ull << i, acc[i] = 0;
    }
    for (; doubtful; doubtful &= doubtful - 1) {
        const int at = __ffsll(doubtful) - 1;
        const float sum = plain_sum(given, tile.row + at / 4 * 8 + first_row() + at % 2,
                                    tile.column + first_column() + at / 2 % 2, k_tile, plan);
#pragma unroll
        for (int i = 0; i < ACCUMULATORS; ++i)
            totals[i] += i == at ? sum : 0;  // Registers cannot be indexed by a variable.
    }
    __syncwarp();
}

// Left to themselves, two warpgroups would split at the same time, and then compete for the tensor cores.
struct PingPong {
    static constexpr bool NEEDED = CONSUMERS == 256;
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);

    __device__ PingPong() {
        if (group == 1) pass();
    }
    __device__ ~PingPong() {
        if (group == 0) wait();
    }
    __device__ void wait() const {
        if (NEEDED) ptx::bar_sync(2 + group, CONSUMERS);
    }
    __device__ void pass() const {
        if (NEEDED) ptx::bar_arrive(3 - group, CONSUMERS);
    }
};

// Calls use(y, x, pair) for each two accumulators that are neighbours in memory, with their place in the tile as it
// lies there.
template <class Use>
__device__ void for_each_pair(const float (&acc)[ACCUMULATORS], Use use) {
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i += 4)
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            if constexpr (TRANSPOSED)
                use(first_column() + j, 2 * i + first_row(), float2{acc[i + 2 * j], acc[i + 2 * j + 1]});
            else
                use(2 * i + first_row() + j, first_column(), float2{acc[i + j], acc[i + j + 2]});
        }
}

// Stores the first `rows` and `columns` of the tile.
__device__ void store_tile(const float (&acc)[ACCUMULATORS], float* corner, size_t pitch, int rows, int columns) {
    if (pitch % 2 == 0) {
        for_each_pair(acc, [&](int y, int x, float2 pair) {
            if (y < rows && x < columns) reinterpret_cast<float2&>(corner[y * pitch + x]) = pair;
        });
    } else {
        for_each_pair(acc, [&](int y, int x, float2 pair) {
            if (y < rows && x < columns) corner[y * pitch + x] = pair.x;
            if (y < rows && x + 1 < columns) corner[y * pitch + x + 1] = pair.y;
        });
    }
}

// A k-tile of the warp's columns of b.
struct KTile {
    using Fragments = uint32_t[TILE_K / 16][4];
    int stage;
    float values[2][RUN_SHARE];
    Range columns[2];

    __device__ void read(Consumer<PIPELINE_STAGES>& consumer, const Shared& shared) {
        stage = consumer.wait();
        if constexpr (SPLIT_B) {
            const float2 scales = reinterpret_cast<const float2&>(shared.scales[stage][SPLIT_B][first_column()]);
            columns[0].scale = scales.x, columns[1].scale = scales.y;
        } else {
            read_runs(shared.stages[stage], values);
            columns[0] = range(values[0]), columns[1] = range(values[1]);
        }
    }

    __device__ void split_values(Fragments& highs, Fragments& lows) const {
#pragma unroll
        for (int i = 0; i < TILE_K / 4; ++i) {
            const float* pair = &values[i % 2][i / 2 * 2];
            split(pair[0], pair[1], columns[i % 2].factor, highs[i / 4][i % 4], lows[i / 4][i % 4]);
            asm volatile("" : "+r"(highs[i / 4][i % 4]), "+r"(lows[i / 4][i % 4]));  // All are made before the turn.
        }
    }

    static __device__ void load(Fragments& fragments, const half (&halves)[TILE_N][TILE_K]) {
        const int lane = threadIdx.x % 32, line = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
        for (int i = 0; i < TILE_K / 16; ++i)
            ptx::ldmatrix(fragments[i], &halves[line][8 * ((2 * i + lane / 16) ^ lane % 8)]);
    }

    __device__ void start_mmas(float (&acc)[ACCUMULATORS], const Shared& shared, const PingPong& ping_pong) const {
        const Stage& operands = shared.stages[stage];
        const uint64_t high = ptx::k_major_descriptor(operands.high), low = ptx::k_major_descriptor(operands.low);
        Fragments highs, lows;
        if constexpr (SPLIT_B)
            load(highs, operands.b_halves[0]), load(lows, operands.b_halves[1]);
        else
            split_values(highs, lows);
        ping_pong.wait();
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_K / 16; ++i) {
            ptx::wgmma_mma_async(acc, lows[i], high + 2 * i, i > 0);
            ptx::wgmma_mma_async(acc, highs[i], low + 2 * i);
        }
#pragma unroll
        for (int i = 0; i < TILE_K / 16; ++i) ptx::wgmma_mma_async(acc, highs[i], high + 2 * i);
        ptx::wgmma_commit_group();
        ping_pong.pass();
    }
};

// Waits for a k-tile's MMAs, and adds their sums to `totals` at their true scale.
__device__ void promote(float (&totals)[ACCUMULATORS], float (&acc)[ACCUMULATORS], const float* row_scales,
                        const Range (&columns)[2], const Operands& given, const TileScheduler& tile, int k_tile,
                        const Plan& plan) {
    float least = fminf(columns[0].scale, columns[1].scale);
#pragma unroll
    for (int row = 0; row < TILE_M; row += 32)
        least = fminf(least, row_scales[min(row + threadIdx.x % 32, TILE_M - 1)]);
    const bool lossy = __any_sync(~0u, least < 0);
    ptx::wgmma_wait_group();
    ptx::pin_registers(acc);
    if (lossy) repair(totals, acc, row_scales, columns, given, tile, k_tile, plan);
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i += 2) {
        const float2 rows = reinterpret_cast<const float2&>(row_scales[i / 4 * 8 + first_row()]);
        const float column = fabsf(columns[i / 2 % 2].scale);
        totals[i] += acc[i] * column * fabsf(rows.x), totals[i + 1] += acc[i + 1] * column * fabsf(rows.y);
    }
}

__device__ void epilogue(const float (&totals)[ACCUMULATORS], Shared& shared, float* c, const TileScheduler& tile,
                         const Plan& plan) {
    const int height = TRANSPOSED ? plan.n : plan.m, top = TRANSPOSED ? tile.column : tile.row;
    const int width = TRANSPOSED ? plan.m : plan.n, left = TRANSPOSED ? tile.row : tile.column;
    float* target = c + tile.grid_split * partial_pitch(size_t(plan.m) * plan.n);
    if (plan.cluster_splits == 1)
        return store_tile(totals, target + size_t(top) * width + left, width, height - top, width - left);
    auto& partial =
        reinterpret_cast<PartialTile<TRANSPOSED ? TILE_N : TILE_M, TRANSPOSED ? TILE_M : TILE_N>&>(shared.stages);
    static_assert(sizeof(partial) <= sizeof(shared.stages));
    ptx::bar_sync(1, CONSUMERS);
    for_each_pair(totals, [&](int y, int x, float2 pair) { reinterpret_cast<float2&>(partial.sums[y][x]) = pair; });
    const int repeated = TRANSPOSED ? tile.repeated_columns : tile.repeated_rows;
    partial.add_splits<CONSUMERS>(plan, target, height, width, top, left, repeated);
}

__device__ void consume(Shared& shared, const Operands& given, float* c, const Plan& plan) {
    Consumer consumer(shared.pipeline);
    const PingPong ping_pong;
    const int lane = threadIdx.x % 32, rank = multicast_peer(plan, lane);
    TileScheduler tile(plan);
    do {
        float totals[ACCUMULATORS] = {};
        KTile next;
        next.read(consumer, shared);
#pragma unroll 1
        for (int k_tile = tile.first_k_tile, end = k_tile + tile.k_tiles; k_tile < end; ++k_tile) {
            const float* row_scales = shared.scales[next.stage][0];
            const Range columns[2] = {next.columns[0], next.columns[1]};
            float acc[ACCUMULATORS];
            next.start_mmas(acc, shared, ping_pong);
            if (!SPLIT_B && k_tile + 1 < end) next.read(consumer, shared);  // Its ranges are found meanwhile.
            promote(totals, acc, row_scales, columns, given, tile, k_tile, plan);
            __syncwarp();
            consumer.release(lane < plan.multicast_peers(), rank);
            if (SPLIT_B && k_tile + 1 < end) next.read(consumer, shared);
        }
        epilogue(totals, shared, c, tile, plan);
    } while (tile.next());
}

// `c` is the partials, if the plan has grid splits. `a` and `b` are the operands as given, for repairs.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ ptx::TensorMap halves, const __grid_constant__ ptx::TensorMap b_map,
         const __grid_constant__ ptx::TensorMap scales, Lines lines, const float* a, const float* b, float* c,
         const __grid_constant__ Plan plan) {
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= CONSUMERS / 32) {
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_dec<40>();
        produce(shared, halves, scales, lines, b_map, plan);
    } else {
        if (ptx::elect_sync()) {
            if (warp < 3) ptx::prefetch_tensormap(warp == 0 ? b_map : warp == 1 ? halves : scales);
            shared.pipeline.init(CONSUMERS / 32 * plan.multicast_peers(), 1, warp, CONSUMERS / 32);
        }
        __syncwarp();
        sync_multicast_peers<THREADS>(plan);
        if constexpr (NEEDS_REGISTERS) ptx::setmaxnreg_inc<232>();
        ptx::griddepcontrol_launch_dependents();
        consume(shared, {a, b}, c, plan);
    }
}
