// Thin names for Hopper's PTX: clusters, barriers in shared memory, the tensor memory accelerator (TMA) and
// warpgroup matrix products (wgmma). Compute capability 9.0a.
#pragma once
#include "ptx.cuh"

// Clusters

__device__ inline uint32_t cluster_rank() {
    uint32_t rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// A barrier in two halves among all threads of the cluster. Whole warps must call each.
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

__device__ inline void cluster_sync() {
    cluster_arrive();
    cluster_wait();
}

// As cluster_arrive(), without waiting for earlier writes and copies. publish_barriers() covers new barriers.
__device__ inline void cluster_arrive_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_meet() {
    cluster_arrive_relaxed();
    cluster_wait();
}

// The address of the same place in the shared memory of block `rank`.
__device__ inline uint32_t address_in_block(const void* shared, uint32_t rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(shared)), "r"(rank));
    return address;
}

// A barrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
struct Mbarrier {
    uint64_t state;

    // Follow it with publish_barriers() and a barrier of the block or cluster.
    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Arrives at this barrier's twin in block `rank`. It does not publish this thread's writes to that block.
    __device__ void arrive_in_block(uint32_t rank) {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(this, rank)) : "memory");
    }

    __device__ void arrive_expecting(uint32_t bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
    __device__ void wait(uint32_t parity) {
        uint32_t ended;
#ifdef BARRIER_PATIENCE
        int tries = 0;
#endif
        do {
            asm volatile(
                "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;"
                "selp.b32 %0, 1, 0, ended; }"
                : "=r"(ended)
                : "r"(shared_address(this)), "r"(parity)
                : "memory");
#ifdef BARRIER_PATIENCE
            if (++tries > BARRIER_PATIENCE) __trap();  // While debugging, an error is better than a hang.
#endif
        } while (!ended);
    }
};

// A place in a ring of buffers, and the parity to wait for at its barriers.
template <int SLOTS>
struct RingCursor {
    uint32_t slot = 0, lap = 0;

    __device__ void advance() {
        if (++slot == SLOTS) slot = 0, lap ^= 1;
    }
};

__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// TMA. One thread starts a copy of a whole tile; elements outside the matrix load as zeros and are not stored.

// Starts a copy of consecutive bytes from global memory, which `landed` counts.
__device__ inline void load_bulk(void* shared, const void* global, uint32_t bytes, Mbarrier& landed) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(&landed))
                 : "memory");
}

// What the host's `device.tensor_map` returns. Take it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

__device__ inline void prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void load_tile(void* shared, const TensorMap& map, int row, int column, Mbarrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
            shared_address(shared)),
        "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed))
        : "memory");
}

// One read that lands, and is counted, at the same addresses in each block whose bit is set in `blocks`.
__device__ inline void multicast_tile(void* shared, const TensorMap& map, int row, int column, Mbarrier& landed,
                                      uint16_t blocks) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
        "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed)), "h"(blocks)
        : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void store_tile(const TensorMap& map, int row, int column, const void* shared) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column),
                 "r"(row), "r"(shared_address(shared))
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's stores still read shared memory.
template <int PENDING = 0>
__device__ inline void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// The reverse of load_matrices.
__device__ inline void store_matrices(void* row, const uint32_t (&parts)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(parts[0]), "r"(parts[1]), "r"(parts[2]), "r"(parts[3])
                 : "memory");
}

// wgmma. The four warps of a warpgroup call each of these together.

// Move registers between a block's warpgroups. COUNT is a thread's new total; a claim waits until enough are free.
template <int COUNT>
__device__ inline void keep_only_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Describes an operand whose rows are 128 bytes along k, with TMA's 128-byte swizzle, in a tile aligned to 1024 bytes.
// `start` may point into the first row, to choose a step of k.
__device__ inline uint64_t swizzled_operand(const void* start) {
    constexpr uint64_t SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = uint64_t(1024 / 16) << 32;
    return SWIZZLE_128 | EIGHT_ROWS | (shared_address(start) & 0x3FFFF) / 16;
}

// Comes before the first wgmma that uses registers which other instructions have touched.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING = 0>
__device__ inline void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of `sums` across this point, such as above wait_for_products().
template <int COUNT>
__device__ inline void pin_registers(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)

// Starts sums (64 × n) = a (64 × 16) · b (n × 16)ᵀ, plus the old sums if `accumulate`, for n = 128 or 256.
// Warp w holds rows 16w to 16w + 15. Each four of a lane's sums cover 8 columns, laid out as in mma_16x8x16.
__device__ inline void wgmma(float (&sums)[64], uint64_t a, uint64_t b, bool accumulate) {
    asm volatile(
        "{ .reg .pred keep; setp.ne.b32 keep, %66, 0;"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
        "%64, %65, keep, 1, 1, 0, 0; }"
        : SUMS_32(0), SUMS_32(32)
        : "l"(a), "l"(b), "r"(int(accumulate)));
}

__device__ inline void wgmma(float (&sums)[128], uint64_t a, uint64_t b, bool accumulate) {
    asm volatile(
        "{ .reg .pred keep; setp.ne.b32 keep, %130, 0;"
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
        "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
        "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
        "%128, %129, keep, 1, 1, 0, 0; }"
        : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)
        : "l"(a), "l"(b), "r"(int(accumulate)));
}

#undef SUMS_4
#undef SUMS_16
#undef SUMS_32
