// What a block keeps in shared memory, and the thread that starts all the loads.
#pragma once
#include "../../attention/schedule.cuh"
#include "grad_q.cuh"

constexpr int TILE_KEYS = 128;  // 64 for each warpgroup
constexpr int KEY_STAGES = 128 / DIMENSION, QUERY_STAGES = 2;

// Of one tile of queries, as the two products of scores start from them.
struct Statistics {
    float score[TILE_QUERIES];     // -lse √dimension, or -∞ beyond the last query
    float gradient[TILE_QUERIES];  // -delta
};

// A tile of keys against tiles of queries: all that see it, in every head that shares it, unless they are split.
struct Job {
    int kv_head;  // negative when no job is left
    int first_key, steps, split;
};

struct Step {
    int tile;  // among the floats of grad_q
    int head, first_query;
    int is_last;  // whether these queries see no later keys
};

struct Maps {
    const ptx::TensorMap &q, &k, &v, &grad_output, &grad_k, &grad_v;
};

struct Shared {
    Tile<TILE_KEYS> k[KEY_STAGES], v[KEY_STAGES];
    Tile<TILE_QUERIES> q[QUERY_STAGES], grad_output[QUERY_STAGES];
    Tile<TILE_QUERIES, Element, TILE_KEYS> grad_scores[2];
    union {
        Tile<16> rows;
        Fragment fragment;
        RoundedFragment grad_q;
    } patches[WARPS];
    Statistics statistics[QUERY_STAGES];
    Job jobs[KEY_STAGES];
    Step steps[QUERY_STAGES];
    Pipeline<KEY_STAGES> key_pipeline;
    Pipeline<QUERY_STAGES> query_pipeline;
    ptx::Mbarrier written[2];  // when all warps have stored their grad_scores

    __device__ void init() {
        for (ptx::Mbarrier& barrier : written) ptx::mbarrier_init(barrier, WARPS);
        key_pipeline.init(32 * WARPS), query_pipeline.init(32 * WARPS);
    }
};
static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);

class Loader {
    Shared& shared;
    const Maps& maps;
    const Statistics* const statistics;
    const Sizes& sizes;
    const int tiles = ceil_div(sizes.queries, TILE_QUERIES);
    Producer<KEY_STAGES> keys{shared.key_pipeline};
    Producer<QUERY_STAGES> queries{shared.query_pipeline};

    __device__ void load_job(int kv_head, int first_key, int split) {
        const int seeing = tiles - max(0, first_key - sizes.reach) / TILE_QUERIES;
        const int start = seeing * sizes.group * split / sizes.splits;
        const int end = seeing * sizes.group * (split + 1) / sizes.splits;
        const auto [key_stage, key_full] = keys.acquire();
        shared.jobs[key_stage] = {kv_head, first_key, end - start, split};
        ptx::mbarrier_arrive_expect_tx(key_full, 2 * sizeof shared.k[0]);
        shared.k[key_stage].load(maps.k, kv_head, first_key, key_full);
        shared.v[key_stage].load(maps.v, kv_head, first_key, key_full);
        ptx::griddepcontrol_wait();

        // From the last queries down, since those are the ones that all of a head's jobs read.
        for (int step = start; step < end; ++step) {
            const int member = step / seeing, head = kv_head * sizes.group + member;
            const int tile = tiles - 1 - step % seeing, first_query = tile * TILE_QUERIES;
            const int carried = (WHOLE_HEADS ? blockIdx.x * sizes.group + member : head) * tiles + tile;
            const bool is_last = first_key + TILE_KEYS >= min(sizes.keys, first_query + TILE_QUERIES + sizes.reach);
            const auto [stage, full] = queries.acquire();
            shared.steps[stage] = {carried, head, first_query, is_last};
            ptx::fence_proxy_async();
            ptx::mbarrier_arrive_expect_tx(full, 2 * sizeof shared.q[0] + sizeof(Statistics));
            shared.q[stage].load(maps.q, head, first_query, full);
            shared.grad_output[stage].load(maps.grad_output, head, first_query, full);
            ptx::cp_async_bulk(&shared.statistics[stage], &statistics[head * tiles + tile], sizeof(Statistics), full);
        }
    }

   public:
    __device__ Loader(Shared& shared, const Maps& maps, const Statistics* statistics, const Sizes& sizes)
        : shared(shared), maps(maps), statistics(statistics), sizes(sizes) {}

    __device__ void produce(int band, unsigned* tickets) {
        const int key_tiles = ceil_div(sizes.keys, TILE_KEYS), together = WHOLE_HEADS ? key_tiles : 1;
        const Schedule schedule{sizes.heads / sizes.group, WHOLE_HEADS ? 1 : key_tiles, sizes.splits, band, tickets};
        for (int number = blockIdx.x; number < schedule.jobs(); number = schedule.after(number)) {
            const auto [kv_head, rank, split] = schedule.place(number);
            for (int tile = rank; tile < rank + together; ++tile) load_job(kv_head, tile * TILE_KEYS, split);
        }
        const auto [key_stage, key_full] = keys.acquire();
        shared.jobs[key_stage].kv_head = -1;
        ptx::mbarrier_arrive(key_full);
    }
};
