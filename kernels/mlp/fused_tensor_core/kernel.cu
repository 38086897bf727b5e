// An epoch of minibatch SGD in one launch: fp16 products, fp32 sums, and fp32 master weights that never leave
// the tensor cores' accumulator registers.
//
// A cluster of 8 blocks splits the hidden layer, 16 units each. Everything is transposed (units × samples), so that
// an accumulator tile of weights, rounded to fp16, is the A operand of the forward product as it stands. A step:
//   1. Seven warps each own 112 inputs. They make their part of the hidden sums, keep the batch in registers for
//      the update, and start the bulk copy of the next batch.
//   2. Eight warps each take 8 samples: add the parts, apply ReLU, and send this block's part of the logits to
//      the same warp of every block. That is the step's only exchange.
//   3. The same warps work out the softmax and the deltas.
//   4. The seven add deltas × batch into their weights, while the eighth updates the second layer and the biases.
// Masters are held divided by rate / batch, so the update is a bare product and deltas stay in fp16's range.
#include "mlp/fused/exchange.cuh"

constexpr int BLOCKS = 8, WARPS = 8, OWNERS = 7, BATCH = 64, UNITS = 16;
constexpr int SPANS = 7;                            // runs of 16 inputs that one warp owns
constexpr int SPAN_ROWS = BATCH / 16 * SPANS * 32;  // 16-byte rows in one warp's part of a batch
constexpr int LOGIT_BYTES = BLOCKS * 10 * 8 * 4;    // that one warp receives in a step

struct Shared {
    uint4 batch[OWNERS][BATCH / 16][SPANS][32];  // 16 samples × 16 inputs, as four 8×8 matrices
    float4 parts[OWNERS][WARPS][32];
    float2 logits[2][WARPS][BLOCKS][40];  // 10 classes × 8 samples; steps alternate between the two
    // Operands in register order, a uint4 for each lane. The first three are 16 × 16 samples.
    uint4 deltas[BATCH / 16][32], hidden[BATCH / 16][32], errors[BATCH / 16][32];
    uint4 second[32], second_transposed[32];
    float4 biases[32];
    Mbarrier batch_arrived[OWNERS], logits_arrived[2][WARPS];
};

// Preparation: a block rounds one batch to fp16, zero-padded, in the order of Shared::batch.
extern "C" __global__ void narrow_inputs(const float* x, half* tiles, int ins, int samples, int batch) {
    for (int item = threadIdx.x; item < OWNERS * SPAN_ROWS; item += blockDim.x) {
        const int lane = item % 32, span = item / SPAN_ROWS * SPANS + item / 32 % SPANS;
        const int row = item % SPAN_ROWS / (32 * SPANS) * 16 + lane / 16 * 8 + lane % 8,
                  i = span * 16 + lane / 8 % 2 * 8;
        const size_t sample = size_t(blockIdx.x) * batch + row;
        const auto at = [&](int n) {
            return row < batch && sample < samples && i + n < ins ? x[sample * ins + i + n] : 0;
        };
        const auto pair = [&](int n) { return pack_halves(at(n), at(n + 1)); };
        reinterpret_cast<uint4*>(tiles)[size_t(blockIdx.x) * OWNERS * SPAN_ROWS + item] = {pair(0), pair(2), pair(4),
                                                                                           pair(6)};
    }
}

__device__ inline int lane_id() { return threadIdx.x % 32; }
// Where element n of a lane's four sits in a 16×8 accumulator tile.
__device__ inline int tile_row(int n) { return lane_id() / 4 + n / 2 * 8; }
__device__ inline int tile_column(int n) { return lane_id() % 4 * 2 + n % 2; }

__device__ inline void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
    mma_16x8x16(sums, {a.x, a.y, a.z, a.w}, b0, b1);
}

__device__ inline uint32_t transposed(uint32_t matrix) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
    return matrix;
}

__device__ inline uint2 narrowed(const float (&tile)[4], float scale = 1) {
    return {pack_halves(tile[0] * scale, tile[1] * scale), pack_halves(tile[2] * scale, tile[3] * scale)};
}

// Two accumulator tiles side by side, as one 16×16 A operand.
__device__ inline uint4 operand(const float (&left)[4], const float (&right)[4], float scale) {
    const uint2 a = narrowed(left, scale), b = narrowed(right, scale);
    return {a.x, a.y, b.x, b.y};
}

struct Epoch {
    const uint4* tiles;
    const float* y;
    int ins, hidden, classes, samples, batch;
    float scale;  // rate / batch
    __device__ int steps() const { return (samples + batch - 1) / batch; }
    __device__ int unit(int n) const { return blockIdx.x * UNITS + tile_row(n); }
};

// Each warp fetches its own part of a batch. Multicast is a little quicker, but racecheck cannot follow it.
__device__ inline void request_batch(Shared& shared, const Epoch& epoch, int step) {
    const int warp = threadIdx.x / 32;
    constexpr int BYTES = SPAN_ROWS * 16;
    const uint4* source = epoch.tiles + (size_t(step) * OWNERS + warp) * SPAN_ROWS;
    if (lane_id() > 0 || step >= epoch.steps()) return;
    shared.batch_arrived[warp].arrive_expecting(BYTES);
    load_bulk(shared.batch[warp], source, BYTES, shared.batch_arrived[warp]);
    if (blockIdx.x == warp && step + 2 < epoch.steps())  // One block is enough to bring it into L2.
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source + 2 * OWNERS * SPAN_ROWS), "n"(BYTES));
}

// Parts 2 and 3 of a step, for this warp's 8 samples. Returns once the whole block has its deltas.
// `meanwhile` is work to do while the logits travel.
template <typename Meanwhile>
__device__ inline void find_deltas(Shared& shared, const Epoch& epoch, int step, const float (&targets)[4],
                                   Meanwhile meanwhile) {
    const int warp = threadIdx.x / 32, lane = lane_id(), turn = step % 2;
    Mbarrier& arrived = shared.logits_arrived[turn][warp];
    if (lane == 0) arrived.arrive_expecting(LOGIT_BYTES);
    named_barrier(1, 32 * WARPS);

    const float4 biases = shared.biases[lane];
    float hidden[4] = {biases.x, biases.x, biases.y, biases.y};
#pragma unroll
    for (int owner = 0; owner < OWNERS; ++owner) {
        const float4 part = shared.parts[owner][warp][lane];
        hidden[0] += part.x, hidden[1] += part.y, hidden[2] += part.z, hidden[3] += part.w;
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) hidden[n] = fmaxf(hidden[n], 0);
    const uint2 h = narrowed(hidden);
    float own[4] = {};
    mma(own, shared.second_transposed[lane], transposed(h.x), transposed(h.y));
    float2* place = &shared.logits[turn][warp][blockIdx.x][lane];
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
        send_to_block(block, place, arrived, {own[0], own[1]});
        if (lane < 8) send_to_block(block, place + 32, arrived, {own[2], own[3]});  // classes 8 and 9
    }
    const uint4 second = shared.second[lane];
    meanwhile();
    arrived.wait(step / 2 % 2);

    float errors[4] = {biases.z, biases.z, biases.w, biases.w};  // logits at first
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
        const float2 low = shared.logits[turn][warp][block][lane],
                     high = shared.logits[turn][warp][block][32 + lane % 8];
        errors[0] += low.x, errors[1] += low.y, errors[2] += high.x, errors[3] += high.y;
    }
    const int rows = min(epoch.batch, epoch.samples - step * epoch.batch);
    const float weight = __fdividef(epoch.batch, rows);  // A short last batch is a mean over fewer samples.
#pragma unroll
    for (int n = 0; n < 2; ++n) {  // A sample's classes are spread over eight lanes.
        float largest = fmaxf(errors[n], errors[n + 2]);
        for (int distance = 4; distance < 32; distance *= 2)
            largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, distance));
        const float low = __expf(errors[n] - largest), high = __expf(errors[n + 2] - largest);
        float total = low + high;
        for (int distance = 4; distance < 32; distance *= 2) total += __shfl_xor_sync(~0u, total, distance);
        const float share = __fdividef(1, total), factor = warp * 8 + tile_column(n) < rows ? weight : 0;
        errors[n] = (targets[n] - low * share) * factor;
        errors[n + 2] = (targets[n + 2] - high * share) * factor;
    }
    const uint2 e = narrowed(errors);
    float deltas[4] = {};
    mma(deltas, second, transposed(e.x), transposed(e.y));
#pragma unroll
    for (int n = 0; n < 4; ++n) deltas[n] = hidden[n] > 0 ? deltas[n] : 0;
    const auto half_of = [&](uint4(&operands)[BATCH / 16][32]) -> uint2& {
        return reinterpret_cast<uint2*>(&operands[warp / 2][lane])[warp % 2];
    };
    half_of(shared.deltas) = narrowed(deltas), half_of(shared.hidden) = h, half_of(shared.errors) = e;
    named_barrier(2, 32 * WARPS);
}

__device__ inline void fetch_targets(float (&targets)[4], const Epoch& epoch, int step) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
        const int sample = min(step * epoch.batch + int(threadIdx.x / 32 * 8) + tile_column(n), epoch.samples - 1);
        targets[n] = tile_row(n) < epoch.classes ? __ldg(epoch.y + size_t(sample) * epoch.classes + tile_row(n)) : 0;
    }
}

__device__ inline void train_first_layer(Shared& shared, const Epoch& epoch, const float* w0, float* new_w0) {
    const int warp = threadIdx.x / 32, lane = lane_id();
    float weights[2 * SPANS][4];  // 16 units × 8 inputs each
    const auto for_each_weight = [&](auto visit) {
#pragma unroll
        for (int item = 0; item < 8 * SPANS; ++item) {
            const int i = warp * SPANS * 16 + item / 4 * 8 + tile_column(item % 4), unit = epoch.unit(item % 4);
            visit(weights[item / 4][item % 4], i < epoch.ins && unit < epoch.hidden, i * epoch.hidden + unit);
        }
    };
    request_batch(shared, epoch, 0);
    for_each_weight([&](float& weight, bool exists, int at) { weight = exists ? w0[at] / epoch.scale : 0; });

    for (int step = 0; step < epoch.steps(); ++step) {
        float targets[4], sums[WARPS][4] = {};
        uint32_t kept[BATCH / 16][SPANS][4];
        fetch_targets(targets, epoch, step);
        shared.batch_arrived[warp].wait(step % 2);
#pragma unroll
        for (int span = 0; span < SPANS; ++span) {
            const uint4 a = operand(weights[2 * span], weights[2 * span + 1], epoch.scale);
#pragma unroll
            for (int group = 0; group < BATCH / 16; ++group) {
                auto& b = kept[group][span];
                load_matrices(b, &shared.batch[warp][group][span][lane]);
                mma(sums[2 * group], a, b[0], b[1]);
                mma(sums[2 * group + 1], a, b[2], b[3]);
            }
        }
#pragma unroll
        for (int w = 0; w < WARPS; ++w) shared.parts[warp][w][lane] = {sums[w][0], sums[w][1], sums[w][2], sums[w][3]};
        // The update needs the batch transposed. That is done in registers, beside other waits.
        const auto transpose = [&](int group) {
#pragma unroll
            for (int i = 0; i < 4 * SPANS; ++i) kept[group][i / 4][i % 4] = transposed(kept[group][i / 4][i % 4]);
        };
        find_deltas(shared, epoch, step, targets, [&] {
            publish_shared();  // Every lane has read the batch before the copy engine may overwrite it.
            __syncwarp();
            request_batch(shared, epoch, step + 1);
            transpose(0);
        });
#pragma unroll
        for (int group = 0; group < BATCH / 16; ++group) {
            if (group > 0) transpose(group);
            const uint4 deltas = shared.deltas[group][lane];
#pragma unroll
            for (int tile = 0; tile < 2 * SPANS; ++tile)
                mma(weights[tile], deltas, kept[group][tile / 2][tile % 2], kept[group][tile / 2][tile % 2 + 2]);
        }
    }
    for_each_weight([&](float weight, bool exists, int at) {
        if (exists) new_w0[at] = weight * epoch.scale;
    });
}

// A bias is a tile whose columns are all alike. Classes that do not exist have a bias of -infinity.
__device__ inline void train_the_rest(Shared& shared, const Epoch& epoch, const float* b0, const float* w1,
                                      const float* b1, float* new_b0, float* new_w1, float* new_b1) {
    const int lane = lane_id();
    const float scale = epoch.scale;
    const uint32_t ones = pack_halves(1, 1);
    float weights[2][4], hidden_bias[4], class_bias[4];  // weights: 16 units × 8 classes each
#pragma unroll
    for (int n = 0; n < 4; ++n) {
        const int unit = epoch.unit(n);
        for (int tile = 0, c = tile_column(n); tile < 2; ++tile, c += 8)
            weights[tile][n] = unit < epoch.hidden && c < epoch.classes ? w1[unit * epoch.classes + c] / scale : 0;
        hidden_bias[n] = unit < epoch.hidden ? b0[unit] / scale : 0;
        class_bias[n] = tile_row(n) < epoch.classes ? b1[tile_row(n)] / scale : -INFINITY;
    }
    for (int step = 0; step < epoch.steps(); ++step) {
        float targets[4];
        fetch_targets(targets, epoch, step);
        const uint4 a = shared.second[lane] = operand(weights[0], weights[1], scale);
        shared.second_transposed[lane] = {transposed(a.x), transposed(a.z), transposed(a.y), transposed(a.w)};
        shared.biases[lane] = {hidden_bias[0] * scale, hidden_bias[2] * scale, class_bias[0] * scale,
                               class_bias[2] * scale};
        find_deltas(shared, epoch, step, targets, [] {});
#pragma unroll
        for (int group = 0; group < BATCH / 16; ++group) {
            const uint4 hidden = shared.hidden[group][lane], errors = shared.errors[group][lane];
            mma(weights[0], hidden, errors.x, errors.z);
            mma(weights[1], hidden, errors.y, errors.w);
            mma(hidden_bias, shared.deltas[group][lane], ones, ones);
            mma(class_bias, errors, ones, ones);
        }
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
        const int unit = epoch.unit(n);
        for (int tile = 0, c = tile_column(n); tile < 2; ++tile, c += 8)
            if (unit < epoch.hidden && c < epoch.classes) new_w1[unit * epoch.classes + c] = weights[tile][n] * scale;
        if (tile_column(n) > 0) continue;
        if (unit < epoch.hidden) new_b0[unit] = hidden_bias[n] * scale;
        if (tile_row(n) < epoch.classes && blockIdx.x == 0) new_b1[tile_row(n)] = class_bias[n] * scale;
    }
}

extern "C" __global__ void __cluster_dims__(BLOCKS) __launch_bounds__(32 * WARPS, 1)
    train_epoch(const half* tiles, const float* y, const float* w0, const float* b0, const float* w1, const float* b1,
                float* new_w0, float* new_b0, float* new_w1, float* new_b1, int ins, int hidden, int classes,
                int samples, float rate, int batch) {
    extern __shared__ __align__(128) uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Epoch epoch{reinterpret_cast<const uint4*>(tiles), y, ins, hidden, classes, samples, batch, rate / batch};
    if (threadIdx.x < OWNERS) shared.batch_arrived[threadIdx.x].init(1);
    if (threadIdx.x < 2 * WARPS) shared.logits_arrived[threadIdx.x / WARPS][threadIdx.x % WARPS].init(1);
    publish_barriers();
    cluster_sync();
    if (threadIdx.x / 32 < OWNERS)
        train_first_layer(shared, epoch, w0, new_w0);
    else
        train_the_rest(shared, epoch, b0, w1, b1, new_b0, new_w1, new_b1);
    cluster_sync();  // No block may leave while its stores to the others are under way.
}
