// How the Hopper rungs share out c (m × n) = a (m × k) · b (k × n) among clusters of blocks. plan.py picks the numbers.
//
// A block computes a tile of TILE_M × TILE_N, one k-tile of TILE_K at a time. A cluster computes a cluster tile of
// cluster_m × cluster_n neighbouring tiles, whose blocks each load a share of what they have in common and multicast
// it. Where tiles are too few to fill the GPU, there is split-K as well, in two levels: `cluster_splits` that one
// cluster adds up in shared memory, times `grid_splits` that different clusters leave in global memory for
// add_partials. So a cluster has cluster_m × cluster_n × cluster_splits blocks.
//
// A tile that would hang over the edge of c moves back inside it, and repeats some of its neighbour's work, because TMA
// takes nearly twice as long to fill a box with zeros as to read it.
#pragma once
#include "gemm/partials.cuh"
#include "pipeline.cuh"

static_assert(TILE_K == 64, "a k-tile is one swizzled row of 16-bit values");
constexpr int SHARED_BYTES = 227 * 1024;

// Division by a number that the host knows. A real one takes over 100 cycles, and the first load waits for several.
struct Divisor {
    uint32_t value, factor, shift;

    __device__ uint32_t quotient(uint32_t dividend) const { return uint64_t(dividend) * factor >> shift; }
    __device__ uint32_t remainder(uint32_t dividend) const { return dividend - quotient(dividend) * value; }
};

// Cluster tiles are numbered down the columns of a band, so that neighbours in that order share their operands.
struct Plan {
    int m, n, k;
    int cluster_m, cluster_n;  // each 1, 2 or 4
    int cluster_splits, grid_splits;
    int k_tiles, longer;                // Each split has `k_tiles`, and the first `longer` have one more.
    int down;                           // cluster tiles, in a column of c
    int last_row, last_column;          // at which a tile may start
    Divisor cluster_tiles, band_tiles;  // in c, and in a band
    Divisor band_height, last_height;   // in cluster tiles
    uint8_t first_tiles[144];           // by cluster: see placement.py

    __device__ int blocks_per_split() const { return cluster_m * cluster_n; }
    // The blocks in a block's column or row of the cluster tile, with itself.
    __device__ int multicast_peers() const { return cluster_m + cluster_n - 1; }
    __device__ bool splits_k() const { return cluster_splits * grid_splits > 1; }
};

// This block's place in its cluster.
struct ClusterCoord {
    int y, x, split;

    __device__ explicit ClusterCoord(const Plan& plan) {
        const int rank = ptx::cluster_ctarank(), y_bits = plan.cluster_m / 2, x_bits = plan.cluster_n / 2;
        y = rank & (plan.cluster_m - 1), x = rank >> y_bits & (plan.cluster_n - 1), split = rank >> (y_bits + x_bits);
    }
};

// The rank of one of the plan.multicast_peers() that send to this block: first its column, then its row.
__device__ inline int multicast_peer(const Plan& plan, int index) {
    return ptx::cluster_ctarank() ^ (index < plan.cluster_m ? index : (index - plan.cluster_m + 1) * plan.cluster_m);
}

// The tiles that this block computes, one after another.
class TileScheduler {
    const Plan& plan;
    const ClusterCoord coord;
    uint32_t index = plan.first_tiles[ptx::clusterid()];

    __device__ void locate() {
        grid_split = plan.cluster_tiles.quotient(index);
        const int split = grid_split * plan.cluster_splits + coord.split;
        first_k_tile = split * plan.k_tiles + min(split, plan.longer), k_tiles = plan.k_tiles + (split < plan.longer);
        const uint32_t number = plan.cluster_tiles.remainder(index), within = plan.band_tiles.remainder(number);
        const uint32_t top = plan.band_tiles.quotient(number) * plan.band_height.value;
        const Divisor height = top + plan.band_height.value > plan.down ? plan.last_height : plan.band_height;
        const int new_row = ((top + height.remainder(within)) * plan.cluster_m + coord.y) * TILE_M;
        const int new_column = (height.quotient(within) * plan.cluster_n + coord.x) * TILE_N;
        row = min(new_row, plan.last_row), column = min(new_column, plan.last_column);
        repeated_rows = new_row - row, repeated_columns = new_column - column;
    }

   public:
    int row, column, grid_split;
    int repeated_rows, repeated_columns;
    int first_k_tile, k_tiles;

    // Starts at the first; every block has one.
    __device__ explicit TileScheduler(const Plan& plan) : plan(plan), coord(plan) { locate(); }

    __device__ bool next() {
        index += ptx::nclusterid();
        locate();
        return grid_split < plan.grid_splits;
    }
};

// Loads a box that `count` blocks need. Each reads a share of the rows, and sends it to all.
class Multicast {
    int bits, place;
    uint16_t blocks;

   public:
    // Their ranks are `stride` apart, and this block is at `place` among them.
    __device__ Multicast(int count, int stride, int place) : bits(count / 2), place(place) {
        const int two = 1 | 1 << stride, pattern = count == 2 ? two : two | two << 2 * stride;
        blocks = pattern << (ptx::cluster_ctarank() - place * stride);
    }

    template <class Value, int Rows, int Columns>
    __device__ void load(Value (&box)[Rows][Columns], const ptx::TensorMap& map, int row, int column,
                         ptx::Mbarrier& full) const {
        const int share = place * Rows >> bits;
        if (bits == 0)
            ptx::cp_async_bulk_tensor(box, map, row, column, full);
        else
            ptx::cp_async_bulk_tensor_multicast(box[share], map, row + share, column, full, blocks);
    }
};

__device__ inline Multicast same_rows(const Plan& plan) {
    return {plan.cluster_n, plan.cluster_m, ClusterCoord(plan).x};
}
__device__ inline Multicast same_columns(const Plan& plan) { return {plan.cluster_m, 1, ClusterCoord(plan).y}; }

// All THREADS call this, once one of them has set up the barriers.
template <int THREADS>
__device__ inline void sync_multicast_peers(const Plan& plan) {
    ptx::bar_sync(0, THREADS);
    if (plan.blocks_per_split() == 1) return;
    ptx::barrier_cluster_arrive_relaxed();
    ptx::barrier_cluster_wait();
}

// A block's partial sums for one split of a tile, as they will lie in c. They take the place of the pipeline's stages,
// once those are idle.
template <int HEIGHT, int WIDTH>
struct PartialTile {
    float sums[HEIGHT][WIDTH + 4];  // With this padding, the rows that a warp writes at once start in other banks.

    // The THREADS consumers of each block call this once they have written their sums. They add up a share of the
    // cluster's partial tiles, and store it in `c` (rows × columns), in which the tile starts at (top, left).
    // The order of a sum depends on its row of the tile, so the first `repeated` rows are left to the tile above.
    template <int THREADS, class Output>
    __device__ void add_splits(const Plan& plan, Output* c, int rows, int columns, int top, int left,
                               int repeated) const {
        if (plan.cluster_splits > 1)
            ptx::barrier_cluster_arrive_shared(), ptx::barrier_cluster_wait();
        else
            ptx::bar_sync(1, THREADS);
        // A read from another block takes about 0.2 µs, so a thread starts many before it uses one.
        if (plan.cluster_splits <= 4)
            add_share<THREADS, 4, 3>(plan, c, rows, columns, top, left, repeated);
        else
            add_share<THREADS, 2, 8>(plan, c, rows, columns, top, left, repeated);
        if (plan.cluster_splits == 1) return;
        // A block must outlive the others' reads of its partial tile.
        __syncwarp();
        ptx::barrier_cluster_arrive_relaxed();
        ptx::barrier_cluster_wait();
    }

   private:
    // A thread reads four columns of ROWS rows, from OTHERS blocks at a time.
    template <int THREADS, int ROWS, int OTHERS, class Output>
    __device__ void add_share(const Plan& plan, Output* c, int rows, int columns, int top, int left,
                              int repeated) const {
        constexpr int FOURS = WIDTH / 4, PASS = THREADS / FOURS;
        const int x = threadIdx.x % FOURS * 4, room = columns - left - x, stride = plan.cluster_splits * PASS;
        const int start = repeated + ClusterCoord(plan).split * PASS + threadIdx.x / FOURS;
        const int end = threadIdx.x < PASS * FOURS && room > 0 ? min(HEIGHT, rows - top) : 0;
        const int own = ptx::cluster_ctarank(), apart = plan.blocks_per_split(), blocks = plan.cluster_splits * apart;
        Output* corner = c + size_t(top) * columns + left + x;
#pragma unroll 1
        for (int first = start; first < end; first += ROWS * stride) {
            float4 totals[ROWS] = {};
#pragma unroll
            for (int i = 0, y = first; i < ROWS; ++i, y += stride)
                if (y < end) totals[i] = reinterpret_cast<const float4&>(sums[y][x]);
            // Each block starts with the one after it, so that none is read by all at once.
#pragma unroll 1
            for (int next = own + apart; next < own + blocks; next += OTHERS * apart) {
                float4 fours[OTHERS][ROWS] = {};
#pragma unroll
                for (int j = 0, other = next; j < OTHERS; ++j, other += apart) {
                    const bool exists = other < own + blocks;
                    const uint32_t partial = ptx::mapa(&sums[0][x], !exists          ? own
                                                                    : other < blocks ? other
                                                                                     : other - blocks);
#pragma unroll
                    for (int i = 0, y = first; i < ROWS; ++i, y += stride)
                        if (exists && y < end) fours[j][i] = ptx::ld_shared_cluster(partial + y * sizeof(sums[0]));
                }
#pragma unroll
                for (int i = 0; i < OTHERS * ROWS; ++i) totals[i % ROWS] += fours[i / ROWS][i % ROWS];
            }
            const auto store = [&](bool aligned) {
#pragma unroll
                for (int i = 0, y = first; i < ROWS; ++i, y += stride)
                    if (y < end) store_up_to_four(corner + size_t(y) * columns, totals[i], room, aligned);
            };
            columns % 4 == 0 ? store(true) : store(false);
        }
    }
};
