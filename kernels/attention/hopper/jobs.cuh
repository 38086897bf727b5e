// How the work is cut into jobs, and what a block keeps in shared memory.
#pragma once
#include "pipeline.cuh"

constexpr int TILE_QUERIES = 64 * WARPGROUPS;  // WARPGROUPS counts those that compute; one more loads.
constexpr int WARPS = 4 * WARPGROUPS;
constexpr int PANELS = DIMENSION / 64;

// A tile of queries against a run of keys, which is all that they see unless the keys are split.
struct Job {
    int head, first_query, first_key, end_key, split;
};

struct Problem {
    int heads, queries, keys;
    int reach;   // Query i sees the keys up to i + reach.
    int splits;  // jobs that share a tile's keys
    int group;   // heads that are worked on together

    __device__ int tiles() const { return (queries + TILE_QUERIES - 1) / TILE_QUERIES; }
    __device__ int jobs() const { return heads * tiles() * splits; }

    // Group by group, and in each the last queries first. Under a causal mask those are the longest jobs, which leaves
    // the short ones to fill the gaps at the end.
    __device__ Job job(int number) const {
        const int split = number % splits, tile = number / splits;
        const int first_head = tile / (group * tiles()) * group, members = min(group, heads - first_head);
        const int in_group = tile - first_head * tiles();
        const int first_query = (tiles() - 1 - in_group / members) * TILE_QUERIES;
        const int steps = (min(keys, first_query + TILE_QUERIES + reach) + TILE_KEYS - 1) / TILE_KEYS;
        return {first_head + in_group % members, first_query, steps * split / splits * TILE_KEYS,
                steps * (split + 1) / splits * TILE_KEYS, split};
    }
};

// Rows of a head as TMA lays them out: panels of 64 columns, in which each row permutes its eight 16-byte chunks.
template <int ROWS>
struct alignas(1024) Tile {
    uint4 panels[PANELS][ROWS][8];

    __device__ uint4* at(int row, int chunk) { return &panels[chunk / 8][row][chunk % 8 ^ row % 8]; }

    // Rows beyond the head's last load as zeros, and are not stored.
    __device__ void load(const ptx::TensorMap& map, int head, int first_row, ptx::Mbarrier& full) {
        ptx::mbarrier_arrive_expect_tx(full, sizeof(Tile));
#pragma unroll
        for (int i = 0; i < PANELS; ++i) ptx::cp_async_bulk_tensor(panels[i], map, head, first_row, 64 * i, full);
    }

    __device__ void store(const ptx::TensorMap& map, int head, int first_row) const {
#pragma unroll
        for (int i = 0; i < PANELS; ++i) ptx::cp_async_bulk_tensor(map, head, first_row, 64 * i, panels[i]);
        ptx::cp_async_bulk_commit_group();
    }
};

// A tile of v is held for longer than one of k, so it has a stage more.
constexpr int K_STAGES = 256 / DIMENSION, V_STAGES = K_STAGES + 1;

struct Shared {
    Tile<TILE_QUERIES> q;  // The warps move it to registers at once, so the next job's can follow early.
    Tile<TILE_KEYS> k[K_STAGES], v[V_STAGES];
    Tile<16> output[WARPS];
    Job job;  // It travels with q.
    Pipeline<1> q_pipeline;
    Pipeline<K_STAGES> k_pipeline;
    Pipeline<V_STAGES> v_pipeline;
};
static_assert(sizeof(Shared) <= 227 * 1024);
