// One block's way from the plain input to pooled outputs, for dense and sparse filters alike.
//
// Threads   0 to 255  consume: one warpgroup multiplies the weights' high bytes, and the other their low bytes.
//         256 to 351  split: each takes pixels of the tile, and turns their channels into rows of bytes.
//         352         loads the weights, with a bulk copy for each row of taps.
//
// All threads share the splitting of the first k-tile, as there is nothing else to do yet.
//
// In the epilogue the warpgroups swap halves of their accumulators, and each filter's sums go to the block of the
// cluster that finishes it. That block adds them up and pools them from shared memory, so a window may have any size.
#pragma once
#include "pipeline.cuh"
#include "split.cuh"

constexpr int MAP_STAGES = 2;
constexpr int CONSUMERS = 2 * WARPGROUP, SPLITTERS = 3 * 32, PRODUCER = CONSUMERS + SPLITTERS, THREADS = PRODUCER + 32;
// A thread has the accumulators of two filters, 8 apart. A block finishes up to PAIRS such pairs.
constexpr int PAIRS = (FILTERS / 2 + CLUSTER - 1) / CLUSTER;

struct Layer {
    const int16_t* input;     // (CHANNELS, HEIGHT, WIDTH)
    const uint32_t* offsets;  // for each filter
    int32_t* output;          // (FILTER_COUNT, HEIGHT / POOL, WIDTH / POOL)
};

// A block's part of the layer. The grid is (CLUSTER · groups of filters, tiles across, tiles down).
struct Share {
    const int rank = blockIdx.x % CLUSTER, group = blockIdx.x / CLUSTER;
    const int begin, end;  // rows of taps, counted through all k-tiles

    __device__ explicit Share(int k_tiles)
        : begin(k_tiles * SIZE * rank / CLUSTER), end(k_tiles * SIZE * (rank + 1) / CLUSTER) {}
    __device__ int pairs() const { return min(PAIRS, FILTERS / 2 - rank * PAIRS); }
};

__device__ inline uint4 operator+(uint4 a, uint4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// A block's shared memory. A FilterRow holds a row of taps for one k-tile, and its `multiply` starts their MMAs.
// Its LAG says how many rows may still be running when the next one starts, and THREADS_PER_ARRIVAL for how many
// threads one hands a row back.
template <class FilterRow>
struct Block {
    FilterRow filters[FILTER_STAGES];
    MapTile maps[MAP_STAGES];
    // Each uint4 is two neighbouring pixels of a pair of filters. The padding spreads the pairs over the banks.
    uint4 swapped[EIGHTS][WARPGROUP];
    uint4 inbox[CLUSTER][PAIRS][4 * (EIGHTS | 1)];
    Pipeline<FILTER_STAGES> filter_pipeline;
    Pipeline<MAP_STAGES> map_pipeline;
    ptx::Mbarrier delivered;

    // `rows` are this group's.
    template <class Channels>
    __device__ void run(const Layer& layer, const Share& share, const FilterRow* rows, Channels channels) {
        // The shuffle shows the compiler that this is the same for a whole warp.
        const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
        Producer filter_producer(filter_pipeline);
        const auto load_filters = [&](int row) {
            const auto [stage, full] = filter_producer.acquire(sizeof(FilterRow));
            ptx::cp_async_bulk(&filters[stage], &rows[row], sizeof(FilterRow), full);
        };
        // Only one row of weights is asked for at first, as more would hold up the pixels.
        split<THREADS>(layer.input, channels, share.begin / SIZE, threadIdx.x, [&]() -> MapTile& {
            if (warp == PRODUCER / 32) {
                if (threadIdx.x == PRODUCER) filter_pipeline.init(CONSUMERS / FilterRow::THREADS_PER_ARRIVAL);
                __syncwarp();
                if (threadIdx.x == PRODUCER) load_filters(share.begin);
            } else if (threadIdx.x == 0) {
                ptx::mbarrier_init(delivered, 1);
                map_pipeline.init(CONSUMERS / 32, SPLITTERS);
            }
            return maps[0];
        });
        __syncthreads();
        if (CLUSTER > 1) ptx::barrier_cluster_arrive_relaxed();

        if (warp >= CONSUMERS / 32) {
            if (warp < PRODUCER / 32) split_later_k_tiles(layer, share, channels);
            if (threadIdx.x == PRODUCER) {
                if (CLUSTER > 1) ptx::mbarrier_arrive_expect_tx(delivered, (CLUSTER - 1) * share.pairs() * EIGHTS * 64);
                for (int row = share.begin + 1; row < share.end; ++row) load_filters(row);
            }
            __syncwarp();
            if (CLUSTER > 1) ptx::barrier_cluster_wait();
        } else {
            if (warp < WARPGROUP / 32)
                multiply<HIGH>(layer, share);
            else
                multiply<LOW>(layer, share);
            pool(layer, share);
        }
    }

   private:
    template <class Channels>
    __device__ void split_later_k_tiles(const Layer& layer, const Share& share, Channels channels) {
        Producer producer(map_pipeline);
        ptx::mbarrier_arrive(producer.acquire().full);
#pragma unroll 1
        for (int k_tile = share.begin / SIZE + 1; k_tile * SIZE < share.end; ++k_tile) {
            int stage;
            split<SPLITTERS>(layer.input, channels, k_tile, threadIdx.x - CONSUMERS,
                             [&]() -> MapTile& { return maps[stage = producer.acquire().stage]; });
            ptx::mbarrier_arrive(map_pipeline.full[stage]);
        }
    }

    template <int BYTE>
    __device__ void multiply(const Layer& layer, const Share& share) {
        constexpr int LAG = FilterRow::LAG;
        const int thread = threadIdx.x % WARPGROUP, pair = thread / 4;
        const uint32_t* offsets = layer.offsets + share.group * FILTERS + pair / 8 * 16 + pair % 8;
        const uint2 offset = share.rank == 0 ? uint2{offsets[0], offsets[8]} : uint2{};  // read early

        Consumer filter_consumer(filter_pipeline);
        Consumer map_consumer(map_pipeline);
        Accumulators acc;
        int map = 0, row = share.begin, dy = row % SIZE;
#pragma unroll 1
        do {
            const bool first = row == share.begin;
            if (first || dy == 0) map = map_consumer.wait();
            filters[filter_consumer.wait()].template multiply<BYTE>(acc, maps[map].describe(dy), !first);
            ptx::wgmma_commit_group();
            ptx::wgmma_wait_group<LAG>();
            __syncwarp();
            if (!(LAG && first)) {
                filter_consumer.release(thread % FilterRow::THREADS_PER_ARRIVAL == 0);
                if (dy == (LAG ? 0 : SIZE - 1)) map_consumer.release(thread % 32 == 0);
            }
            dy = dy == SIZE - 1 ? 0 : dy + 1;
        } while (++row < share.end);
        ptx::wgmma_wait_group<0>();
        pin_accumulators(acc);

        const auto joined = [&](int i) { return (256 * acc[i] + acc[i + 4]) << (BYTE == HIGH ? 8 : 0); };
        const auto eight = [&](int j) {
            return uint4{joined(8 * j), joined(8 * j + 2), joined(8 * j + 1), joined(8 * j + 3)};
        };
#pragma unroll
        for (int j = 1 - BYTE; j < EIGHTS; j += 2) swapped[j][thread] = eight(j);
        ptx::bar_sync(1, CONSUMERS);
        if (CLUSTER > 1) ptx::barrier_cluster_wait();  // The other blocks' barriers exist.
        uint4 totals[(EIGHTS + 1) / 2];
#pragma unroll
        for (int j = BYTE; j < EIGHTS; j += 2)
            totals[j / 2] = eight(j) + swapped[j][thread] + uint4{offset.x, offset.y, offset.x, offset.y};
#pragma unroll
        for (int j = BYTE; j < EIGHTS; j += 2) {
            uint4& target = inbox[share.rank][pair % PAIRS][4 * j + thread % 4];
            if (CLUSTER > 1 && pair / PAIRS != share.rank)
                ptx::st_async(&target, pair / PAIRS, reinterpret_cast<const float4&>(totals[j / 2]), delivered);
            else
                target = totals[j / 2];
        }
    }

    // A thread takes a window of a pair of filters.
    __device__ void pool(const Layer& layer, const Share& share) {
        constexpr int rows = HEIGHT / POOL, columns = WIDTH / POOL;
        ptx::bar_sync(1, CONSUMERS);
        if (CLUSTER > 1) ptx::mbarrier_wait(delivered, 0);
#pragma unroll
        for (int start = 0; start < PAIRS * DOWN * ACROSS; start += CONSUMERS) {
            const int i = start + threadIdx.x, own = i / (DOWN * ACROSS), y = i / ACROSS % DOWN, x = i % ACROSS;
            if (own >= share.pairs()) break;
            int2 best = {};  // Starting from zero is the ReLU.
#pragma unroll
            for (int pixel = 0; pixel < POOL * POOL; ++pixel) {
                const int place = (y * POOL + pixel / POOL) * 8 * STRIPS + x * POOL + pixel % POOL;
                uint2 sum = {};
#pragma unroll
                for (int rank = 0; rank < CLUSTER; ++rank) {
                    const uint2 part = reinterpret_cast<const uint2*>(inbox[rank][own])[place];
                    sum.x += part.x, sum.y += part.y;
                }
                best = {max(best.x, int(sum.x)), max(best.y, int(sum.y))};
            }
            const int pair = share.rank * PAIRS + own, filter = share.group * FILTERS + pair / 8 * 16 + pair % 8;
            const int row = blockIdx.z * DOWN + y, column = blockIdx.y * ACROSS + x;
            if (row >= rows || column >= columns) continue;
            if (filter < FILTER_COUNT) layer.output[(filter * rows + row) * columns + column] = best.x;
            if (filter + 8 < FILTER_COUNT) layer.output[((filter + 8) * rows + row) * columns + column] = best.y;
        }
    }
};
