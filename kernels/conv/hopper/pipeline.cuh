// One block's way from bytes in global memory to pooled outputs, for dense and sparse filters alike.
//
// Threads 0 to 255 are two warpgroups: one multiplies the weights' high bytes and the other their low bytes. Thread
// 256 feeds them. At the end the warpgroups swap halves of their sums through shared memory, and the two blocks of
// the cluster through distributed shared memory, which leaves each thread with whole pooling windows.
#pragma once
#include "layout.cuh"

constexpr int WARPGROUP = 128, MULTIPLIERS = 2 * WARPGROUP, FEEDER = MULTIPLIERS;
constexpr int OWN_ROWS = TILE_ROWS / 4;  // that a warpgroup finishes

// A thread's part of a row of the tile: x and y are two neighbouring pixels for one filter, z and w for the eighth
// next.
using Row = uint4;

__device__ inline Row operator+(Row a, Row b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// Which part of the layer a block, and a multiplying thread in it, works on.
// The grid is (2 · tiles across, tiles down, groups of filters).
struct Place {
    const int rank = blockIdx.x % 2;  // which half of the channels it sums, and which half of the rows it finishes
    const int tile = (blockIdx.y * gridDim.x + blockIdx.x) / 2, group = blockIdx.z;
    // The shuffle shows the compiler that this is the same for a whole warp.
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0);
    const int filter = threadIdx.x % WARPGROUP / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
};

// A block's shared memory. A FilterStep ends with `TapWeights taps[TAPS]`, and its `multiply` starts one step's
// products. Its LAG says how many steps may still be running when the next one starts, and THREADS_PER_ARRIVAL for how
// many threads one hands a stage back.
template <typename FilterStep>
struct Pipeline {
    union Stage {
        struct {
            MapStep map;
            FilterStep filters;
        } step;
        Row swapped[2 * OWN_ROWS][MULTIPLIERS];
    };

    Stage stages[STAGES];
    Row inbox[OWN_ROWS][MULTIPLIERS];
    // Each row of taps has a barrier, so that the first products need not wait for the whole stage.
    Mbarrier filled[STAGES][SIZE], emptied[STAGES], delivered;

    // Called by all threads, with this block's first steps.
    __device__ void start(const MapStep* maps, const FilterStep* filters) {
        if (threadIdx.x == FEEDER) {
            for (Mbarrier& barrier : filled[0]) barrier.init(1);
            publish_barriers();
            load(maps, filters, 0);  // All else can happen while this is on its way.
            for (int i = 1; i < STAGES; ++i)
                for (Mbarrier& barrier : filled[i]) barrier.init(1);
            for (Mbarrier& barrier : emptied) barrier.init(MULTIPLIERS / FilterStep::THREADS_PER_ARRIVAL);
            delivered.init(1);
            publish_barriers();
            delivered.arrive_expecting(sizeof(inbox));
        }
        __syncthreads();
        cluster_arrive_relaxed();
    }

    // Called by the feeder's warp.
    __device__ void feed(const MapStep* maps, const FilterStep* filters, int steps) {
        for (int step = 1; threadIdx.x == FEEDER && step < steps; ++step) {
            wait_for_room(step);
            load(maps, filters, step);
        }
        __syncwarp();
        cluster_wait();
    }

    // Called by the multipliers. Gives the whole cluster's sums for the rows that this thread finishes.
    __device__ void sum(const Place& place, int steps, Row (&own)[OWN_ROWS]) {
        Row kept[2][OWN_ROWS];  // for each block
        if (place.warpgroup == HIGH)
            sum_block<HIGH>(steps, kept);
        else
            sum_block<LOW>(steps, kept);
        // The other block's barriers exist. This comes late because the feeder cannot reach its own wait any earlier.
        cluster_wait();
#pragma unroll
        for (int y = 0; y < OWN_ROWS; ++y)
            send(inbox[y][threadIdx.x], place.rank ? kept[0][y] : kept[1][y], delivered, 1 - place.rank);
        delivered.wait(0);
#pragma unroll
        for (int y = 0; y < OWN_ROWS; ++y) own[y] = (place.rank ? kept[1][y] : kept[0][y]) + inbox[y][threadIdx.x];
    }

   private:
    __device__ void wait_for_room(int step) {
        if (step >= STAGES) emptied[step % STAGES].wait((step / STAGES - 1) % 2);
    }

    __device__ void load(const MapStep* maps, const FilterStep* filters, int step) {
        constexpr int ROW_BYTES = SIZE * sizeof(TapWeights), FIRST_BYTES = sizeof(FilterStep) - (SIZE - 1) * ROW_BYTES;
        auto& stage = stages[step % STAGES].step;
        Mbarrier* landed = filled[step % STAGES];
        landed[0].arrive_expecting(sizeof(MapStep) + FIRST_BYTES);
        load_bulk(&stage.filters, &filters[step], FIRST_BYTES, landed[0]);
        load_bulk(&stage.map, &maps[step], sizeof(MapStep), landed[0]);
        for (int dy = 1; dy < SIZE; ++dy) {
            landed[dy].arrive_expecting(ROW_BYTES);
            load_bulk(&stage.filters.taps[SIZE * dy], &filters[step].taps[SIZE * dy], ROW_BYTES, landed[dy]);
        }
    }

    template <int BYTE>
    __device__ void sum_block(int steps, Row (&kept)[2][OWN_ROWS]) {
        constexpr int LAG = FilterStep::LAG;
        uint32_t sums[128];
        __builtin_assume(steps > 0);  // A path around the loop would make the compiler wait after every product.
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            const auto& stage = stages[step % STAGES].step;
            const auto wait_for_row = [&](int dy) { filled[step % STAGES][dy].wait(step / STAGES % 2); };
            stage.filters.template multiply<BYTE>(sums, stage.map, step > 0, wait_for_row);
            commit_products();
            wait_for_products<LAG>();
            if (step >= LAG && threadIdx.x % FilterStep::THREADS_PER_ARRIVAL == 0)
                emptied[(step - LAG) % STAGES].arrive();
        }
        wait_for_products<0>();
        pin_sums(sums);

        const auto whole = [&](int i) { return (256 * sums[i] + sums[i + 4]) << (BYTE == HIGH ? 8 : 0); };
        const auto row = [&](int rank, int warpgroup, int y) {
            const int i = 8 * ((2 * rank + warpgroup) * OWN_ROWS + y);
            return Row{whole(i), whole(i + 1), whole(i + 2), whole(i + 3)};
        };
        // The stage that another step would have filled is free, even if the other warpgroup is still multiplying.
        wait_for_room(steps);
        auto& swapped = stages[steps % STAGES].swapped;
#pragma unroll
        for (int i = 0; i < 2 * OWN_ROWS; ++i)
            swapped[i][threadIdx.x ^ WARPGROUP] = row(i / OWN_ROWS, 1 - BYTE, i % OWN_ROWS);
        named_barrier(1, MULTIPLIERS);
#pragma unroll
        for (int i = 0; i < 2 * OWN_ROWS; ++i)
            kept[i / OWN_ROWS][i % OWN_ROWS] = row(i / OWN_ROWS, BYTE, i % OWN_ROWS) + swapped[i][threadIdx.x];
    }
};

// Read early, so that the end of the kernel does not wait for memory.
__device__ inline Row read_offsets(const Place& place, const uint32_t* offsets) {
    const uint32_t first = offsets[place.group * FILTERS + place.filter],
                   second = offsets[place.group * FILTERS + place.filter + 8];
    return {first, first, second, second};
}

// output (filter_count, height / 2, width / 2)
__device__ inline void store_pooled(const Place& place, const Row (&own)[OWN_ROWS], Row offsets, int32_t* output,
                                    int filter_count, int height, int width) {
    const int rows = height / 2, columns = width / 2;
    const int top = blockIdx.y * TILE_ROWS + (2 * place.rank + place.warpgroup) * OWN_ROWS;
    const int column = (blockIdx.x / 2 * TILE_COLUMNS + place.column) / 2;
    const auto relu_pool = [](int32_t a, int32_t b, int32_t c, int32_t d) { return max(max(max(a, b), max(c, d)), 0); };
#pragma unroll
    for (int y = 0; y < OWN_ROWS; y += 2) {
        const Row upper = own[y] + offsets, lower = own[y + 1] + offsets;
        const int32_t pooled[2] = {relu_pool(upper.x, upper.y, lower.x, lower.y),
                                   relu_pool(upper.z, upper.w, lower.z, lower.w)};
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int filter = place.group * FILTERS + place.filter + 8 * i, row = (top + y) / 2;
            if (filter < filter_count && row < rows && column < columns)
                output[(filter * rows + row) * columns + column] = pooled[i];
        }
    }
}
