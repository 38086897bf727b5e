// The output layer: its sums, the loss's gradient, and the last hidden layer's deltas.
//
// run_output() is a phase of its own, in which a block takes all the units of 16 samples. merge_output() saves that
// phase where the last hidden layer's tiles are small: each block goes on with the units that it has just made.
#pragma once
#include "mlp/persistent/epilogues.cuh"

constexpr int OUT_CORES = padded_cores(OUTS);
__shared__ __align__(8) float logits[16][8 * OUT_CORES + 8];
__shared__ Core output_deltas[2 * OUT_CORES];

struct KeepLogits {
    __device__ int fetch(int, int) const { return 0; }
    __device__ void finish(int row, int column, float2 sums, int) const {
        reinterpret_cast<float2&>(logits[row % 2 * 8 + lane_id() / 4][unit_of(column)]) = sums;
    }
};

// The deltas of 16 samples × 16 units, from the output layer's. The units are at `at` among `count` cores in shared
// memory, whose first is `column` of the layer. There is no branch, so that several calls overlap.
template <int K, class Epilogue>
__device__ inline void pass_back(const Epilogue& epilogue, const Core* errors, Operand<false> weights,
                                 Operand<false> hidden, int row, int column, int at, int count) {
    const int safe = at < count ? at : 0;
    Accumulators<1, 2> acc;
#pragma unroll UNROLL
    for (int k = 0; k < K; k += 2) multiply_warp(acc, Operand<false>{errors + k, K}, weights.from(safe, k));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const auto leading = hidden.at(i / 2, safe + i % 2).leading(lane_id());
        if (at < count) epilogue.finish(row + i / 2, column + at + i % 2, acc.pair(i / 2, i % 2), leading);
    }
}

// The output layer for 16 samples. Blocks that share samples each find all its deltas, and a part of those below.
template <int J>
__device__ __forceinline__ void run_output(Task<J> task, Step& step) {
    using T = Task<J>;
    constexpr Job job = T::job;
    // Eight lanes take a sample, each two outputs of every 16.
    const int sample = threadIdx.x / 8, warp = warp_id(), row = task.row();
    const auto output = [](int i) { return int(i / 2 * 16 + threadIdx.x % 8 * 2 + i % 2); };
    const auto exists = [&](int i) { return sample < 16 && row * 8 + sample < step.rows && output(i) < OUTS; };
    float targets[OUT_CORES], values[OUT_CORES];
#pragma unroll
    for (int i = 0; i < OUT_CORES; ++i) targets[i] = exists(i) ? step.y[(row * 8 + sample) * OUTS + output(i)] : 0;
    multiply_tile(task, step, KeepLogits{});
    sync_warps();
    if (sample < 16) {
#pragma unroll
        for (int i = 0; i < OUT_CORES; ++i) values[i] = logits[sample][output(i)];
        find_errors<8, plan.softmax>(values, targets, exists);
#pragma unroll
        for (int i = 0; i < OUT_CORES; i += 2) {
            const float2 deltas = {values[i], values[i + 1]};
            const int column = output(i) / 8, pair = sample % 8 * 4 + threadIdx.x % 4;
            output_deltas[sample / 8 * OUT_CORES + column].set(pair, deltas);
            if (task.part() == 0) core_at(step.workspace, job.result, row + sample / 8, column).set(pair, deltas);
        }
    }
    sync_warps();

    // The same stages again. What was k is now n, of which each warp takes 16 at a time.
    constexpr int UNITS = plan.layers[T::LAYER].ins;
    constexpr Matrix last_deltas = plan.last_deltas;
    const PassBack<UNITS> epilogue{step.workspace, last_deltas, job.a};
#pragma unroll(T::KEEPS_STAGES ? 2 : 1)
    for (int again = 0; again < T::AGAIN; ++again) {
        const int k_tile = task.k_tile_of(T::K_TILES + again);
        if (T::KEEPS_STAGES && k_tile >= T::K_TILES) break;
        const Core* activations = T::KEEPS_STAGES
                                      ? stage_cores((step.feed.newest + STAGES + 1 - T::K_TILES + k_tile) % STAGES)
                                      : step.feed.wait(task, step.workspace, step.odd);
        const Operand<false> weights{activations + 2 * T::DEEP, T::WIDE};
#pragma unroll
        for (int first = 0; first < T::DEEP; first += 2 * WARPS)
            pass_back<OUT_CORES>(epilogue, output_deltas, weights, {activations, T::DEEP}, row, k_tile * T::DEEP,
                                 first + 2 * warp, min(T::DEEP, padded_cores(UNITS) - k_tile * T::DEEP));
        if (!T::KEEPS_STAGES) step.feed.release();
    }
    for (int k_tile = 0; T::KEEPS_STAGES && k_tile < T::K_TILES; ++k_tile) step.feed.release();
}

// The blocks that share samples pass each other their parts of the logits through L2. A word's last bit tells
// whether it is this step's, so neither side needs a fence or a flag.
struct PassedLogits {
    uint4 words;

    __device__ void send(float2 low, float2 high, int odd) {
        const auto tagged = [=](float value) { return __float_as_uint(value) & ~1u | !odd; };
        asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(this), "r"(tagged(low.x)),
                     "r"(tagged(low.y)), "r"(tagged(high.x)), "r"(tagged(high.y)));
    }

    __device__ uint4 receive() const {
        uint4 got;
        asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)
                     : "l"(this));
        return got;
    }

    __device__ static bool are_new(uint4 got, int odd) {
        const uint32_t tags = odd ? ~(got.x | got.y | got.z | got.w) : got.x & got.y & got.z & got.w;
        return tags & 1;
    }
};

// Waits for one in every GROUP_WARPS of ACROSS blocks' parts, from the `member`-th on, and adds them up.
template <int ACROSS, int GROUP_WARPS, int HALVES>
__device__ inline void gather_logits(float4 (&sums)[2], const PassedLogits (*parts)[2][32], int member, int odd) {
    constexpr int COUNT = (ACROSS + GROUP_WARPS - 1) / GROUP_WARPS;
    const auto part = [&](int n) { return min(n * GROUP_WARPS + member, ACROSS - 1); };
    // Reading them all again and again would hold up their writers, so at first a lane watches one word of a part.
    if (COUNT * HALVES > 4)
        while (!__all_sync(~0u, PassedLogits::are_new(parts[part(lane_id())][HALVES - 1][0].receive(), odd))) continue;
    bool complete;
    do {
        complete = true, sums[0] = sums[1] = {};
#pragma unroll
        for (int n = 0; n < COUNT * HALVES; ++n) {
            const uint4 got = parts[part(n / HALVES)][n % HALVES][lane_id()].receive();
            const float weight = (n / HALVES + 1) * GROUP_WARPS <= ACROSS || n / HALVES * GROUP_WARPS + member < ACROSS;
            float4& sum = sums[n % HALVES];
            sum.x += weight * __uint_as_float(got.x), sum.y += weight * __uint_as_float(got.y);
            sum.z += weight * __uint_as_float(got.z), sum.w += weight * __uint_as_float(got.w);
            complete &= PassedLogits::are_new(got, odd);
        }
    } while (!__all_sync(~0u, complete));
}

// A tile of the last hidden layer, and then its share of the output layer, which has at most 16 outputs.
// Each 16 samples of the tile have GROUP_WARPS warps. A lane holds four outputs of two samples, as mma leaves them.
template <int J>
__device__ __forceinline__ void merge_output(Task<J> task, Step& step) {
    using T = Task<J>;
    constexpr Layer layer = plan.layers[LAYERS - 1];
    constexpr Matrix last_deltas = plan.last_deltas, top_deltas = plan.top_deltas;
    constexpr int GROUPS = T::TALL / 2, GROUP_WARPS = WARPS / GROUPS, HALVES = BATCH > 8 ? 2 : 1;
    const int warp = warp_id(), lane = lane_id(), group = warp % GROUPS, member = warp / GROUPS;
    const int top = task.row(), left = task.column(), row = top + 2 * group;
    const bool has_rows = row < T::M, leads = has_rows && member == 0;
    // From the end of the spare shared memory. The partial sums of split-K, and then `gathered`, are at its start.
    constexpr int SPARE_LINES = plan.spare_lines;
    Core* errors = reinterpret_cast<Core*>(shared_lines + STAGES * STAGE_LINES + SPARE_LINES) - 2 * T::TALL;
    Core *weights = errors - 2 * T::WIDE, *hidden = weights - T::TALL * T::WIDE;
    const auto gathered = reinterpret_cast<float4(*)[2][32]>(stage_cores(STAGES));

    const uint4* source = reinterpret_cast<const uint4*>(&core_at(step.workspace, layer.weights, left));
    for (int piece = threadIdx.x; piece < min(T::WIDE, T::N - left) * 16 * PLANES; piece += THREADS)
        ptx::cp_async(reinterpret_cast<uint4*>(weights) + piece, source + piece);
    ptx::cp_async_commit_group();
    const auto output = [](int i) { return unit_of(i / 2) + i % 2; };
    const auto sample = [&](int half) { return (row + half) * 8 + lane / 4; };
    const auto exists = [&](int half, int i) { return sample(half) < step.rows && output(i) < OUTS; };
    float targets[2][4], values[2][4];
#pragma unroll
    for (int n = 0; n < 8; ++n) {
        const int half = n / 4, i = n % 4;
        targets[half][i] = leads && exists(half, i) ? step.y[sample(half) * OUTS + output(i)] : 0;
        // The bias starts the sum, unless its input is among some tile's columns.
        const float* biases =
            &core_at<FloatCore>(step.workspace, layer.masters, layer.ins / 8, i / 2).pairs[lane % 4].x;
        values[half][i] = leads && layer.ins % 16 == 0 ? biases[i % 2] : 0;
    }
    multiply_tile(task, step,
                  Activate<layer.ins>{step.workspace, layer.inputs, hidden - top * T::WIDE - left, T::WIDE});
    ptx::cp_async_wait_group();
    sync_warps();

    const auto passed = reinterpret_cast<PassedLogits(*)[2][32]>(step.workspace + PASSED_START) + row / 2 * T::ACROSS;
    if (leads) {
        Accumulators<1, 2> acc;
#pragma unroll UNROLL
        for (int k = 0; k < T::WIDE; k += 2)
            if (T::N % T::WIDE == 0 || left + k < T::N)
                multiply_warp(acc, Operand<false>{hidden, T::WIDE}.from(2 * group, k),
                              Operand<true>{weights + 2 * k, 2});
#pragma unroll
        for (int half = 0; half < HALVES; ++half)
            passed[task.part()][half][lane].send(acc.pair(half, 0), acc.pair(half, 1), step.odd);
    }
    if (has_rows) {
        float4 sums[2];
        gather_logits<T::ACROSS, GROUP_WARPS, HALVES>(sums, passed, member, step.odd);
        gathered[warp][0][lane] = sums[0], gathered[warp][1][lane] = sums[1];
    }
    sync_warps();

    if (leads) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            float (&own)[4] = values[half];
#pragma unroll
            for (int each = 0; each < GROUP_WARPS; ++each) {
                const float4 sums = gathered[each * GROUPS + group][half][lane];
                own[0] += sums.x, own[1] += sums.y, own[2] += sums.z, own[3] += sums.w;
            }
            find_errors<4, plan.softmax>(own, targets[half], [&](int i) { return exists(half, i); });
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const float2 pair = {values[n / 2][n % 2 * 2], values[n / 2][n % 2 * 2 + 1]};
            errors[4 * group + n].set(lane, pair);
            if (left == 0) core_at(step.workspace, top_deltas, row + n / 2, n % 2).set(lane, pair);
        }
    }
    sync_warps();
    const PassBack<layer.ins> epilogue{step.workspace, last_deltas, layer.inputs};
#pragma unroll
    for (int first = 0; first < T::WIDE; first += 2 * GROUP_WARPS)
        pass_back<2>(epilogue, errors + 4 * group, {weights, 2}, {hidden + 2 * group * T::WIDE, T::WIDE}, row, left,
                     first + 2 * member, has_rows ? min(T::WIDE, T::N - left) : 0);
}
