// An epoch of one-sample SGD in one launch, in fp32, with every weight on chip.
//
// Each step depends on the last, so the cost is the length of that chain. Exchanging sums between blocks takes
// longer than all of a step's arithmetic, so the first layer is taken out of the chain. Step s adds the outer
// product x_s d_sᵀ to its matrix W, and so a later step t sees
//
//     x_t · (W + Σ_{s<t} x_s d_sᵀ)  =  x_t · W  +  Σ_{s<t} (x_t · x_s) d_s.
//
// This is plain SGD, regrouped: every sample still meets the weights that all earlier samples have changed.
// For a group of 32 samples:
//   1. Each block holds a slice of W's rows, and makes its part of X·W and of X·Xᵀ as one small product.
//   2. The cluster adds up the parts, and every block gets the totals.
//   3. Four warps run the 32 steps, a thread for each hidden unit, with the second layer in registers.
//      Every block does the same, which is quicker than sending the result around.
//   4. Each block adds Xᵀ·D to its slice.
// The first layer's bias is the weight of one more input, which is always 1.
// Blocks write into each other's shared memory and count the bytes on mbarriers. A barrier of the whole cluster
// would also wait for a fence on global memory, and empty the L1 cache.
#include "mlp/fused/exchange.cuh"

constexpr int THREADS = 416, GROUP = 32, HIDDEN = 128, CLASSES = 10;
constexpr int SLICE = (784 / CLUSTER + 4) / 4 * 4;    // rows of W in one block
constexpr int COLUMNS = HIDDEN + GROUP;               // of the product X·[W | Xᵀ]
constexpr int SHARE = GROUP * COLUMNS / 4 / CLUSTER;  // float4s of the product that one block adds up
constexpr int PRODUCT_BYTES = GROUP * COLUMNS * 4;

// Where there are two of something, groups take turns with them.
struct Shared {
    alignas(16) float slice[SLICE][HIDDEN + 2 * GROUP + 4];  // a row of W, then that input of each sample, twice
    float4 parts[2][CLUSTER][SHARE];
    alignas(16) float totals[GROUP + 1][COLUMNS];  // one spare row: see `pending`
    alignas(16) float deltas[GROUP][HIDDEN];       // times -rate
    alignas(16) float targets[2][GROUP][12];
    alignas(16) float logits[2][CLASSES][12];  // eight partial sums each; here steps take turns
    Mbarrier parts_arrived, totals_arrived;
};

__device__ inline int inputs_column(int turn) { return HIDDEN + turn * GROUP; }

struct Four {
    float at[4];
    __device__ explicit Four(const float& first) {
        const float4 v = reinterpret_cast<const float4&>(first);
        at[0] = v.x, at[1] = v.y, at[2] = v.z, at[3] = v.w;
    }
};

// The warps that take no steps fetch the next group meanwhile. Samples past the end arrive as zeros.
__device__ inline void fetch_group(Shared& shared, const float* x, const float* y, int ins, int classes, int samples,
                                   int first) {
    const int turn = first / GROUP % 2, origin = cluster_rank() * SLICE, helper = threadIdx.x - HIDDEN;
#pragma unroll 3
    for (int item = helper; item < GROUP * SLICE; item += THREADS - HIDDEN) {
        const int s = item / SLICE, row = item % SLICE, i = origin + row;
        const bool exists = i < ins && first + s < samples;
        shared.slice[row][inputs_column(turn) + s] = exists ? x[size_t(first + s) * ins + i] : i == ins;
    }
    for (int item = helper; item < GROUP * 12; item += THREADS - HIDDEN) {
        const int s = item / 12, c = item % 12;
        shared.targets[turn][s][c] = c < classes && first + s < samples ? y[size_t(first + s) * classes + c] : 0;
    }
}

// Ten warps, 4 samples × 4 columns a thread. Each result goes to the block that adds it up.
__device__ inline void multiply_and_scatter(Shared& shared, int turn, bool has_inputs) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int sample = warp / 5 * 16 + lane / 8 * 4, column = warp % 5 * 32 + lane % 8 * 4;
    const int stored_column = column < HIDDEN ? column : column + turn * GROUP;
    float sums[4][4] = {};
    if (has_inputs) {
#pragma unroll 13
        for (int i = 0; i < SLICE; ++i) {
            const Four a(shared.slice[i][inputs_column(turn) + sample]), b(shared.slice[i][stored_column]);
#pragma unroll
            for (int n = 0; n < 16; ++n) sums[n / 4][n % 4] += a.at[n / 4] * b.at[n % 4];
        }
    }
#pragma unroll
    for (int s = 0; s < 4; ++s) {
        const int item = ((sample + s) * COLUMNS + column) / 4;
        send_to_block(item / SHARE, &shared.parts[turn][cluster_rank()][item % SHARE], shared.parts_arrived,
                      make_float4(sums[s][0], sums[s][1], sums[s][2], sums[s][3]));
    }
}

// The same ten warps, in teams that each add up this block's share and send it to some of the blocks.
__device__ inline void add_and_broadcast(Shared& shared, int turn) {
    constexpr int TEAMS = 320 / SHARE;
    const int team = threadIdx.x / SHARE, item = threadIdx.x % SHARE;
    float4 total = {};
#pragma unroll
    for (int block = 0; block < CLUSTER; ++block) {
        const float4 part = shared.parts[turn][block][item];
        total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
    }
    float4* place = reinterpret_cast<float4*>(shared.totals) + cluster_rank() * SHARE + item;
#pragma unroll
    for (int n = 0; n < CLUSTER / TEAMS; ++n)
        send_to_block((cluster_rank() + n * TEAMS + team) % CLUSTER, place, shared.totals_arrived, total);
}

// Adds the first COUNT values across pairs of lanes, each lane keeping half of them: the lower lane the first half.
template <int COUNT>
__device__ inline void fold(float (&values)[CLASSES], int distance) {
    constexpr int KEPT = (COUNT + 1) / 2;
    const bool upper = threadIdx.x & distance;
#pragma unroll
    for (int n = 0; n < KEPT; ++n) {
        const float low = values[n], high = n + KEPT < COUNT ? values[n + KEPT] : 0;
        values[n] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, distance);
    }
}

// Flipping the magnitude of negative floats makes them sort as integers, which one instruction can reduce.
__device__ inline float warp_max(float value) {
    const auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
    return __int_as_float(flip(__reduce_max_sync(~0u, flip(__float_as_int(value)))));
}

// A thread holds its hidden unit's row of the second matrix; lane c of each warp also holds the bias of class c.
struct SecondLayer {
    float weights[CLASSES], bias;

    __device__ static int own_class() { return min(int(threadIdx.x % 32), CLASSES - 1); }

    // One SGD step from the unit's sum z. Returns the unit's delta, times -rate.
    __device__ float step(Shared& shared, const float* y, int t, float z, float rate) {
        const int lane = threadIdx.x % 32;
        const float hidden = fmaxf(z, 0);
        float values[CLASSES];
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) values[c] = hidden * weights[c];
        fold<10>(values, 16), fold<5>(values, 8), fold<3>(values, 4), fold<2>(values, 2);
        const int of_three = lane / 2 % 4, of_five = lane / 8 % 2 * 3 + of_three;  // where the folds left this lane
        if (of_three < 3 && of_five < 5)
            shared.logits[t % 2][lane / 16 * 5 + of_five][threadIdx.x / 32 * 2 + lane % 2] = values[0];

        const Four targets[3] = {Four(y[0]), Four(y[4]), Four(y[8])};
        const float own_target = y[own_class()];
        float toward_target = 0;
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) toward_target += weights[c] * targets[c / 4].at[c % 4];
        named_barrier(1, THREADS);

        const Four p(shared.logits[t % 2][own_class()][0]), q(shared.logits[t % 2][own_class()][4]);
        const float logit =
            ((p.at[0] + p.at[1]) + (p.at[2] + p.at[3]) + bias) + ((q.at[0] + q.at[1]) + (q.at[2] + q.at[3]));
        const float own_power = __expf(logit - warp_max(logit));
        float total[2] = {}, toward_guess[2] = {};
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) {
            values[c] = __shfl_sync(~0u, own_power, c);
            total[c % 2] += values[c];
            toward_guess[c % 2] += weights[c] * values[c];
        }
        const float share = __fdividef(rate, total[0] + total[1]);
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) weights[c] += hidden * (rate * targets[c / 4].at[c % 4] - share * values[c]);
        bias += rate * own_target - share * own_power;
        return z > 0 ? rate * toward_target - share * (toward_guess[0] + toward_guess[1]) : 0;
    }

    __device__ void train_group(Shared& shared, int turn, int live, float rate) {
        // The sums of the samples still to come, moved up every four steps so that no register is indexed at
        // run time. The slots past the group's end collect rubbish from the next row of `totals`, and are not read.
        float pending[GROUP];
#pragma unroll
        for (int s = 0; s < GROUP; ++s) pending[s] = shared.totals[s][threadIdx.x];
#pragma unroll 1
        for (int t0 = 0; t0 < GROUP; t0 += 4) {
#pragma unroll
            for (int u = 0; u < 4; ++u) {
                const int t = t0 + u;
                float overlaps[GROUP];  // x_t · x_s
#pragma unroll
                for (int s = 0; s < GROUP; s += 4)
                    reinterpret_cast<Four&>(overlaps[s]) = Four((&shared.totals[t][HIDDEN])[t0 + s]);
                const float delta = step(shared, shared.targets[turn][t], t, pending[u], t < live ? rate : 0);
                shared.deltas[t][threadIdx.x] = delta;
#pragma unroll
                for (int s = u + 1; s < GROUP; ++s) pending[u == 3 ? s - 4 : s] = pending[s] + overlaps[s] * delta;
            }
        }
    }
};

// 4 inputs × 4 hidden units a thread.
__device__ inline void update_slice(Shared& shared, int turn) {
    for (int item = threadIdx.x; item < SLICE / 4 * 32; item += THREADS) {
        constexpr int QUADS = SLICE / 4;
        const int input = item / 8 % QUADS, unit = item / 8 / QUADS * 32 + item % 8 * 4;
        float sums[4][4] = {};
#pragma unroll
        for (int s0 = 0; s0 < GROUP; s0 += 4) {
            const auto inputs = [&](int n) { return Four(shared.slice[input + n * QUADS][inputs_column(turn) + s0]); };
            const Four a[4] = {inputs(0), inputs(1), inputs(2), inputs(3)};
#pragma unroll
            for (int s = 0; s < 4; ++s) {
                const Four b(shared.deltas[s0 + s][unit]);
#pragma unroll
                for (int n = 0; n < 16; ++n) sums[n / 4][n % 4] += a[n / 4].at[s] * b.at[n % 4];
            }
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            float4& w = reinterpret_cast<float4&>(shared.slice[input + n * QUADS][unit]);
            w = make_float4(w.x + sums[n][0], w.y + sums[n][1], w.z + sums[n][2], w.w + sums[n][3]);
        }
    }
}

// A smaller network is padded: missing hidden units stay at zero, and missing classes have a bias of -infinity.
extern "C" __global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
    train_epoch(const float* x, const float* y, const float* w0, const float* b0, const float* w1, const float* b1,
                float* new_w0, float* new_b0, float* new_w1, float* new_b1, int ins, int hidden, int classes,
                int samples, float rate) {
    extern __shared__ float4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int origin = cluster_rank() * SLICE, own_unit = threadIdx.x, own_class = SecondLayer::own_class();

    for (int item = threadIdx.x; item < SLICE * HIDDEN; item += THREADS) {
        const int row = item / HIDDEN, unit = item % HIDDEN, i = origin + row;
        shared.slice[row][unit] = i > ins || unit >= hidden ? 0 : i < ins ? w0[i * hidden + unit] : b0[unit];
    }
    SecondLayer second;
#pragma unroll
    for (int c = 0; c < CLASSES; ++c)
        second.weights[c] = own_unit < hidden && c < classes ? w1[own_unit * classes + c] : 0;
    second.bias = own_class < classes ? b1[own_class] : -INFINITY;
    if (threadIdx.x >= HIDDEN) fetch_group(shared, x, y, ins, classes, samples, 0);
    if (threadIdx.x == 0) shared.parts_arrived.init(1), shared.totals_arrived.init(1);
    publish_barriers();
    __syncthreads();
    cluster_sync();

    for (int first = 0, turn = 0; first < samples; first += GROUP, turn ^= 1) {
        if (threadIdx.x == 0) {
            shared.parts_arrived.arrive_expecting(PRODUCT_BYTES);
            shared.totals_arrived.arrive_expecting(PRODUCT_BYTES);
        }
        if (threadIdx.x < 320) {
            multiply_and_scatter(shared, turn, origin <= ins);
            shared.parts_arrived.wait(turn);
            add_and_broadcast(shared, turn);
        }
        if (threadIdx.x < HIDDEN) {
            shared.totals_arrived.wait(turn);
            __syncwarp();
            second.train_group(shared, turn, samples - first, rate);
        } else {
            fetch_group(shared, x, y, ins, classes, samples, first + GROUP);
            __syncwarp();
            for (int t = 0; t < GROUP; ++t) named_barrier(1, THREADS);  // racecheck needs the whole block there.
        }
        __syncwarp();
        named_barrier(2, THREADS);
        if (origin <= ins) update_slice(shared, turn);
        __syncwarp();
        named_barrier(3, THREADS);
    }
    cluster_sync();  // No block may leave while its stores to the others are under way.

    for (int item = threadIdx.x; item < SLICE * HIDDEN; item += THREADS) {
        const int row = item / HIDDEN, unit = item % HIDDEN, i = origin + row;
        if (i <= ins && unit < hidden) (i < ins ? new_w0 + i * hidden : new_b0)[unit] = shared.slice[row][unit];
    }
    if (cluster_rank() > 0) return;
#pragma unroll
    for (int c = 0; c < CLASSES; ++c)
        if (own_unit < hidden && c < classes) new_w1[own_unit * classes + c] = second.weights[c];
    if (threadIdx.x < classes) new_b1[threadIdx.x] = second.bias;
}
