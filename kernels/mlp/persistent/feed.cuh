// How operands reach shared memory, and how blocks wait for each other between phases.
//
// A pipeline stage holds a k-tile of a and then one of b, each as a row-major grid of cores. Cores past a matrix's end
// are zeros. On Hopper a ninth warp fills the stages by TMA. It also watches the grid's barrier, and while that is shut
// it loads whichever operand is ready. Elsewhere the eight warps fill the stages themselves, with cp.async.
#pragma once
#include "mlp/persistent/cores.cuh"
#if HOPPER
#include "pipeline.cuh"
#endif

constexpr int STAGE_LINES = plan.stage_lines;
enum Barrier { WARPS_MEET = 1, GRID_PASSED, STEP_BEGUN, BATCH_CONVERTED };
extern __shared__ Line shared_lines[];

__device__ inline Core* stage_cores(int stage) { return reinterpret_cast<Core*>(shared_lines + stage * STAGE_LINES); }
__device__ inline void sync_warps() { ptx::bar_sync(WARPS_MEET, THREADS); }

template <class C = Core>
__device__ inline C& core_at(Line* workspace, Matrix matrix, int row = 0, int column = 0) {
    return reinterpret_cast<C*>(workspace + matrix.start)[row * matrix.pitch + column];
}

// Counts arrivals for ever, so it needs no second round trip to be reset.
struct GridBarrier {
    uint32_t* arrivals;
    uint32_t expected = 0;

    // Once the eight warps have met, or more at another barrier of the block.
    __device__ void arrive(Barrier barrier = WARPS_MEET, int threads = THREADS) const {
        ptx::bar_sync(barrier, threads);
        if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    }

    __device__ void poll() {
        expected += BLOCKS;
        uint32_t seen;
        do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
        while (int(seen - expected) < 0);
    }
};

#if HOPPER

__shared__ Pipeline<STAGES> pipeline;

struct Maps {
    ptx::TensorMap of[JOBS][2];  // rows of cores × columns of cores × words
};

struct Feed {
    GridBarrier barrier;
    Consumer<STAGES> consumer{pipeline};
    int newest;  // stage

    __device__ void wait_for_grid() { ptx::bar_sync(GRID_PASSED, THREADS + 32); }
    template <int J>
    __device__ void start(Task<J>, Line*, int) {}
    template <int J>
    __device__ const Core* wait(Task<J>, Line*, int) {
        return stage_cores(newest = consumer.wait());
    }
    __device__ void release() {
        __syncwarp();
        consumer.release(lane_id() == 0);
    }
};

// The ninth warp. All its lanes keep step, so that the compiler holds their state in uniform registers.
struct Loader {
    const Maps& maps;
    GridBarrier barrier;
    Producer<STAGES> producer{pipeline};

    __device__ void wait_for_grid() {
        barrier.poll();
        asm volatile("fence.proxy.async.global;" ::: "memory");  // TMA will read what other blocks have stored.
        __syncwarp();
        ptx::bar_arrive(GRID_PASSED, THREADS + 32);
    }

    __device__ int acquire() {
        const int stage = producer.acquire().stage;
        ptx::fence_proxy_async();  // A warp's ldmatrix may still be on its way when it releases a stage.
        return stage;
    }

    template <int J>
    __device__ void copy(Task<J> task, Early operand, int load, int stage, int odd) {
        using T = Task<J>;
        const int k = task.k_tile_of(load) * T::DEEP, outer = operand == A ? task.row() : task.column();
        const bool down = operand == A ? T::A_DOWN : T::B_DOWN;
        const int row = (down ? k : outer) + (operand == A ? odd * T::ROWS_ON_ODD : 0);
        ptx::cp_async_bulk_tensor(stage_cores(stage) + (operand == A ? 0 : T::TALL * T::DEEP), maps.of[J][operand == B],
                                  row, down ? outer : k, 0, pipeline.full[stage]);
    }

    // Waits for the grid, and loads all this block's tiles of the job.
    template <int J>
    __device__ void run(Task<J> task, int odd) {
        using T = Task<J>;
        constexpr Early EARLY = T::job.early, LATE = EARLY == A ? B : A;
        constexpr int BYTES = (T::TALL + T::WIDE) * T::DEEP * sizeof(Core);
        constexpr int AHEAD = EARLY == NEITHER ? 0 : T::LOADS < STAGES ? T::LOADS : STAGES;
        if (ptx::elect_sync()) ptx::prefetch_tensormap(maps.of[J][0]), ptx::prefetch_tensormap(maps.of[J][1]);
        int stages[AHEAD + 1];
#pragma unroll
        for (int load = 0; load < AHEAD; ++load) {
            stages[load] = acquire();
            if (ptx::elect_sync()) {
                ptx::mbarrier_arrive_expect_tx(pipeline.full[stages[load]], BYTES);
                copy(task, EARLY, load, stages[load], odd);
            }
        }
        wait_for_grid();
        if (ptx::elect_sync())
#pragma unroll
            for (int load = 0; load < AHEAD; ++load) copy(task, LATE, load, stages[load], odd);
        int load = AHEAD;
        do {
#pragma unroll 1
            for (; load < T::LOADS; ++load) {
                const int stage = acquire();
                if (ptx::elect_sync()) {
                    ptx::mbarrier_arrive_expect_tx(pipeline.full[stage], BYTES);
                    copy(task, A, load, stage, odd), copy(task, B, load, stage, odd);
                }
            }
        } while (load = 0, task.next());
    }
};

#else

struct Maps {
    int unused;
};

// Starts a copy of DOWN × ACROSS cores from (top, left) of a matrix that ends at (rows, columns).
template <int DOWN, int ACROSS>
__device__ inline void copy_cores(Core* stage, Line* workspace, Matrix matrix, int top, int left, int rows,
                                  int columns) {
    constexpr int AT_ONCE = THREADS / 8;
#pragma unroll
    for (int first = 0; first < DOWN * ACROSS; first += AT_ONCE) {
        const int core = first + threadIdx.x / 8, row = top + core / ACROSS, column = left + core % ACROSS;
        const bool exists = row < rows && column < columns;
        const uint4* from = reinterpret_cast<const uint4*>(&core_at(workspace, matrix, exists * row, exists * column));
        if (first + AT_ONCE <= DOWN * ACROSS || core < DOWN * ACROSS)
#pragma unroll
            for (int piece = 0; piece < 8 * PLANES; piece += 8)
                ptx::cp_async(reinterpret_cast<uint4*>(stage + core) + piece + threadIdx.x % 8,
                              from + piece + threadIdx.x % 8, exists ? 16 : 0);
    }
}

struct Feed {
    GridBarrier barrier;
    int loaded, newest;

    __device__ void wait_for_grid() {
        if (threadIdx.x == 0) barrier.poll();
        sync_warps();
    }

    template <int J>
    __device__ void start(Task<J> task, Line* workspace, int odd) {
        sync_warps();  // The last task is done with the stages.
        loaded = 0;
#pragma unroll 1
        while (loaded < STAGES - 1) load_next(task, workspace, odd);
    }

    template <int J>
    __device__ const Core* wait(Task<J> task, Line* workspace, int odd) {
        ptx::cp_async_wait_group<STAGES - 2>();
        sync_warps();
        load_next(task, workspace, odd);
        return stage_cores(newest = loaded % STAGES);
    }

    __device__ void release() {}

    template <int J>
    __device__ void load_next(Task<J> task, Line* workspace, int odd) {
        using T = Task<J>;
        if (loaded < T::LOADS) {
            constexpr Matrix a = T::job.a, b = T::job.b;
            Core *left = stage_cores(loaded % STAGES), *right = left + T::TALL * T::DEEP;
            const int k = task.k_tile_of(loaded) * T::DEEP, skip = odd * T::ROWS_ON_ODD;
            if constexpr (T::A_DOWN)
                copy_cores<T::DEEP, T::TALL>(left, workspace, a, skip + k, task.row(), skip + T::K, T::M);
            else
                copy_cores<T::TALL, T::DEEP>(left, workspace, a, skip + task.row(), k, skip + T::M, T::K);
            if constexpr (T::B_DOWN)
                copy_cores<T::DEEP, T::WIDE>(right, workspace, b, k, task.column(), T::K, T::N);
            else
                copy_cores<T::WIDE, T::DEEP>(right, workspace, b, task.column(), k, T::N, T::K);
        }
        ptx::cp_async_commit_group();
        ++loaded;
    }
};

#endif
