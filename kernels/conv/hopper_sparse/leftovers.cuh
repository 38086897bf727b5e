// The weights that do not fit two in four, multiplied by ordinary threads while the tensor cores work.
//
// A group of filters is dealt out to TEAMS teams of eight lanes, each with a list of leftovers, filter by filter. A
// lane computes one row of eight pixels, so a team covers the half of the tile that its block finishes.
#pragma once
#include "conv/hopper/pipeline.cuh"

constexpr int HELPERS = 96, TEAM = TILE_ROWS / 2, TEAMS = HELPERS / TEAM;
constexpr int PREFETCHED = 64;  // leftovers of each list; every list has room for more

// Two whole words, so that a lane loads two leftovers at once. Zero weights fill a list's last batch and one more.
struct Leftover {
    uint32_t row;     // channel · PADDED_ROWS + dy
    uint32_t fields;  // the weight in the high half, then a byte for the filter and one for dx

    __device__ static Leftover of(int filter, int channel, int tap, uint16_t weight) {
        return {uint32_t(channel * PADDED_ROWS + tap / SIZE), uint32_t(weight) << 16 | filter << 8 | tap % SIZE};
    }
    __device__ int32_t weight() const { return int32_t(fields) >> 16; }
    __device__ int filter() const { return fields >> 8 & 255; }
    __device__ int dx() const { return fields & 255; }
};

struct alignas(16) Batch {
    static_assert(BATCH % 2 == 0, "the host allows for no padding");
    Leftover leftovers[BATCH];
};

// Each filter's leftovers -> a list of up to `capacity` batches for each team. The kernel lasts as long as its longest
// list, so the filters with the most go first, each to the team with the fewest. A block takes a group of filters.
extern "C" __global__ void deal_leftovers(const Leftover* leftovers, const int32_t* counts, Batch* lists,
                                          int32_t* batch_counts, int room, int capacity) {
    __shared__ int order[FILTERS], teams[FILTERS], starts[FILTERS], lengths[TEAMS], last_filters[TEAMS];
    leftovers += size_t(blockIdx.x) * FILTERS * room, counts += blockIdx.x * FILTERS;
    const auto list_of = [&](int team) { return lists[(size_t(blockIdx.x) * TEAMS + team) * capacity].leftovers; };
    if (const int f = threadIdx.x; f < FILTERS) {
        int place = 0;
        for (int other = 0; other < FILTERS; ++other) place += counts[other] + (other < f) > counts[f];
        order[place] = f;
    }
    if (threadIdx.x < TEAMS) lengths[threadIdx.x] = 0;
    __syncthreads();
    for (int place = 0; threadIdx.x == 0 && place < FILTERS; ++place) {
        const int f = order[place];
        int team = 0;
        for (int other = 1; other < TEAMS; ++other) team = lengths[other] < lengths[team] ? other : team;
        teams[f] = team, starts[f] = lengths[team], last_filters[team] = f;
        lengths[team] += counts[f];
    }
    __syncthreads();

    for (int f = 0; f < FILTERS; ++f)
        for (int i = threadIdx.x; i < counts[f]; i += blockDim.x)
            list_of(teams[f])[starts[f] + i] = leftovers[size_t(f) * room + i];
    if (const int team = threadIdx.x; team < TEAMS) {
        const int batches = batch_counts[blockIdx.x * TEAMS + team] = (lengths[team] + BATCH - 1) / BATCH;
        for (int i = lengths[team]; i < (batches + 1) * BATCH; ++i)
            list_of(team)[i] = Leftover::of(last_filters[team], 0, 0, 0);
    }
}

// The index-th (0 to 3) of the four int16 in two words. A selector digit with its top bit set repeats a byte's sign.
__device__ inline int32_t pick_pixel(uint32_t first, uint32_t second, int index) {
    int32_t pixel;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(pixel) : "r"(first), "r"(second), "r"(0x9910 + 0x2222 * index));
    return pixel;
}

// The input unsplit, as (tiles, channels, PADDED_ROWS) rows: eight pixels in `heads` and the last two in `tails`.
// blockIdx.x is the tile and y the step.
extern "C" __global__ void copy_rows(const int16_t* input, int16_t* heads, int16_t* tails, int channels, int height,
                                     int width) {
    for (int i = threadIdx.x; i < STEP * PADDED_ROWS * PADDED_COLUMNS; i += blockDim.x) {
        const int column = i % PADDED_COLUMNS, row = i / PADDED_COLUMNS;
        const size_t index = (size_t(blockIdx.x) * gridDim.y + blockIdx.y) * STEP * PADDED_ROWS + row;
        int16_t& pixel = column < 8 ? heads[8 * index + column] : tails[2 * index + column - 8];
        pixel = read_padded(input, channels, height, width, blockIdx.x, blockIdx.y * STEP + row / PADDED_ROWS,
                            row % PADDED_ROWS, column);
    }
}

// Hides where a pointer came from, or the compiler would work it out again at every use.
template <typename T>
__device__ inline T* settled(T* pointer) {
    asm volatile("" : "+l"(pointer));
    return pointer;
}

struct alignas(16) LeftoverSums {
    int32_t values[TEAM][FILTERS * TILE_COLUMNS + 4];  // the 4 spreads a team's rows over the banks

    // `heads` and `tails` point at this lane's row of channel 0. Memory is slow and the lists are short, so all of a
    // batch's loads start before its first product.
    __device__ void compute(int lane, const Batch* list, int batches, const uint4* heads, const uint32_t* tails) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(list->leftovers + lane * PREFETCHED / TEAM));
        heads = settled(heads), tails = settled(tails);
        int32_t* row = settled(values[lane]);
        __builtin_assume(__isGlobal(heads) && __isGlobal(tails));
        __builtin_assume(__isShared(row));
        int32_t sums[TILE_COLUMNS] = {};
        int filter = list->leftovers[0].filter();

        const int most = __reduce_max_sync(~0u, batches);
#pragma unroll 1
        for (int b = 0; b < most; ++b) {
            const Batch batch = list[min(b, batches)];
            uint4 head[BATCH];
            uint32_t tail[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                head[i] = heads[batch.leftovers[i].row];
                tail[i] = tails[batch.leftovers[i].row];
            }
            __syncwarp();  // Keeps the compiler from moving those loads down to their uses.
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const Leftover leftover = batch.leftovers[i];
                if (leftover.filter() != filter) {
                    store(row, filter, sums);
                    for (int32_t& sum : sums) sum = 0;
                }
                filter = leftover.filter();
                const uint32_t pairs[5] = {head[i].x, head[i].y, head[i].z, head[i].w, tail[i]};
#pragma unroll
                for (int x = 0; x < TILE_COLUMNS; ++x)
                    sums[x] += leftover.weight() * pick_pixel(pairs[x / 2], pairs[x / 2 + 1], x % 2 + leftover.dx());
            }
        }
        store(row, filter, sums);
    }

    // A multiplying thread's part of the y-th row that it finishes.
    __device__ Row read(const Place& place, int y) const {
        const int32_t* first = &values[place.warpgroup * OWN_ROWS + y][place.filter * TILE_COLUMNS + place.column];
        const uint2 a = *reinterpret_cast<const uint2*>(first),
                    b = *reinterpret_cast<const uint2*>(first + 8 * TILE_COLUMNS);
        return {a.x, a.y, b.x, b.y};
    }

   private:
    __device__ static void store(int32_t* row, int filter, const int32_t (&sums)[TILE_COLUMNS]) {
        int4* target = reinterpret_cast<int4*>(row + filter * TILE_COLUMNS);
        target[0] = {sums[0], sums[1], sums[2], sums[3]};
        target[1] = {sums[4], sums[5], sums[6], sums[7]};
    }
};
