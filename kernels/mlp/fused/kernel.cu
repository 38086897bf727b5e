// An epoch of one-sample SGD in one launch, in fp32, with every weight on chip.
//
// Each step depends on the last, so the cost is the length of that chain. Exchanging sums between blocks takes
// longer than all of a step's arithmetic, so the first layer is taken out of the chain. Step s adds the outer
// product x_s d_sᵀ to its matrix W, and so a later step t sees
//
//     x_t · (W + Σ_{s<t} x_s d_sᵀ)  =  x_t · W  +  Σ_{s<t} (x_t · x_s) d_s.
//
// This is plain SGD, regrouped: every sample still meets the weights that all earlier samples have changed.
// Samples go in groups of 32. One block of a cluster, the stepper (stepper.cuh), runs a group's steps with a thread
// for each hidden unit and the second layer in registers. The others, the workers, each hold a slice of W's rows.
// While the stepper is on group g, they:
//   1. Add Xᵀ·D of group g - 1 to their slices.
//   2. Make their parts of X·W for group g + 1, and of its overlaps x_t · x_s with itself and with group g + 2.
//   3. Add up the parts, and send the totals to the stepper.
// So W is always a group behind, and the stepper adds the terms of its last group as well as those of its present one.
// The first layer's bias is the weight of one more input, which is always 1.
// Blocks write into each other's shared memory and count the bytes on mbarriers. A barrier of the whole cluster
// would also wait for a fence on global memory, and empty the L1 cache.
#include "mlp/fused/stepper.cuh"

__device__ inline int inputs_column(int group) { return HIDDEN + group % 4 * GROUP; }

// Samples past the end arrive as zeros.
__device__ inline void fetch_group(Shared& shared, const Epoch& epoch, int group) {
    constexpr int LAPS = (GROUP * SLICE + THREADS - 1) / THREADS;
    float values[LAPS];
#pragma unroll
    for (int lap = 0; lap < LAPS; ++lap) {
        const int item = lap * THREADS + threadIdx.x, sample = group * GROUP + item / SLICE;
        const int i = blockIdx.x * SLICE + item % SLICE;
        values[lap] =
            i < epoch.ins && sample < epoch.samples ? epoch.x[size_t(sample) * epoch.ins + i] : i == epoch.ins;
    }
#pragma unroll
    for (int lap = 0; lap < LAPS; ++lap) {
        const int item = lap * THREADS + threadIdx.x;
        if (item < GROUP * SLICE) shared.slice[item % SLICE][inputs_column(group) + item / SLICE] = values[lap];
    }
}

// Twelve warps, 4 samples × 4 columns a thread. Each result goes to the worker that adds it up.
__device__ inline void multiply_and_scatter(Shared& shared, int group) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int sample = warp / 6 * 16 + lane / 8 * 4, column = warp % 6 * 32 + lane % 8 * 4;
    const int stored_column =
        column < HIDDEN ? column : inputs_column(group + (column - HIDDEN) / GROUP) + column % GROUP;
    float acc[4][4] = {};
#pragma unroll 4
    for (int i = 0; i < SLICE; ++i) {
        const Four a(shared.slice[i][inputs_column(group) + sample]), b(shared.slice[i][stored_column]);
#pragma unroll
        for (int n = 0; n < 16; ++n) acc[n / 4][n % 4] += a.at[n / 4] * b.at[n % 4];
    }
#pragma unroll
    for (int s = 0; s < 4; ++s) {
        const int item = ((sample + s) * COLUMNS + column) / 4;
        ptx::st_async(&shared.parts[group % 2][blockIdx.x][item % SHARE], item / SHARE,
                      {acc[s][0], acc[s][1], acc[s][2], acc[s][3]}, shared.sums_arrived[group % 2]);
    }
}

__device__ inline void add_and_send(Shared& shared, int group) {
    const int turn = group % 2;
    if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(shared.sums_arrived[turn], sizeof(shared.parts[0]));
    ptx::mbarrier_wait(shared.sums_arrived[turn], group / 2 % 2);
    float4 total = {};
#pragma unroll
    for (int worker = 0; worker < WORKERS; ++worker) {
        const float4 part = shared.parts[turn][worker][threadIdx.x];
        total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
    }
    float4* place = reinterpret_cast<float4*>(shared.totals[turn]) + blockIdx.x * SHARE + threadIdx.x;
    ptx::st_async(place, WORKERS, total, shared.sums_arrived[turn]);
}

// These come through L2: sending them to every worker would take the stepper half of its time.
__device__ inline void fetch_deltas(Shared& shared, const Epoch& epoch, int group) {
    ptx::mbarrier_wait(shared.deltas_stored[group % 2], group / 2 % 2);
    asm volatile("fence.acq_rel.cluster;" ::: "memory");
    for (int item = 4 * threadIdx.x; item < GROUP * HIDDEN; item += 4 * THREADS)
        ptx::cp_async(&shared.deltas[0][item], epoch.deltas + group % 2 * GROUP * HIDDEN + item);
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group();
}

// 4 inputs × 4 hidden units a thread.
__device__ inline void update_slice(Shared& shared, int group) {
    for (int item = threadIdx.x; item < SLICE / 4 * 32; item += THREADS) {
        constexpr int QUADS = SLICE / 4;
        const int input = item / 8 % QUADS, unit = item / 8 / QUADS * 32 + item % 8 * 4;
        float acc[4][4] = {};
#pragma unroll
        for (int s0 = 0; s0 < GROUP; s0 += 4) {
            const auto inputs = [&](int n) { return Four(shared.slice[input + n * QUADS][inputs_column(group) + s0]); };
            const Four a[4] = {inputs(0), inputs(1), inputs(2), inputs(3)};
#pragma unroll
            for (int s = 0; s < 4; ++s) {
                const Four b(shared.deltas[s0 + s][unit]);
#pragma unroll
                for (int n = 0; n < 16; ++n) acc[n / 4][n % 4] += a[n / 4].at[s] * b.at[n % 4];
            }
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            float4& w = reinterpret_cast<float4&>(shared.slice[input + n * QUADS][unit]);
            w = make_float4(w.x + acc[n][0], w.y + acc[n][1], w.z + acc[n][2], w.w + acc[n][3]);
        }
    }
}

__device__ inline void hold_slice(Shared& shared, const Epoch& epoch, const float* w0, const float* b0, float* new_w0,
                                  float* new_b0) {
    const auto for_each_weight = [&](auto* matrix, auto* bias, auto visit) {
        for (int item = threadIdx.x; item < SLICE * HIDDEN; item += THREADS) {
            const int row = item / HIDDEN, unit = item % HIDDEN, i = blockIdx.x * SLICE + row;
            visit(shared.slice[row][unit], i <= epoch.ins && unit < epoch.hidden,
                  (i < epoch.ins ? matrix + i * epoch.hidden : bias) + unit);
        }
    };
    for_each_weight(w0, b0, [](float& weight, bool exists, const float* at) { weight = exists ? *at : 0; });
    for (int group = 0; group < 2; ++group) fetch_group(shared, epoch, group);
    for (int group = 0; group < epoch.groups() + 2; ++group) {
        if (group >= 2) fetch_deltas(shared, epoch, group - 2);
        __syncthreads();
        if (group >= 2) update_slice(shared, group - 2);
        __syncthreads();
        if (group >= epoch.groups()) continue;
        multiply_and_scatter(shared, group);
        if (blockIdx.x < ADDERS && threadIdx.x < SHARE) add_and_send(shared, group);
        fetch_group(shared, epoch, group + 2);
    }
    for_each_weight(new_w0, new_b0, [](float weight, bool exists, float* at) {
        if (exists) *at = weight;
    });
}

extern "C" __global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
    train_epoch(const float* x, const float* y, float* deltas, const float* w0, const float* b0, const float* w1,
                const float* b1, float* new_w0, float* new_b0, float* new_w1, float* new_b1, int ins, int hidden,
                int classes, int samples, float rate) {
    extern __shared__ float4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Epoch epoch{x, y, deltas, ins, hidden, classes, samples, rate};
    if (threadIdx.x < 2)
        ptx::mbarrier_init(shared.sums_arrived[threadIdx.x], 1),
            ptx::mbarrier_init(shared.deltas_stored[threadIdx.x], 1);
    ptx::fence_mbarrier_init();
    ptx::barrier_cluster_arrive(), ptx::barrier_cluster_wait();
    if (blockIdx.x < WORKERS)
        hold_slice(shared, epoch, w0, b0, new_w0, new_b0);
    else if (threadIdx.x < HIDDEN)
        take_steps(shared, epoch, w1, b1, new_w1, new_b1);
    else if (threadIdx.x < 2 * HIDDEN)
        carry_deltas(shared, epoch);
    else if (threadIdx.x < 2 * HIDDEN + 32)
        tell_workers(shared, epoch);
    __syncwarp();
    ptx::barrier_cluster_arrive(), ptx::barrier_cluster_wait();  // No block may leave while its stores are under way.
}
