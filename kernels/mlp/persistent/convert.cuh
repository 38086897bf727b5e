// Between the workload's row-major arrays and the workspace's cores. Every block takes part.
#pragma once
#include "mlp/persistent/feed.cuh"

struct Weights {
    float* of[LAYERS][2];  // matrix and bias
};

// Calls visit(row, column, i, j) in each lane for its pair (i, j), (i, j + 1) of each of so many cores.
template <class Visit>
__device__ inline void for_each_pair(int rows, int columns, Visit visit) {
#pragma unroll 1
    for (int core = blockIdx.x * WARPS + warp_id(); core < rows * columns; core += BLOCKS * WARPS) {
        const int row = core / columns, column = core % columns;
        visit(row, column, row * 8 + lane_id() / 4, column * 8 + lane_id() % 4 * 2);
    }
}

// Where the weight from input i to unit j is, or null for padding.
__device__ inline float* find_weight(Layer layer, float* const (&arrays)[2], int i, int j) {
    return j >= layer.outs || i > layer.ins ? nullptr
           : i < layer.ins                  ? arrays[0] + size_t(i) * layer.outs + j
                                            : arrays[1] + j;
}

template <int L = 0>
__device__ inline void load_layers(Line* workspace, const Weights& weights) {
    constexpr Layer layer = plan.layers[L];
    for_each_pair(layer.inputs.pitch, layer.weights.pitch, [=, &weights](int row, int column, int i, int j) {
        const float *first = find_weight(layer, weights.of[L], i, j),
                    *second = find_weight(layer, weights.of[L], i, j + 1);
        const float2 values = {first ? *first : 0, second ? *second : 0};
        core_at<FloatCore>(workspace, layer.masters, row, column).set(lane_id(), values);
        core_at(workspace, layer.weights, row, column).set(lane_id(), values);
    });
    // The input that is always 1 may lie past the cores that a forward product writes.
    if (L > 0 && layer.ins % 16 == 0)
        for_each_pair(padded_cores(BATCH), 2, [=](int row, int column, int, int j) {
            core_at(workspace, layer.inputs, row, layer.ins / 8 + column).set(lane_id(), {float(j == 0), 0});
        });
    if constexpr (L + 1 < LAYERS)
        load_layers<L + 1>(workspace, weights);
    else  // No logits have been passed yet.
        for_each_pair(PASSED_LINES, 1,
                      [=](int line, int, int, int) { workspace[PASSED_START + line].words[lane_id()] = 0; });
}

template <int L = 0>
__device__ inline void store_layers(Line* workspace, const Weights& weights) {
    constexpr Layer layer = plan.layers[L];
    for_each_pair(layer.inputs.pitch, layer.weights.pitch, [=, &weights](int row, int column, int i, int j) {
        const float2 values = core_at<FloatCore>(workspace, layer.masters, row, column).pairs[lane_id()];
        if (float* weight = find_weight(layer, weights.of[L], i, j)) *weight = values.x;
        if (float* weight = find_weight(layer, weights.of[L], i, j + 1)) *weight = values.y;
    });
    if constexpr (L + 1 < LAYERS) store_layers<L + 1>(workspace, weights);
}

// On Hopper three spare warps convert the batches. Elsewhere the eight do, and the last blocks come first, as they
// are the least likely to have a tile.
constexpr int CONVERTERS = HOPPER ? 96 : THREADS;
__device__ inline unsigned converter() { return (BLOCKS - 1 - blockIdx.x) * CONVERTERS + threadIdx.x % CONVERTERS; }

// Converts `rows` samples to the first or second batch of cores, a thread for each row of a core.
__device__ inline void convert_batch(Line* workspace, const Input* x, int rows, int odd) {
    constexpr Matrix inputs = plan.layers[0].inputs;
    constexpr int COUNT = padded_cores(BATCH) * inputs.pitch * 8, STRIDE = BLOCKS * CONVERTERS;
    constexpr int AT_ONCE = COUNT <= STRIDE ? 1 : FP16 ? 4 : 2;
    Core* cores = &core_at(workspace, inputs, odd * padded_cores(BATCH));
#pragma unroll 1
    for (unsigned item = converter(); item < COUNT; item += AT_ONCE * STRIDE) {
        Eight loaded[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; ++n) {
            const unsigned core = (item + n * STRIDE) / 8;
            const int sample = core / inputs.pitch * 8 + item % 8, i = core % inputs.pitch * 8;
            loaded[n] = load_inputs<INS>(x + size_t(sample) * INS, i, sample < rows);
        }
#pragma unroll
        for (int n = 0; n < AT_ONCE; ++n)
            if (item + n * STRIDE < COUNT) cores[(item + n * STRIDE) / 8].set_row(item % 8, loaded[n]);
    }
}

__device__ inline void prefetch_to_l2(const void* start, int bytes) {
#pragma unroll 1
    for (int at = converter() * 128; at < bytes; at += BLOCKS * CONVERTERS * 128)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(start) + at));
}

struct Samples {
    const Input* x;
    const float* y;
    int count;

    __device__ int rows_from(int first) const { return max(0, min(BATCH, count - first)); }

    __device__ void fetch(Line* workspace, int first, int odd) const {
        prefetch_to_l2(y + size_t(first) * OUTS, sizeof(float) * rows_from(first) * OUTS);
        prefetch_to_l2(x + size_t(first + BATCH) * INS, sizeof(Input) * rows_from(first + BATCH) * INS);
        convert_batch(workspace, x + size_t(first) * INS, rows_from(first), odd);
    }

    // A stage may reach into the second batch before that is first written, and multiply it by zeros.
    __device__ void fetch_first(Line* workspace) const {
        fetch(workspace, 0, 0);
        convert_batch(workspace, x, 0, 1);
    }
};
