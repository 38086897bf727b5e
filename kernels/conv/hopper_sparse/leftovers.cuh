// The weights that do not fit two in four, multiplied by ordinary threads while the tensor cores work.
//
// A group of filters is divided among TEAMS teams of eight lanes, each with a list of leftovers in filter order. A
// lane computes one row of eight pixels, so a team covers the half of the tile that its block finishes. Loads queue
// behind the bulk copies, so their number of round trips is what counts: one for each BATCH quads.
#pragma once
#include "conv/hopper/pipeline.cuh"

constexpr int HELPERS = 96, TEAM = TILE_ROWS / 2, TEAMS = HELPERS / TEAM;
static_assert(BATCH <= TEAM, "each quad of a batch is read by one lane");

__device__ inline int first_filter_of(int team) { return team * FILTERS / TEAMS; }

// Selectors for `prmt`, which picks an int16 out of two words and extends its sign.
constexpr uint32_t FIRST_PIXEL = 0x9910, NEXT_PIXEL = 0x2222;

__device__ inline int32_t pick_pixel(uint32_t first, uint32_t second, uint32_t selector) {
    int32_t pixel;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(pixel) : "r"(first), "r"(second), "r"(selector));
    return pixel;
}

struct alignas(16) Words {
    int32_t at[4];
};

// Up to four leftovers of one filter.
struct Quad {
    Words rows;     // channel · PADDED_ROWS + dy, or -1 for none
    Words weights;  // each in the high half of a word, whose low half selects the pixel dx to the right
    int32_t filter;

    __device__ void set(int slot, int channel, int tap, int weight) {
        rows.at[slot] = weight ? channel * PADDED_ROWS + tap / SIZE : -1;
        weights.at[slot] = weight * 65536 + int(FIRST_PIXEL + tap % SIZE * NEXT_PIXEL);
    }
};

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

struct alignas(16) LeftoverSums {
    int32_t values[TEAM][FILTERS * TILE_COLUMNS + 4];  // the 4 spreads a team's rows over the banks

    __device__ void store(int row, int filter, const int32_t (&sums)[TILE_COLUMNS]) {
        int4* target = reinterpret_cast<int4*>(&values[row][filter * TILE_COLUMNS]);
        target[0] = {sums[0], sums[1], sums[2], sums[3]};
        target[1] = {sums[4], sums[5], sums[6], sums[7]};
    }

    // A multiplying thread's part of the y-th row that it finishes.
    __device__ Row read(const Place& place, int y) const {
        const int32_t* first = &values[place.warpgroup * OWN_ROWS + y][place.filter * TILE_COLUMNS + place.column];
        const uint2 a = *reinterpret_cast<const uint2*>(first),
                    b = *reinterpret_cast<const uint2*>(first + 8 * TILE_COLUMNS);
        return {a.x, a.y, b.x, b.y};
    }
};

// Hides where a pointer came from, or the compiler would work it out again at every use.
template <typename T>
__device__ inline const T* settled(const T* pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// One lane of a team.
struct Helper {
    int team, lane, count;
    const Quad* own;  // this lane's quad of the first batch
    Quad ahead;       // read one batch early

    // Starts the first loads, which need not wait for anything. Every list has room for TEAM quads.
    __device__ void begin(int index, int group, const Quad* lists, const int32_t* counts, int capacity) {
        team = index / TEAM, lane = index % TEAM;
        own = lists + size_t(group * TEAMS + team) * capacity + lane;
        ahead = *own;
        count = counts[group * TEAMS + team];
    }

    // `heads` and `tails` point at this lane's row of channel 0.
    __device__ void compute(LeftoverSums& result, const uint4* heads, const uint32_t* tails) {
        heads = settled(heads), tails = settled(tails);
        const auto from_lane = [](int32_t value, int source) { return __shfl_sync(~0u, value, source, TEAM); };
        const int last_filter = first_filter_of(team + 1) - 1;
        int32_t sums[TILE_COLUMNS] = {};
        int filter = first_filter_of(team);
#pragma unroll 1
        for (int other = filter; other <= last_filter; ++other) result.store(lane, other, sums);

        const int most = __reduce_max_sync(~0u, count);
#pragma unroll 1
        for (int first = 0; first < most; first += BATCH) {
            const Quad quad = first + lane < count ? ahead : Quad{{-1, -1, -1, -1}, {}, last_filter};
            uint4 head[BATCH][4];
            uint32_t tail[BATCH][4];
#pragma unroll
            for (int i = 0; i < 4 * BATCH; ++i) {
                const int row = from_lane(quad.rows.at[i % 4], i / 4);
                head[i / 4][i % 4] = row >= 0 ? heads[row] : uint4{};
                tail[i / 4][i % 4] = row >= 0 ? tails[row] : 0;
            }
            if (first + BATCH + lane < count) ahead = own[first + BATCH];
            __syncwarp();  // Keeps the compiler from moving those loads down to their uses.

#pragma unroll
            for (int q = 0; q < BATCH; ++q) {
                if (!__any_sync(~0u, first + q < count)) break;
                if (const int next = from_lane(quad.filter, q); next != filter) {
                    result.store(lane, filter, sums);
                    for (int32_t& sum : sums) sum = 0;
                    filter = next;
                }
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int32_t word = from_lane(quad.weights.at[i], q);
                    const uint32_t pairs[5] = {head[q][i].x, head[q][i].y, head[q][i].z, head[q][i].w, tail[q][i]};
#pragma unroll
                    for (int x = 0; x < TILE_COLUMNS; ++x)
                        sums[x] += (word >> 16) * pick_pixel(pairs[x / 2], pairs[x / 2 + 1], word + x % 2 * NEXT_PIXEL);
                }
            }
        }
        result.store(lane, filter, sums);
    }
};
