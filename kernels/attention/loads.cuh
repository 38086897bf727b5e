// The producer of the forward Hopper kernels: one thread that starts all the loads, as far ahead as there is room.
#pragma once
#include "schedule.cuh"
#include "tma_tiles.cuh"

constexpr int TILE_QUERIES = 64 * WARPGROUPS;  // WARPGROUPS counts those that compute; one more loads.
constexpr int WARPS = 4 * WARPGROUPS;

// A tile of queries against a run of keys, which is all that they see unless the keys are split.
struct Job {
    int head;  // negative when no job is left
    int first_row, first_key, end_key, split;

    __device__ Job in_uniform_registers() const {
        return {uniform(head), uniform(first_row), uniform(first_key), uniform(end_key), uniform(split)};
    }
};

// A key has PIECES rows in a tile of k or v: one, or the high and the low half of a float. The stages of q take what
// room is left of BYTES. More than one matter where a job has so few keys that most of its bytes are queries.
template <class Value, int PIECES, int K_STAGES, int V_STAGES, int BYTES>
struct Loads {
    using QueryTile = Tile<TILE_QUERIES>;
    using KeyTile = Tile<PIECES * TILE_KEYS, Value>;
    static constexpr int ROOM = (BYTES - 1024 - (K_STAGES + V_STAGES) * sizeof(KeyTile)) / sizeof(QueryTile);
    static constexpr int Q_STAGES = ROOM < 3 ? ROOM : 3;

    QueryTile q[Q_STAGES];  // The warps move one to registers at once, so that the next can follow early.
    KeyTile k[K_STAGES], v[V_STAGES];
    Job jobs[Q_STAGES];  // Each travels with its q.
    Pipeline<Q_STAGES> q_pipeline;
    Pipeline<K_STAGES> k_pipeline;
    Pipeline<V_STAGES> v_pipeline;

    // One thread in each of the warps 1 to 3 takes a pipeline.
    __device__ void init(int warp) {
        if (warp == 1) q_pipeline.init(32 * WARPS);
        if (warp == 2) k_pipeline.init(WARPS);
        if (warp == 3) v_pipeline.init(WARPS);
    }

    __device__ void produce(const ptx::TensorMap& q_map, const ptx::TensorMap& k_map, const ptx::TensorMap& v_map,
                            const Sizes& sizes, int band, unsigned* tickets) {
        Producer queries(q_pipeline);
        Producer keys(k_pipeline);
        Producer values(v_pipeline);
        const Schedule schedule{sizes.heads, ceil_div(sizes.rows, TILE_QUERIES), sizes.splits, band, tickets};
        for (int number = blockIdx.x; number < schedule.jobs();) {
            const auto [head, rank, split] = schedule.place(number);
            const int first_row = (schedule.tiles - 1 - rank) * TILE_QUERIES, kv_head = head / sizes.group;
            const int steps = ceil_div(min(sizes.keys, first_row + TILE_QUERIES + sizes.reach), TILE_KEYS);
            const int start = steps * split / sizes.splits * TILE_KEYS;
            const int end = steps * (split + 1) / sizes.splits * TILE_KEYS;

            const auto [q_stage, q_full] = queries.acquire();
            jobs[q_stage] = {head, first_row, start, end, split};
            ptx::mbarrier_arrive_expect_tx(q_full, sizeof(QueryTile));
            q[q_stage].load(q_map, head, first_row, q_full);
            if (PIECES > 1) ptx::griddepcontrol_wait();  // The kernel before makes the halves.
            for (int key = start; key < end; key += TILE_KEYS) {
                // As late as hides the wait for it, so that the next job goes to the block that is free first.
                if (key + TILE_KEYS == end) number = schedule.after(number);
                const auto [k_stage, k_full] = keys.acquire(sizeof(KeyTile));
                k[k_stage].load(k_map, kv_head, PIECES * key, k_full);
                const auto [v_stage, v_full] = values.acquire(sizeof(KeyTile));
                v[v_stage].load(v_map, kv_head, PIECES * key, v_full);
            }
        }
        const auto [q_stage, q_full] = queries.acquire();
        jobs[q_stage].head = -1;
        ptx::mbarrier_arrive(q_full);
    }
};
