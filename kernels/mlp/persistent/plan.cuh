// The plan that plan.py compiles into the kernel. Sizes of matrices and products are in cores.
#pragma once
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

// A block's share of a product: its outputs, the steps of k in a stage, and the warps along m, n and k.
struct Tile {
    int rows, columns, depth, warps_m, warps_n, warps_k;
};

enum Kind { FORWARD, BACKWARD, UPDATE, OUTPUT, MERGED };  // The last is FORWARD and then OUTPUT.
enum Early { NEITHER, A, B };                             // the operand that the phase before does not write

// Rows `first_row` to m of a · b, which has n columns and k steps, in tiles shared out among `blocks` blocks.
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

// clang-format off
#ifndef PLAN  // An example: 15-15-10 with a batch of 16, on two blocks.
#define SPLIT 0
#define LAYERS 2
#define JOBS 4
#define PLAN {                                                                                              \
    {{15, 15, {0, 2}, {16, 2}, {24, 2}}, {15, 10, {32, 2}, {40, 2}, {48, 2}}},                              \
    {{FORWARD, 0, {0, 2}, {16, 2}, {32, 2}, 0, 2, 2, 2, {2, 2, 16, 1, 1, 8}, 1, 1, 0, 1, A, true, true},    \
     {OUTPUT, 1, {32, 2}, {40, 2}, {64, 2}, 0, 2, 2, 2, {2, 2, 16, 1, 1, 8}, 1, 1, 0, 1, B, true, true},    \
     {UPDATE, 0, {0, 2}, {56, 2}, {16, 2}, 0, 2, 2, 2, {2, 2, 16, 1, 1, 8}, 1, 1, 0, 1, A, true, false},    \
     {UPDATE, 1, {32, 2}, {64, 2}, {40, 2}, 0, 2, 2, 2, {2, 2, 16, 1, 1, 8}, 1, 1, 1, 1, A, false, true}},  \
    {56, 2}, {64, 2}, 72, 0, 2, 16, true, 2, 128, 128}
#endif
// clang-format on

struct Plan {
    Layer layers[LAYERS];
    Job jobs[JOBS];
    Matrix last_deltas, top_deltas;  // of the last hidden layer and the output layer
    int passed_start, passed_lines;  // in the workspace, for a merged job's parts of the logits
    int blocks, batch;
    bool softmax;
    int stages, stage_lines, spare_lines;  // shared memory: a ring of stages, and then what the job needs
};

constexpr Plan plan = PLAN;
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
    static constexpr int M = job.m, N = job.n, K = job.k, ROUNDS = (K + DEEP - 1) / DEEP;
    static constexpr int ACROSS = job.across, TILES = job.tiles, FIRST_ROW = job.first_row;
    static constexpr int FIRST_BLOCK = job.first_block, TEAM = job.blocks, LAYER = job.layer;
    // Batches take turns with two places, one below the other.
    static constexpr int ROWS_ON_ODD = LAYER == 0 ? padded_cores(BATCH) : 0;
    int index = blockIdx.x - FIRST_BLOCK;

    __device__ bool is_ours() const { return index >= 0 && index < TEAM; }
    __device__ bool next() { return TILES > TEAM && (index += TEAM) < TILES; }
    __device__ int row() const { return FIRST_ROW + unsigned(index) / ACROSS * TALL; }
    __device__ int part() const { return unsigned(index) % ACROSS; }
    __device__ int column() const { return KIND == OUTPUT ? 0 : part() * WIDE; }

    // A task takes a stage for each round of k. An output task then needs its part of them again.
    static constexpr int AGAIN = KIND == OUTPUT && LAYER > 0 ? (ROUNDS + ACROSS - 1) / ACROSS : 0;
    static constexpr bool KEEPS_STAGES = AGAIN > 0 && ROUNDS <= STAGES;
    static constexpr int LOADS = ROUNDS + (KEEPS_STAGES ? 0 : AGAIN);
    __device__ int round_of(int load) const { return load < ROUNDS ? load : part() * AGAIN + load - ROUNDS; }
};
