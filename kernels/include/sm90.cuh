// Hopper's clusters, barriers in shared memory and tensor memory accelerator (TMA), under the PTX manual's names.
#pragma once
#include "sm80.cuh"

namespace ptx {

// Clusters

__device__ inline uint32_t cluster_ctarank() {
    uint32_t rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

__device__ inline uint32_t clusterid() {
    uint32_t index;
    asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
    return index;
}

__device__ inline uint32_t nclusterid() {
    uint32_t count;
    asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
    return count;
}

// A barrier in two halves among all threads of the cluster. Whole warps must call each.
__device__ inline void barrier_cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
__device__ inline void barrier_cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Arrives without waiting for earlier writes and copies. fence_mbarrier_init() covers new barriers.
__device__ inline void barrier_cluster_arrive_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

// Arrives once this thread's writes to its own block's shared memory can be seen. It need not wait for any others.
__device__ inline void barrier_cluster_arrive_shared() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    barrier_cluster_arrive_relaxed();
#else
    barrier_cluster_arrive();
#endif
}

// The address of the same place in the shared memory of block `rank`.
__device__ inline uint32_t mapa(const void* shared, uint32_t rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(shared)), "r"(rank));
    return address;
}

__device__ inline float4 ld_shared_cluster(uint32_t address) {
    float4 values;
    asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
                 : "r"(address)
                 : "memory");
    return values;
}

// True in one lane of a whole warp. Under it, the compiler knows that operands are uniform.
__device__ inline bool elect_sync() {
    uint32_t elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
    return elected;
}

// Move registers between a block's warpgroups. COUNT is a thread's new total; an increase waits until enough are free.
template <int COUNT>
__device__ inline void setmaxnreg_dec() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void setmaxnreg_inc() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// A kernel launched as `dependent` may start once every block of the kernel before has allowed it. It must then wait
// for that kernel's end before it touches their common data. In other launches these do nothing.
__device__ inline void griddepcontrol_launch_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ inline void griddepcontrol_wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Barriers in shared memory. A phase ends when all arrivals and all expected bytes have come.

struct Mbarrier {
    uint64_t state;
};

// Follow it with fence_mbarrier_init() and a barrier of the block or cluster.
__device__ inline void mbarrier_init(Mbarrier& barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}

__device__ inline void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

__device__ inline void mbarrier_arrive(Mbarrier& barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

// Arrives at the barrier's twin in block `rank`. It does not publish this thread's writes to that block.
// `arrives` is the instruction's own predicate: behind a branch, a loop's addresses would leave the uniform registers.
__device__ inline void mbarrier_arrive(Mbarrier& barrier, uint32_t rank, bool arrives = true) {
    asm volatile(
        "{ .reg .pred on; .reg .b32 twin; setp.ne.b32 on, %2, 0; @on mapa.shared::cluster.u32 twin, %0, %1;"
        "@on mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(&barrier)),
        "r"(rank), "r"(int(arrives))
        : "memory");
}

__device__ inline void mbarrier_arrive_expect_tx(Mbarrier& barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)), "r"(bytes)
                 : "memory");
}

__device__ inline bool mbarrier_try_wait_parity(Mbarrier& barrier, uint32_t parity) {
    uint32_t ended;
    asm volatile(
        "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; selp.b32 %0, 1, 0, ended; }"
        : "=r"(ended)
        : "r"(shared_address(&barrier)), "r"(parity)
        : "memory");
    return ended;
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
__device__ inline void mbarrier_wait(Mbarrier& barrier, uint32_t parity) {
#ifdef BARRIER_PATIENCE  // While debugging, an error is better than a hang.
    for (int tries = 0; !mbarrier_try_wait_parity(barrier, parity);)
        if (++tries > BARRIER_PATIENCE) __trap();
#else
    while (!mbarrier_try_wait_parity(barrier, parity)) continue;
#endif
}

// Stores 16 bytes at `shared` in block `rank`, and counts them at that block's `landed`.
__device__ inline void st_async(void* shared, uint32_t rank, float4 values, Mbarrier& landed) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            mapa(shared, rank)),
        "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w), "r"(mapa(&landed, rank))
        : "memory");
}

// TMA. One thread starts a copy of a whole tile; elements outside the matrix load as zeros and are not stored.

// A copy into the block's own memory. Only newer toolkits can say so, and on 12.0 the wider name costs a call.
#if __CUDA_ARCH__ >= 1000
#define KL_OWN_SHARED "shared::cta"
#else
#define KL_OWN_SHARED "shared::cluster"
#endif

// Starts a copy of consecutive bytes from global memory, which `landed` counts.
__device__ inline void cp_async_bulk(void* shared, const void* global, uint32_t bytes, Mbarrier& landed) {
    asm volatile("cp.async.bulk." KL_OWN_SHARED
                 ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(&landed))
                 : "memory");
}

// Starts to bring such bytes into L2. It needs no barrier.
__device__ inline void cp_async_bulk_prefetch_l2(const void* global, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

// What the host's `device.tensor_map` returns. Take it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

__device__ inline void prefetch_tensormap(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// From global to shared memory.
__device__ inline void cp_async_bulk_tensor(void* shared, const TensorMap& map, int row, int column, Mbarrier& landed) {
    asm volatile("cp.async.bulk.tensor.2d." KL_OWN_SHARED
                 ".global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed))
                 : "memory");
}

// One read that lands, and is counted, at the same addresses in each block whose bit is set in `blocks`.
__device__ inline void cp_async_bulk_tensor_multicast(void* shared, const TensorMap& map, int row, int column,
                                                      Mbarrier& landed, uint16_t blocks) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
        "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed)), "h"(blocks)
        : "memory");
}

// From shared to global memory. Follow it with cp_async_bulk_commit_group().
__device__ inline void cp_async_bulk_tensor(const TensorMap& map, int row, int column, const void* shared) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column),
                 "r"(row), "r"(shared_address(shared))
                 : "memory");
}

// Both directions for a map of three dimensions.
__device__ inline void cp_async_bulk_tensor(void* shared, const TensorMap& map, int plane, int row, int column,
                                            Mbarrier& landed) {
    asm volatile("cp.async.bulk.tensor.3d." KL_OWN_SHARED
                 ".global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(shared)),
                 "l"(&map), "r"(column), "r"(row), "r"(plane), "r"(shared_address(&landed))
                 : "memory");
}

__device__ inline void cp_async_bulk_tensor(const TensorMap& map, int plane, int row, int column, const void* shared) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
                 "r"(column), "r"(row), "r"(plane), "r"(shared_address(shared))
                 : "memory");
}

// Starts to add consecutive floats of shared memory to global memory, each atomically. It is committed like a store.
__device__ inline void cp_reduce_async_bulk_add(float* global, const void* shared, uint32_t bytes) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
                 "r"(shared_address(shared)), "r"(bytes)
                 : "memory");
}

__device__ inline void cp_async_bulk_commit_group() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's groups of stores still read shared memory.
template <int PENDING = 0>
__device__ inline void cp_async_bulk_wait_group_read() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The reverse of ldmatrix.
__device__ inline void stmatrix(void* row, const uint32_t (&parts)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(parts[0]), "r"(parts[1]), "r"(parts[2]), "r"(parts[3])
                 : "memory");
}

__device__ inline void stmatrix_trans(void* row, const uint32_t (&parts)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(parts[0]), "r"(parts[1]), "r"(parts[2]), "r"(parts[3])
                 : "memory");
}

}  // namespace ptx
