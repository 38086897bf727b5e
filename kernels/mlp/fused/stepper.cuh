// The block that takes the steps: four warps step, four carry their deltas to the next group, and one tells the
// workers.
#pragma once
#include "mlp/fused/layout.cuh"

// Groups take turns with two of the last. Only it is arrived at without waiting, which racecheck does not follow.
enum Barrier { LOGITS_READY = 1, SUMS_READY, FOUR_STEPS_TAKEN, DELTAS_STORED };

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
        ptx::bar_sync(LOGITS_READY, HIDDEN);

        const Four p(shared.logits[t % 2][own_class()][0]), q(shared.logits[t % 2][own_class()][4]);
        const float logit =
            ((p.at[0] + p.at[1]) + (p.at[2] + p.at[3]) + bias) + ((q.at[0] + q.at[1]) + (q.at[2] + q.at[3]));
        const float own_power = quick_exp(logit - warp_max(logit));
        float total[2] = {}, toward_guess[2] = {};
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) {
            values[c] = __shfl_sync(~0u, own_power, c);
            total[c % 2] += values[c];
            toward_guess[c % 2] += weights[c] * values[c];
        }
        const float share = rate * quick_reciprocal(total[0] + total[1]);
#pragma unroll
        for (int c = 0; c < CLASSES; ++c) weights[c] += hidden * (rate * targets[c / 4].at[c % 4] - share * values[c]);
        bias += rate * own_target - share * own_power;
        return z > 0 ? rate * toward_target - share * (toward_guess[0] + toward_guess[1]) : 0;
    }

    __device__ void train_group(Shared& shared, int turn, int live, float rate) {
        // The sums of the samples still to come, moved up every four steps so that no register is indexed at
        // run time. The slots past the group's end are not read.
        float pending[GROUP];
#pragma unroll
        for (int s = 0; s < GROUP; ++s) pending[s] = shared.totals[turn][s][threadIdx.x];
#pragma unroll 1
        for (int t0 = 0; t0 < GROUP; t0 += 4) {
#pragma unroll
            for (int u = 0; u < 4; ++u) {
                const int t = t0 + u;
                float overlaps[GROUP];  // x_t · x_s
#pragma unroll
                for (int s = 0; s < GROUP; s += 4)
                    reinterpret_cast<Four&>(overlaps[s]) = Four((&shared.totals[turn][t][HIDDEN])[t0 + s]);
                const float delta = step(shared, shared.targets[turn][t], t, pending[u], t < live ? rate : 0);
                shared.deltas[t][threadIdx.x] = delta;
#pragma unroll
                for (int s = u + 1; s < GROUP; ++s) pending[u == 3 ? s - 4 : s] = pending[s] + overlaps[s] * delta;
            }
            ptx::bar_sync(FOUR_STEPS_TAKEN, 2 * HIDDEN);
        }
    }
};

// Missing hidden units stay at zero, and missing classes have a bias of -infinity.
__device__ inline void take_steps(Shared& shared, const Epoch& epoch, const float* w1, const float* b1, float* new_w1,
                                  float* new_b1) {
    const int unit = threadIdx.x, own_class = SecondLayer::own_class();
    SecondLayer second;
#pragma unroll
    for (int c = 0; c < CLASSES; ++c)
        second.weights[c] = unit < epoch.hidden && c < epoch.classes ? w1[unit * epoch.classes + c] : 0;
    second.bias = own_class < epoch.classes ? b1[own_class] : -INFINITY;
    for (int group = 0; group < epoch.groups(); ++group) {
        ptx::bar_sync(SUMS_READY, 2 * HIDDEN);
        second.train_group(shared, group % 2, epoch.samples - group * GROUP, epoch.rate);
    }
#pragma unroll
    for (int c = 0; c < CLASSES; ++c)
        if (unit < epoch.hidden && c < epoch.classes) new_w1[unit * epoch.classes + c] = second.weights[c];
    if (unit < epoch.classes) new_b1[unit] = second.bias;
}

// A thread for each hidden unit adds up what this group's steps do to the next group's sums.
__device__ inline void carry_deltas(Shared& shared, const Epoch& epoch) {
    const int unit = threadIdx.x - HIDDEN;
    const auto fetch_targets = [&](int group) {
#pragma unroll
        for (int lap = 0; lap < GROUP * 12 / HIDDEN; ++lap) {
            const int item = lap * HIDDEN + unit, s = item / 12, c = item % 12, sample = group * GROUP + s;
            const bool exists = c < epoch.classes && sample < epoch.samples;
            shared.targets[group % 2][s][c] = exists ? epoch.y[size_t(sample) * epoch.classes + c] : 0;
        }
        __syncwarp();
    };
    fetch_targets(0);
    float carried[GROUP] = {};
    for (int group = 0; group < epoch.groups(); ++group) {
        const int turn = group % 2;
        if (unit == 0) ptx::mbarrier_arrive_expect_tx(shared.sums_arrived[turn], sizeof(shared.totals[0]));
        ptx::mbarrier_wait(shared.sums_arrived[turn], group / 2 % 2);
#pragma unroll
        for (int s = 0; s < GROUP; ++s) shared.totals[turn][s][unit] += carried[s], carried[s] = 0;
        __syncwarp();
        ptx::bar_sync(SUMS_READY, 2 * HIDDEN);
        fetch_targets(group + 1);
#pragma unroll 1
        for (int t0 = 0; t0 < GROUP; t0 += 4) {
            ptx::bar_sync(FOUR_STEPS_TAKEN, 2 * HIDDEN);
#pragma unroll
            for (int t = t0; t < t0 + 4; ++t) {
                const float delta = shared.deltas[t][unit];
                epoch.deltas[(turn * GROUP + t) * HIDDEN + unit] = delta;
#pragma unroll
                for (int s = 0; s < GROUP; s += 4) {
                    const Four overlaps(shared.totals[turn][t][HIDDEN + GROUP + s]);
#pragma unroll
                    for (int n = 0; n < 4; ++n) carried[s + n] += overlaps.at[n] * delta;
                }
            }
        }
        ptx::bar_arrive(DELTAS_STORED + turn, HIDDEN + 32);
    }
}

// The release waits for the deltas to reach L2, which is why it has a warp of its own.
__device__ inline void tell_workers(Shared& shared, const Epoch& epoch) {
    for (int group = 0; group < epoch.groups(); ++group) {
        ptx::bar_sync(DELTAS_STORED + group % 2, HIDDEN + 32);
        if (threadIdx.x % 32 < WORKERS)
            asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(
                             ptx::mapa(&shared.deltas_stored[group % 2], threadIdx.x % 32))
                         : "memory");
        __syncwarp();
    }
}
