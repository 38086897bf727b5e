// An epoch of SGD for any network in one launch, with a block on every SM.
//
// A step is a few phases with a barrier of the whole grid between them, which costs less than a launch:
//   1. Forward, a phase for each hidden layer.
//   2. The output layer and the last hidden layer's deltas, which may be merged into the phase before (output.cuh).
//   3. Backward, a phase for each other hidden layer. A matrix is updated once its deltas have passed through it,
//      by blocks that the phase leaves idle.
//   4. The remaining updates.
// plan.py lists each phase's jobs and gives each a tile and its own blocks, and the kernel is compiled for that plan.
// Everything stays in L2 as 8×8 cores (cores.cuh). Master weights are float32, and an update also writes the copy
// that products read. A bias is the weight of one more input, which is always 1. Deltas are kept without the factor
// rate / batch, so that they stay in fp16's range. Each step also converts the next batch to cores (convert.cuh).
#include "mlp/persistent/convert.cuh"
#include "mlp/persistent/output.cuh"

template <int J>
__device__ __forceinline__ void run_task(Task<J> task, Step& step) {
    constexpr Job job = Task<J>::job;
    constexpr Layer layer = plan.layers[job.layer];
    if constexpr (job.kind == FORWARD)
        multiply_tile(task, step, Activate<layer.outs>{step.workspace, job.result});
    else if constexpr (job.kind == BACKWARD)
        multiply_tile(task, step, PassBack<layer.ins>{step.workspace, job.result, layer.inputs});
    else if constexpr (job.kind == UPDATE)
        multiply_tile(task, step, Descend{step.workspace, job.result, layer.masters, step.scale});
    else if constexpr (job.kind == MERGED)
        merge_output(task, step);
    else
        run_output(task, step);
}

// The next batch must be known to all before the last phase, during which the first operand of a step is loaded.
constexpr int find_publisher() {
    int job = JOBS - 1;
    while (!plan.jobs[job].starts_phase) --job;
    return job - 1;
}
constexpr int PUBLISHER = find_publisher();

// Jobs J and later. A phase starts by waiting for the grid, and ends by arriving.
template <int J = 0>
__device__ __forceinline__ void run_jobs(Step& step, Samples samples, int first) {
    if constexpr (Task<J>::job.starts_phase) step.feed.wait_for_grid();
    if (HOPPER && J == 0) ptx::bar_arrive(STEP_BEGUN, THREADS + CONVERTERS);
    if (Task<J> task; task.is_ours()) {
        do run_task(task, step);
        while (task.next());
    }
    if constexpr (HOPPER && J == PUBLISHER)
        step.feed.barrier.arrive(BATCH_CONVERTED, THREADS + CONVERTERS);
    else if constexpr (Task<J>::job.ends_phase)
        step.feed.barrier.arrive();
    if (!HOPPER && J == 0) samples.fetch(step.workspace, first + BATCH, step.odd ^ 1);
    if constexpr (J + 1 < JOBS) run_jobs<J + 1>(step, samples, first);
}

#if HOPPER
// The ninth warp's side of the same. A block has at most one job in a phase.
template <int J = 0>
__device__ __forceinline__ void load_jobs(Loader& loader, int odd, bool has_waited = false) {
    if (Task<J> task; task.is_ours()) loader.run(task, odd), has_waited = true;
    constexpr bool ENDS_PHASE = Task<J>::job.ends_phase;
    if (ENDS_PHASE && !has_waited) loader.wait_for_grid();
    if constexpr (J + 1 < JOBS) load_jobs<J + 1>(loader, odd, has_waited && !ENDS_PHASE);
}

// The four warps that do not multiply.
__device__ __forceinline__ void assist(const Maps& maps, Line* workspace, uint32_t* arrivals, Samples samples) {
    if (warp_id() == WARPS) {
        Loader loader{maps, {arrivals}};
        loader.wait_for_grid();
        for (int first = 0, odd = 0; first < samples.count; first += BATCH, odd ^= 1) load_jobs(loader, odd);
        loader.wait_for_grid();
        return;
    }
    samples.fetch_first(workspace);
    for (int first = 0, odd = 0;; first += BATCH, odd ^= 1) {
        __syncwarp();
        ptx::bar_sync(BATCH_CONVERTED, THREADS + CONVERTERS);
        if (first >= samples.count) return;
        ptx::bar_sync(STEP_BEGUN, THREADS + CONVERTERS);
        samples.fetch(workspace, first + BATCH, odd ^ 1);
    }
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS + 128 * HOPPER, 1)
    train_on_grid(const __grid_constant__ Maps maps, const __grid_constant__ Weights start,
                  const __grid_constant__ Weights trained, const Input* x, const float* y, Line* workspace,
                  uint32_t* arrivals, int count, float rate) {
    const Samples samples{x, y, count};
    Step step{{{arrivals}}, workspace};
#if HOPPER
    if (threadIdx.x == 0) pipeline.init(WARPS);
    __syncthreads();
    if (warp_id() >= WARPS) {
        ptx::setmaxnreg_dec<56>();
        return assist(maps, workspace, arrivals, samples);
    }
    ptx::setmaxnreg_inc<224>();
    load_layers(workspace, start);
    step.feed.barrier.arrive(BATCH_CONVERTED, THREADS + CONVERTERS);
#else
    load_layers(workspace, start);
    samples.fetch_first(workspace);
    step.feed.barrier.arrive();
#endif
    step.feed.wait_for_grid();  // The first phase loads an operand before its own wait.
    step.feed.barrier.arrive();

    for (int first = 0; first < count; first += BATCH, step.odd ^= 1) {
        constexpr float SLOPE = plan.softmax ? 1 : 2.0f / OUTS;
        step.y = y + size_t(first) * OUTS, step.rows = samples.rows_from(first);
        step.scale = rate * SLOPE * quick_reciprocal(step.rows);
        run_jobs(step, samples, first);
    }
    step.feed.wait_for_grid();
    store_layers(workspace, trained);
}
