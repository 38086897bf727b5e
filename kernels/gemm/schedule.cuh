// How the Hopper rungs share out c (m × n) = a (m × k) · b (k × n) among clusters of blocks. plan.py picks the numbers.
//
// A block computes a tile of TILE_M × TILE_N, a step of TILE_K at a time. A cluster holds a team of stack × abreast
// neighbouring tiles, whose blocks each load a share of what they have in common and multicast it. Where tiles are too
// few to fill the GPU, k is cut as well: into `splits` that a cluster adds up in shared memory, times `slices` that
// different clusters leave in global memory for add_slices.
#pragma once
#include "gemm/slices.cuh"
#include "pipeline.cuh"

static_assert(TILE_K == 64, "a step is one swizzled row of 16-bit values");
constexpr int SHARED_BYTES = 227 * 1024;

// Division by a number that the host knows. A real one takes over 100 cycles, and the first load waits for several.
struct Divisor {
    uint32_t value, factor, shift;

    __device__ uint32_t quotient(uint32_t dividend) const { return uint64_t(dividend) * factor >> shift; }
    __device__ uint32_t remainder(uint32_t dividend) const { return dividend - quotient(dividend) * value; }
};

// Teams are numbered down the columns of a band, so that those in progress share their operands in L2.
struct Plan {
    int m, n, k;
    int stack, abreast;  // each 1 or 2
    int splits, slices;
    int steps, longer;                 // Each part of k has `steps`, and the first `longer` parts have one more.
    int down;                          // teams, in a column of c
    Divisor teams, band_teams;         // in a slice, and in a band
    Divisor band_height, last_height;  // in teams

    __device__ int team() const { return stack * abreast; }
    __device__ bool cuts_k() const { return splits * slices > 1; }
};

// This block's place in its cluster.
struct Seat {
    int y, x, split;
    int first;  // the rank of its team's first block

    __device__ explicit Seat(const Plan& plan) {
        const int rank = ptx::cluster_ctarank(), y_bits = plan.stack - 1, x_bits = plan.abreast - 1;
        y = rank & y_bits, x = rank >> y_bits & x_bits, split = rank >> (y_bits + x_bits);
        first = split * plan.team();
    }
};

// The tiles that this block computes, one after another.
class Tiles {
    const Plan& plan;
    const Seat seat;
    uint32_t index = ptx::clusterid();

    __device__ void locate() {
        slice = plan.teams.quotient(index);
        const int part = slice * plan.splits + seat.split;
        first_step = part * plan.steps + min(part, plan.longer), steps = plan.steps + (part < plan.longer);
        const uint32_t team = plan.teams.remainder(index), within = plan.band_teams.remainder(team);
        const uint32_t top = plan.band_teams.quotient(team) * plan.band_height.value;
        const Divisor height = top + plan.band_height.value > plan.down ? plan.last_height : plan.band_height;
        row = ((top + height.remainder(within)) * plan.stack + seat.y) * TILE_M;
        column = (height.quotient(within) * plan.abreast + seat.x) * TILE_N;
    }

   public:
    int row, column, slice;
    int first_step, steps;

    // Starts at the first; every block has one.
    __device__ explicit Tiles(const Plan& plan) : plan(plan), seat(plan) { locate(); }

    __device__ bool next() {
        index += ptx::nclusterid();
        locate();
        return slice < plan.slices;
    }
};

// Loads a box that this block needs alone, or with a twin. Twins each read half of the rows, and send them to both.
class Sharing {
    bool twins;
    int second;
    uint16_t blocks;

   public:
    // The ranks of twins differ in `bit`, which is 0 if there is no twin.
    __device__ explicit Sharing(int bit) {
        const int rank = ptx::cluster_ctarank();
        twins = bit, second = (rank & bit) != 0, blocks = 1 << rank | 1 << (rank ^ bit);
    }

    template <class Value, int Rows, int Columns>
    __device__ void load(Value (&box)[Rows][Columns], const ptx::TensorMap& map, int row, int column,
                         ptx::Mbarrier& full) const {
        const int share = second * Rows / 2;
        if (!twins)
            ptx::cp_async_bulk_tensor(box, map, row, column, full);
        else
            ptx::cp_async_bulk_tensor_multicast(box[share], map, row + share, column, full, blocks);
    }
};

__device__ inline Sharing same_rows(const Plan& plan) { return Sharing((plan.abreast - 1) * plan.stack); }
__device__ inline Sharing same_columns(const Plan& plan) { return Sharing(plan.stack - 1); }

// All THREADS call this, once one of them has set up the barriers.
template <int THREADS>
__device__ inline void meet_team(const Plan& plan) {
    ptx::bar_sync(0, THREADS);
    if (plan.team() == 1) return;
    ptx::barrier_cluster_arrive_relaxed();
    ptx::barrier_cluster_wait();
}

// A block's sums for one split of a tile, as they will lie in c. It takes the place of the ring, once that is idle.
template <int HEIGHT, int WIDTH>
struct Part {
    float sums[HEIGHT][WIDTH + 4];  // With this padding, the rows that a warp writes at once start in other banks.

    // The THREADS consumers of each block call this once they have written their sums. They add up a share of the
    // cluster's parts, and store it in the matrix `c` (rows × columns), in which the tile starts at (top, left).
    template <int THREADS, class Output>
    __device__ void add_splits(const Plan& plan, Output* c, int rows, int columns, int top, int left) const {
        constexpr int FOURS = WIDTH / 4, PASS = THREADS / FOURS, AT_ONCE = 4;
        const Seat seat(plan);
        const int x = threadIdx.x % FOURS * 4, room = columns - left - x, stride = plan.splits * PASS;
        const int end = threadIdx.x < PASS * FOURS && room > 0 ? min(HEIGHT, rows - top) : 0;
        const int own = ptx::cluster_ctarank(), team = plan.team(), blocks = plan.splits * team;
        Output* corner = c + size_t(top) * columns + left + x;
        if (plan.splits > 1)
            ptx::barrier_cluster_arrive_shared(), ptx::barrier_cluster_wait();
        else
            ptx::bar_sync(1, THREADS);
        for (int first = seat.split * PASS + threadIdx.x / FOURS; first < end; first += AT_ONCE * stride) {
            float4 totals[AT_ONCE] = {};
#pragma unroll
            for (int i = 0, y = first; i < AT_ONCE; ++i, y += stride)
                if (y < end) totals[i] = reinterpret_cast<const float4&>(sums[y][x]);
            // Each block starts with the one after it, so that none is read by all at once.
#pragma unroll 3
            for (int other = own + team; other < own + blocks; other += team) {
                const uint32_t part = ptx::mapa(&sums[0][x], other < blocks ? other : other - blocks);
                float4 fours[AT_ONCE] = {};
#pragma unroll
                for (int i = 0, y = first; i < AT_ONCE; ++i, y += stride)
                    if (y < end) fours[i] = ptx::ld_shared_cluster(part + y * sizeof(sums[0]));
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) totals[i] += fours[i];
            }
            const auto store = [&](bool aligned) {
#pragma unroll
                for (int i = 0, y = first; i < AT_ONCE; ++i, y += stride)
                    if (y < end) store_up_to_four(corner + size_t(y) * columns, totals[i], room, aligned);
            };
            columns % 4 == 0 ? store(true) : store(false);
        }
        if (plan.splits == 1) return;
        // A block must outlive the others' reads of its part.
        __syncwarp();
        ptx::barrier_cluster_arrive_relaxed();
        ptx::barrier_cluster_wait();
    }
};
