// The producer and consumer pipeline of the Hopper kernels: a ring of Stages buffers in shared memory.
//
// The kernel owns the buffers; the pipeline holds two barriers for each. `full` ends a phase when a stage's bytes have
// landed, and `empty` when all its consumers are done with them. Each side walks the ring with its own cursor:
//
//     Producer producer(pipeline);                          Consumer consumer(pipeline);
//     auto [stage, full] = producer.acquire(bytes);         const int stage = consumer.wait();
//     ptx::cp_async_bulk_tensor(a[stage], ..., full);       ... ptx::wgmma_mma_async from a[stage], and wait for it
//                                                           consumer.release(lane == 0);
#pragma once
#include "sm90.cuh"
#include "wgmma.cuh"

template <int Stages>
struct Pipeline {
    ptx::Mbarrier full[Stages], empty[Stages];

    // One thread calls this, before a barrier of the block, or of the cluster if other blocks use the pipeline.
    // The counts are the arrivals for one use of a stage.
    // To start sooner, one thread in each of `warps` warps may call it, with its own `warp`.
    __device__ void init(int consumers, int producers = 1, int warp = 0, int warps = 1) {
        for (int stage = warp; stage < Stages; stage += warps) {
            ptx::mbarrier_init(full[stage], producers);
            ptx::mbarrier_init(empty[stage], consumers);
        }
        ptx::fence_mbarrier_init();
    }
};

// A stage of the ring, and the parity of the lap.
template <int Stages>
struct PipelineCursor {
    uint32_t stage = 0, parity = 0;

    // Moves on, and returns the stage that it leaves.
    __device__ int advance() {
        const int left = stage;
        if (++stage == Stages) stage = 0, parity ^= 1;
        return left;
    }
};

template <int Stages>
class Producer {
    Pipeline<Stages>& pipeline;
    PipelineCursor<Stages> next;

   public:
    struct Acquired {
        int stage;
        ptx::Mbarrier& full;
    };

    __device__ explicit Producer(Pipeline<Stages>& pipeline) : pipeline(pipeline) {}

    // Waits for the next stage to be empty. The caller fills it, and then arrives at `full`.
    __device__ Acquired acquire() {
        ptx::mbarrier_wait(pipeline.empty[next.stage], next.parity ^ 1);
        const int stage = next.advance();
        return {stage, pipeline.full[stage]};
    }

    // The same for TMA, which counts `bytes` at `full` as they land. The caller only starts the copies.
    __device__ Acquired acquire(uint32_t bytes) {
        const Acquired acquired = acquire();
        ptx::mbarrier_arrive_expect_tx(acquired.full, bytes);
        return acquired;
    }

    // Waits for every stage to be released. A block must outlive other blocks' arrivals at its barriers.
    __device__ void drain() {
        for (int stage = 0; stage < Stages; ++stage) acquire();
    }
};

// A consumer may hold several stages. It releases them in the order in which it waited for them.
template <int Stages>
class Consumer {
    Pipeline<Stages>& pipeline;
    PipelineCursor<Stages> next, oldest;

   public:
    __device__ explicit Consumer(Pipeline<Stages>& pipeline) : pipeline(pipeline) {}

    // Waits for the next stage to be full, and returns it.
    __device__ int wait() {
        ptx::mbarrier_wait(pipeline.full[next.stage], next.parity);
        return next.advance();
    }

    // Hands back the oldest stage. Every thread calls it, and those for which `arrives` holds are counted.
    __device__ void release(bool arrives) {
        ptx::Mbarrier& empty = pipeline.empty[oldest.advance()];
        if (arrives) ptx::mbarrier_arrive(empty);
    }

    // The same towards the producer in block `rank`. A stage filled by multicast goes back to each block that sent to
    // it.
    __device__ void release(bool arrives, uint32_t rank) {
        ptx::mbarrier_arrive(pipeline.empty[oldest.advance()], rank, arrives);
    }
};
