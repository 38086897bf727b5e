// The plan that plan.py compiles into the kernel. Sizes of matrices and products are in cores.
//
// Each field arrives as a define of its own name, such as PLAN_STAGES for `plan.stages`. A field of Layer or Job is a
// list, with a value for each layer or job. example_plan.cuh shows them all.
#pragma once
#ifndef LAYERS
#include "mlp/persistent/example_plan.cuh"
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER 1
#else
#define HOPPER 0
#endif

// A place in the workspace, in lines of 128 bytes, and the cores in a row.
struct Matrix {
    int start, pitch;
};

struct Layer {
    int ins, outs;
    Matrix inputs, weights, masters;
};

// A block's share of a product: its outputs, the depth of a k-tile, and the warps along m, n and k.
struct Tile {
    int rows, columns, depth, warps_m, warps_n, warps_k;
};

enum Kind { FORWARD, BACKWARD, UPDATE, OUTPUT, MERGED };  // The last is FORWARD and then OUTPUT.
enum Early { NEITHER, A, B };                             // the operand that the phase before does not write

// Rows `first_row` to m of a · b, which has n columns and a depth of k, in tiles shared out among `blocks` blocks.
struct Job {
    Kind kind;
    int layer;
    Matrix a, b, result;
    int first_row, m, n, k;
    Tile tile;
    int across, tiles, first_block, blocks;
    Early early;
    bool starts_phase, ends_phase;
};

struct Plan {
    Layer layers[LAYERS];
    Job jobs[JOBS];
    Matrix last_deltas, top_deltas;  // of the last hidden layer and the output layer
    int passed_start, passed_lines;  // in the workspace, for a merged job's parts of the logits
    int blocks, batch;
    bool softmax;
    int stages, stage_lines, spare_lines;  // shared memory: the pipeline's stages, and then what the job needs
};

template <class Value, int COUNT>
constexpr Value nth(int index, const Value (&values)[COUNT]) {
    return values[index];
}

constexpr Layer read_layer(int i) {
    Layer layer{};
    layer.ins = nth(i, {LAYER_INS});
    layer.outs = nth(i, {LAYER_OUTS});
    layer.inputs = {nth(i, {LAYER_INPUTS_START}), nth(i, {LAYER_INPUTS_PITCH})};
    layer.weights = {nth(i, {LAYER_WEIGHTS_START}), nth(i, {LAYER_WEIGHTS_PITCH})};
    layer.masters = {nth(i, {LAYER_MASTERS_START}), nth(i, {LAYER_MASTERS_PITCH})};
    return layer;
}

constexpr Job read_job(int i) {
    Job job{};
    job.kind = nth(i, {JOB_KIND});
    job.layer = nth(i, {JOB_LAYER});
    job.a = {nth(i, {JOB_A_START}), nth(i, {JOB_A_PITCH})};
    job.b = {nth(i, {JOB_B_START}), nth(i, {JOB_B_PITCH})};
    job.result = {nth(i, {JOB_RESULT_START}), nth(i, {JOB_RESULT_PITCH})};
    job.first_row = nth(i, {JOB_FIRST_ROW});
    job.m = nth(i, {JOB_M});
    job.n = nth(i, {JOB_N});
    job.k = nth(i, {JOB_K});
    job.tile.rows = nth(i, {JOB_TILE_ROWS});
    job.tile.columns = nth(i, {JOB_TILE_COLUMNS});
    job.tile.depth = nth(i, {JOB_TILE_DEPTH});
    job.tile.warps_m = nth(i, {JOB_TILE_WARPS_M});
    job.tile.warps_n = nth(i, {JOB_TILE_WARPS_N});
    job.tile.warps_k = nth(i, {JOB_TILE_WARPS_K});
    job.across = nth(i, {JOB_ACROSS});
    job.tiles = nth(i, {JOB_TILES});
    job.first_block = nth(i, {JOB_FIRST_BLOCK});
    job.blocks = nth(i, {JOB_BLOCKS});
    job.early = nth(i, {JOB_EARLY});
    job.starts_phase = nth(i, {JOB_STARTS_PHASE});
    job.ends_phase = nth(i, {JOB_ENDS_PHASE});
    return job;
}

constexpr Plan read_plan() {
    Plan plan{};
    for (int i = 0; i < LAYERS; ++i) plan.layers[i] = read_layer(i);
    for (int i = 0; i < JOBS; ++i) plan.jobs[i] = read_job(i);
    plan.last_deltas = {PLAN_LAST_DELTAS_START, PLAN_LAST_DELTAS_PITCH};
    plan.top_deltas = {PLAN_TOP_DELTAS_START, PLAN_TOP_DELTAS_PITCH};
    plan.passed_start = PLAN_PASSED_START;
    plan.passed_lines = PLAN_PASSED_LINES;
    plan.blocks = PLAN_BLOCKS;
    plan.batch = PLAN_BATCH;
    plan.softmax = PLAN_SOFTMAX;
    plan.stages = PLAN_STAGES;
    plan.stage_lines = PLAN_STAGE_LINES;
    plan.spare_lines = PLAN_SPARE_LINES;
    return plan;
}

constexpr Plan plan = read_plan();
constexpr int WARPS = 8, THREADS = 32 * WARPS;  // that multiply
constexpr int BLOCKS = plan.blocks, BATCH = plan.batch, STAGES = plan.stages;
constexpr int PASSED_START = plan.passed_start, PASSED_LINES = plan.passed_lines;
constexpr int INS = plan.layers[0].ins, OUTS = plan.layers[LAYERS - 1].outs;

__host__ __device__ constexpr int padded_cores(int count) { return (count + 15) / 16 * 2; }

// Job J's tile number `index`.
template <int J>
struct Task {
    static constexpr Job job = plan.jobs[J];
    static constexpr Kind KIND = job.kind;
    static constexpr bool A_DOWN = KIND == UPDATE, B_DOWN = KIND != BACKWARD;  // as in Operand
    static constexpr int TALL = job.tile.rows, WIDE = job.tile.columns, DEEP = job.tile.depth;
    static constexpr int M = job.m, N = job.n, K = job.k, K_TILES = (K + DEEP - 1) / DEEP;
    static constexpr int ACROSS = job.across, TILES = job.tiles, FIRST_ROW = job.first_row;
    static constexpr int FIRST_BLOCK = job.first_block, OWN_BLOCKS = job.blocks, LAYER = job.layer;
    // Batches take turns with two places, one below the other.
    static constexpr int ROWS_ON_ODD = LAYER == 0 ? padded_cores(BATCH) : 0;
    int index = blockIdx.x - FIRST_BLOCK;

    __device__ bool is_ours() const { return index >= 0 && index < OWN_BLOCKS; }
    __device__ bool next() { return TILES > OWN_BLOCKS && (index += OWN_BLOCKS) < TILES; }
    __device__ int row() const { return FIRST_ROW + unsigned(index) / ACROSS * TALL; }
    __device__ int part() const { return unsigned(index) % ACROSS; }
    __device__ int column() const { return KIND == OUTPUT ? 0 : part() * WIDE; }

    // A task takes a stage for each k-tile. An output task then needs its part of them again.
    static constexpr int AGAIN = KIND == OUTPUT && LAYER > 0 ? (K_TILES + ACROSS - 1) / ACROSS : 0;
    static constexpr bool KEEPS_STAGES = AGAIN > 0 && K_TILES <= STAGES;
    static constexpr int LOADS = K_TILES + (KEEPS_STAGES ? 0 : AGAIN);
    __device__ int k_tile_of(int load) const { return load < K_TILES ? load : part() * AGAIN + load - K_TILES; }
};
