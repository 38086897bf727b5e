// An epoch of SGD for a small network with one hidden layer, in one launch of one cluster. The float32 master weights
// never leave the registers, and the products are on tensor cores (planes.cuh).
//
// The blocks split the hidden layer, and every block reads the whole batch. In a block, eight warps each own some
// inputs' weights, and one more warp for each 16 samples does the rest of the network. They take turns:
//   1. The owners add the last batch's update to their weights, and make their parts of this batch's hidden sums.
//   2. The others add up the parts, apply ReLU, and make this block's part of the logits.
//   3. Each sample's parts go to one block, which adds them up, takes the softmax, and sends every block the errors.
//      Two small hops are quicker than sending every part to every block.
//   4. The errors give the hidden deltas, which the owners are waiting for.
// During 2 to 4 the owners transpose the batch in their registers for its update, and ask for the next but one.
// During 1 the others update the second layer. Blocks write into each other's shared memory and count the bytes on
// mbarriers; a barrier of the whole cluster would also wait for a fence on global memory.
// The sizes are compiled in. Deltas are kept without the factor rate / batch, so that they stay in fp16's range.
#include "mlp/fused_tensor_core/layout.cuh"

// Preparation: a block puts one batch in the order of Shared::batches. A warp takes four spans of four samples, which
// are whole cache lines on both sides.
extern "C" __global__ void __launch_bounds__(256)
    arrange_batches(const Input* __restrict__ x, Span* __restrict__ batches, int samples) {
#pragma unroll 4
    for (int item = threadIdx.x; item < (SPANS + 3) / 4 * BATCH * 8; item += 256) {
        const int span = item / (8 * BATCH) * 4 + item / 2 % 4, row = item / 8 % BATCH;
        const size_t sample = size_t(blockIdx.x) * BATCH + row;
        const Eight inputs = load_inputs<INS>(x + sample * INS, span * 16 + item % 2 * 8, sample < samples);
#pragma unroll
        for (int p = 0; p < PLANES; ++p)
            if (span < SPANS) batches[size_t(blockIdx.x) * SPANS + span].at(p, row, item % 2) = inputs.plane(p);
    }
}

struct Epoch {
    int samples;
    float rate;

    __device__ int steps() const { return (samples + BATCH - 1) / BATCH; }
    __device__ int rows(int step) const { return min(BATCH, samples - step * BATCH); }
    // From a sum over the batch to the change of a weight.
    __device__ float scale(int step) const {
        return (SOFTMAX ? rate : rate * (2.0f / OUTS)) * quick_reciprocal(rows(step));
    }
};

struct Layer {
    const float *matrix, *bias;
    float *new_matrix, *new_bias;
};

// 16 samples × 16 inputs. Rows past the batch repeat its last, and meet deltas of zero.
__device__ inline Left load_samples(Span& span, int group) {
    const int sample = min(group * 16 + lane_id() % 16, BATCH - 1);
    Left left;
#pragma unroll
    for (int p = 0; p < PLANES; ++p) ptx::ldmatrix(left.planes[p], &span.at(p, sample, lane_id() / 16));
    return left;
}

__device__ inline void train_first_layer(Shared& shared, Epoch epoch, const Span* batches, Layer layer) {
    const int warp = warp_id(), first = warp * (SPANS / OWNERS) + min(warp, SPANS % OWNERS);
    const int count = SPANS / OWNERS + (warp < SPANS % OWNERS);
    const auto owns = [&](int span) { return span < SPANS / OWNERS || span < count; };
    // Each warp fetches its own spans of a batch. Racecheck cannot follow a multicast.
    const auto request = [&](int step) {
        const Span* source = batches + size_t(step) * SPANS + first;
        const uint32_t bytes = count * sizeof(Span);
        if (count == 0 || step >= epoch.steps() || !ptx::elect_sync()) return;
        ptx::mbarrier_arrive_expect_tx(shared.batch_arrived[step % 2][warp], bytes);
        ptx::cp_async_bulk(&shared.batches[step % 2][first], source, bytes, shared.batch_arrived[step % 2][warp]);
        if (blockIdx.x == warp % BLOCKS && step + 3 < epoch.steps())  // One block is enough to bring it into L2.
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source + 3 * SPANS), "r"(bytes));
    };
    float weights[OWN_SPANS][OCTETS][4];
    const auto for_each_weight = [&](auto* matrix, auto* bias, auto visit) {
#pragma unroll
        for (int item = 0; item < OWN_SPANS * OCTETS * 4; ++item) {
            const int span = item / 4 / OCTETS, octet = item / 4 % OCTETS, n = item % 4;
            const int i = (first + span) * 16 + tile_row(n), unit = unit_of(octet, n);
            visit(weights[span][octet][n], owns(span) && i <= INS && unit < HIDDEN,
                  i < INS ? matrix + i * HIDDEN + unit : bias + unit);
        }
    };
    request(0), request(1);
    for_each_weight(layer.matrix, layer.bias,
                    [](float& weight, bool exists, const float* at) { weight = exists ? *at : 0; });

    Left kept[OWN_SPANS][GROUPS];  // the last batch, transposed by the time of its update
    for (int step = 0;; ++step) {
        Span* batch = shared.batches[step % 2] + first;
        const float scale = epoch.scale(max(0, step - 1));
        if (count && step < epoch.steps()) ptx::mbarrier_wait(shared.batch_arrived[step % 2][warp], step / 2 % 2);
        ptx::bar_sync(DELTAS_READY, BUSY_THREADS);
        Right deltas[GROUPS][OCTETS];
#pragma unroll
        for (int i = 0; i < GROUPS * OCTETS; ++i)
            deltas[i / OCTETS][i % OCTETS] = as_right(shared.deltas[i / OCTETS][i % OCTETS]);
        Accumulators<> acc[GROUPS][OCTETS];
#pragma unroll
        for (int span = 0; span < OWN_SPANS; ++span) {
            Right updated[OCTETS];
#pragma unroll
            for (int octet = 0; octet < OCTETS; ++octet) {
                Accumulators<1> change;
#pragma unroll
                for (int group = 0; group < GROUPS; ++group) change.add(kept[span][group], deltas[group][octet]);
#pragma unroll
                for (int n = 0; n < 4; ++n) weights[span][octet][n] += scale * change[n];
                updated[octet] = as_right(weights[span][octet]);
            }
#pragma unroll
            for (int group = 0; group < GROUPS; ++group) {
                kept[span][group] = owns(span) ? load_samples(batch[span], group) : Left{};
#pragma unroll
                for (int octet = 0; octet < OCTETS; ++octet) acc[group][octet].add(kept[span][group], updated[octet]);
            }
        }
        if (step == epoch.steps()) break;
#pragma unroll
        for (int i = 0; i < GROUPS * OCTETS; ++i) {
            const Accumulators<>& own = acc[i / OCTETS][i % OCTETS];
            Part& part = shared.groups[i / OCTETS].parts[warp][i % OCTETS][lane_id()];
#if FP16
            part = {ptx::cvt_x2(own[0], own[1]), ptx::cvt_x2(own[2], own[3])};
#else
            part = {own[0], own[1], own[2], own[3]};
#endif
        }
        ptx::bar_sync(PARTS_READY, BUSY_THREADS);
#pragma unroll
        for (int i = 0; i < OWN_SPANS * GROUPS; ++i) transpose(kept[i / GROUPS][i % GROUPS]);
        ptx::fence_proxy_async();  // Every lane has read the batch before the copy engine may overwrite it.
        __syncwarp();
        request(step + 2);
    }
    for_each_weight(layer.new_matrix, layer.new_bias, [](float weight, bool exists, float* at) {
        if (exists) *at = weight;
    });
}

// A sample's outputs are spread over four lanes, each with two of the first eight and two of the second.
__device__ inline int output_of(int n) { return tile_column(n) + n / 2 * 8; }

// Every one of these warps keeps the block's rows of the second matrix, transposed: 16 outputs × 8 units in a tile.
// The bias is one more tile, whose columns are all alike.
__device__ inline void train_second_layer(Shared& shared, Epoch epoch, const float* y, Layer layer) {
    constexpr int SHARE = 16 / BLOCKS;  // of a group's samples, whose softmax this block takes
    const int group = warp_id() - OWNERS, lane = lane_id(), row = lane / 4, quarter = lane % 4;
    const int own_sample = group * 16 + blockIdx.x * SHARE + row % SHARE;
    float weights[OCTETS + 1][4];
    const auto for_each_weight = [&](auto* matrix, auto* bias, auto visit) {
#pragma unroll
        for (int item = 0; item < (OCTETS + 1) * 4; ++item) {
            const int octet = item / 4, n = item % 4, unit = unit_of(octet, n);
            visit(weights[octet][n], octet == OCTETS, tile_row(n) < OUTS && (octet == OCTETS || unit < HIDDEN),
                  (octet == OCTETS ? bias : matrix + unit * OUTS) + tile_row(n));
        }
    };
    for_each_weight(layer.matrix, layer.bias,
                    [](float& weight, bool, bool exists, const float* at) { weight = exists ? *at : 0; });
    float targets[4];
    const auto fetch_targets = [&](int step) {
        const volatile float* own = y + size_t(min(step * BATCH + own_sample, epoch.samples - 1)) * OUTS;
#pragma unroll
        for (int n = 0; n < 4; ++n) targets[n] = output_of(n) < OUTS ? own[output_of(n)] : 0;
        if (step * BATCH + own_sample + 8 * BATCH < epoch.samples)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(own + 8 * BATCH * OUTS));
    };
    for (Strip& strip : shared.deltas[group]) strip.set({}, {});  // The first step has no update before it.
    ptx::bar_sync(DELTAS_READY, BUSY_THREADS);

    for (int step = 0; step < epoch.steps(); ++step) {
        fetch_targets(step);
        Right forward[(OCTETS + 1) / 2][2], backward[OCTETS];
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            forward[octet / 2][0].set(octet % 2, upper(weights[octet]));
            forward[octet / 2][1].set(octet % 2, lower(weights[octet]));
            backward[octet] = as_right(weights[octet]);
        }
        Accumulators<> logits[2];
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const float bias = __shfl_sync(~0u, weights[OCTETS][n / 2 * 2], 4 * tile_column(n));
            logits[n / 2].large[n % 2] = logits[n / 2].large[n % 2 + 2] = blockIdx.x == 0 ? bias : 0;
        }
        if (lane == 0) {
            ptx::mbarrier_arrive_expect_tx(shared.logits_arrived[group], sizeof(shared.logits[0]));
            ptx::mbarrier_arrive_expect_tx(shared.errors_arrived[group], sizeof(shared.groups[0].errors));
        }
        __syncwarp();
        ptx::bar_sync(PARTS_READY, BUSY_THREADS);

        float hidden[OCTETS][4] = {};
        Left units[(OCTETS + 1) / 2];
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            float (&sums)[4] = hidden[octet];
#pragma unroll
            for (int owner = 0; owner < OWNERS; ++owner) {
                const Part part = shared.groups[group].parts[owner][octet][lane];
#if FP16
                sums[0] += widen(part.x).x, sums[1] += widen(part.x).y, sums[2] += widen(part.y).x,
                    sums[3] += widen(part.y).y;
#else
                sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
#endif
            }
#pragma unroll
            for (float& sum : sums) sum = fmaxf(sum, 0);
            units[octet / 2].set(octet % 2 * 2, upper(sums)), units[octet / 2].set(octet % 2 * 2 + 1, lower(sums));
        }
#pragma unroll
        for (int i = 0; i < (OCTETS + 1) / 2 * 2; ++i) logits[i % 2].add(units[i / 2], forward[i / 2][i % 2]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int sample = row + 8 * half, n = 2 * half;
            ptx::st_async(&shared.logits[group][blockIdx.x * SHARE + sample % SHARE][quarter], sample / SHARE,
                          {logits[0][n], logits[0][n + 1], logits[1][n], logits[1][n + 1]},
                          shared.logits_arrived[group]);
        }
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet)
            shared.hidden[group][octet].set(upper(hidden[octet]), lower(hidden[octet]));

        ptx::mbarrier_wait(shared.logits_arrived[group], step % 2);
        const float4 a = shared.logits[group][row][quarter], b = shared.logits[group][row + 8][quarter];
        float values[4] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
#pragma unroll
        for (int distance = 4 * SHARE; distance < 32; distance *= 2)
#pragma unroll
            for (float& value : values) value += __shfl_xor_sync(~0u, value, distance);
        find_errors<4, SOFTMAX>(values, targets,
                                [&](int n) { return own_sample < epoch.rows(step) && output_of(n) < OUTS; });
        const float4 own_errors = {values[0], values[1], values[2], values[3]};
#pragma unroll
        for (int half = 0; half < 2; ++half)
            ptx::st_async(&shared.groups[group].errors[own_sample % 16][quarter], (row + 8 * half) / SHARE, own_errors,
                          shared.errors_arrived[group]);

        ptx::mbarrier_wait(shared.errors_arrived[group], step % 2);
        const float4 top = shared.groups[group].errors[row][quarter],
                     bottom = shared.groups[group].errors[row + 8][quarter];
        const Pair pairs[4] = {Pair({top.x, top.y}), Pair({bottom.x, bottom.y}), Pair({top.z, top.w}),
                               Pair({bottom.z, bottom.w})};
        Left errors;
#pragma unroll
        for (int i = 0; i < 4; ++i) errors.set(i, pairs[i]);
        shared.errors[group][0].set(pairs[0], pairs[1]), shared.errors[group][1].set(pairs[2], pairs[3]);
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            Accumulators<> acc;
            acc.add(errors, backward[octet]);
            float deltas[4];
#pragma unroll
            for (int n = 0; n < 4; ++n) deltas[n] = hidden[octet][n] > 0 ? acc[n] : 0;
            shared.deltas[group][octet].set(upper(deltas), lower(deltas));
        }
        ptx::bar_sync(DELTAS_READY, BUSY_THREADS);

        Accumulators<1> changes[OCTETS + 1];
        Right ones;
        ones.set(0, Pair({1, 1})), ones.set(1, Pair({1, 1}));
#pragma unroll
        for (int each = 0; each < GROUPS; ++each) {
            const Right low = as_right(shared.errors[each][0]), high = as_right(shared.errors[each][1]);
            Left outputs;  // × samples
#pragma unroll
            for (int i = 0; i < 4 * PLANES; ++i)
                outputs.planes[i / 4][i % 4] = (i % 2 ? high : low).planes[i / 4][i / 2 % 2];
#pragma unroll
            for (int octet = 0; octet < OCTETS; ++octet)
                changes[octet].add(outputs, as_right(shared.hidden[each][octet]));
            changes[OCTETS].add(outputs, ones);
        }
#pragma unroll
        for (int i = 0; i < (OCTETS + 1) * 4; ++i) weights[i / 4][i % 4] += epoch.scale(step) * changes[i / 4][i % 4];
    }
    for_each_weight(layer.new_matrix, layer.new_bias, [&](float weight, bool is_bias, bool exists, float* at) {
        if (exists && group == 0 && (!is_bias || blockIdx.x == 0)) *at = weight;
    });
}

extern "C" __global__ void __cluster_dims__(BLOCKS) __launch_bounds__(THREADS, 1)
    train_on_cluster(const Span* batches, const float* y, const float* w0, const float* b0, const float* w1,
                     const float* b1, float* new_w0, float* new_b0, float* new_w1, float* new_b1, int samples,
                     float rate) {
    extern __shared__ __align__(128) uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x < 2 * OWNERS)
        ptx::mbarrier_init(shared.batch_arrived[threadIdx.x / OWNERS][threadIdx.x % OWNERS], 1);
    if (threadIdx.x < GROUPS)
        ptx::mbarrier_init(shared.logits_arrived[threadIdx.x], 1),
            ptx::mbarrier_init(shared.errors_arrived[threadIdx.x], 1);
    ptx::fence_mbarrier_init();
    ptx::barrier_cluster_arrive(), ptx::barrier_cluster_wait();
    if (warp_id() < OWNERS) {
        ptx::setmaxnreg_inc<208>();
        train_first_layer(shared, {samples, rate}, batches, {w0, b0, new_w0, new_b0});
    } else {
        ptx::setmaxnreg_dec<88>();
        if (warp_id() < OWNERS + GROUPS) train_second_layer(shared, {samples, rate}, y, {w1, b1, new_w1, new_b1});
    }
    __syncwarp();
    ptx::barrier_cluster_arrive(), ptx::barrier_cluster_wait();  // No block may leave while its stores are under way.
}
