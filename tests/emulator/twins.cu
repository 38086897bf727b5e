// Each kernel comes right, and with one fault. Its comment gives the finding, the blocks and the threads, and
// "here" marks the lines that the finding must name. `in` is 0, 1, ..., 1023, `zeros` is zeroed, and `out` is unset.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cassert>
#include <cuda/atomic>
#include <cuda/barrier>

namespace cg = cooperative_groups;
constexpr unsigned ALL = 0xFFFFFFFF;

#define TWINS(name)                                                 \
    template <bool RIGHT>                                           \
    __global__ void name(const int*, int*, int*);                   \
    void* name##_twins[] = {(void*)name<true>, (void*)name<false>}; \
    template <bool RIGHT>                                           \
    __global__ void name(const int* in, int* zeros, int* out)
#define t int(threadIdx.x)
#define b int(blockIdx.x)

TWINS(read_before_barrier) {  // race 1 64
    __shared__ int tile[64];
    tile[t] = in[t];  // here
    if (RIGHT) __syncthreads();
    out[t] = tile[t % 32];  // here
}

TWINS(refill_before_barrier) {  // race 1 64
    __shared__ int tile[64];
    int sum = 0;
    for (int start = 0; start < in[256]; start += 64) {
        tile[t] = in[start + t];  // here
        __syncthreads();
        sum += tile[63 - t];  // here
        if (RIGHT) __syncthreads();
    }
    out[t] = sum;
}

TWINS(double_buffer) {  // race 1 64
    __shared__ int tiles[2][64];
    int sum = 0;
    tiles[0][t] = in[t];
    for (int step = 0; step < in[4]; ++step) {
        __syncthreads();
        sum += t < 32 ? tiles[step % 2][t] : 1;                    // here
        if (t >= 32) tiles[(step + RIGHT) % 2][t - 32] = sum + 1;  // here
    }
    out[t] = sum;
}

TWINS(all_read_and_last_writes) {                   // race 4 32
    const int value = zeros[t];                     // here
    if (b == 3) zeros[32 * RIGHT + t] = value + 1;  // here
    out[32 * b + t] = value;
}

TWINS(padding_of_a_vector) {  // unset 1 1
    out[in[0]] = 1;
    int first, second;
    asm volatile("ld.v2.b32 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "l"(out) : "memory");  // here
    zeros[0] = RIGHT ? first : second;
}

TWINS(lanes_in_lockstep) {  // race 1 32
    __shared__ int tile[32];
    tile[t] = in[t];  // here
    if (RIGHT) __syncwarp();
    out[t] = tile[t ^ 1];  // here
}

TWINS(volatile_reduction) {  // race 1 32
    __shared__ volatile int sums[64];
    sums[t] = sums[t + 32] = in[t];
    __syncwarp();
    for (int step = 16; step; step /= 2) {
        const int sum = sums[t] + sums[t + step];  // here
        if (RIGHT) __syncwarp();
        sums[t] = sum;  // here
        __syncwarp();
    }
    out[t] = sums[t];
}

TWINS(other_half_of_warp) {  // race 1 32
    __shared__ int tile[32];
    tile[t] = in[t];  // here
    cg::tiled_partition<16>(cg::this_thread_block()).sync();
    out[t] = tile[t ^ (RIGHT ? 15 : 16)];  // here
}

TWINS(shuffle_is_no_fence) {  // race 1 32
    __shared__ int tile[32];
    tile[t] = in[t];  // here
    const int other = __shfl_xor_sync(ALL, t, 1);
    if (RIGHT) __syncwarp();
    out[t] = tile[other];  // here
}

TWINS(in_place_after_shuffle) {          // race 1 32
    const int mirrored = zeros[31 - t];  // here
    const int value = RIGHT ? __shfl_xor_sync(ALL, mirrored, 1) : mirrored;
    zeros[t] = value + 1;  // here
}

TWINS(neighbouring_bytes) {                                   // race 1 64
    reinterpret_cast<char*>(out)[RIGHT ? t : t / 2] = t + 1;  // here
}

TWINS(same_flag) {             // race 2 64
    *out = RIGHT ? 1 : b + 1;  // here
}

TWINS(zeroed_by_one_block) {             // race 4 32
    if (b == 0 && !RIGHT) zeros[t] = 0;  // here
    atomicAdd(zeros + t, in[t]);         // here
}

TWINS(count_read_too_soon) {  // race 1 64
    atomicAdd(zeros, 1);      // here
    if (RIGHT) __syncthreads();
    if (t == 63) *out = *zeros;  // here
}

TWINS(atomic_of_block_scope) {                                // race 2 32
    RIGHT ? atomicAdd(zeros, 1) : atomicAdd_block(zeros, 1);  // here
}

TWINS(last_block_sums) {  // race 8 64
    __shared__ bool is_last;
    out[64 * b + t] = in[t];  // here
    RIGHT ? __threadfence() : __threadfence_block();
    __syncthreads();
    if (t == 0) is_last = atomicAdd(zeros, 1) == gridDim.x - 1;
    __syncthreads();
    for (int block = 0; is_last && block < gridDim.x; ++block) zeros[1 + t] += out[64 * block + t];  // here
}

TWINS(counter_is_reset) {                                      // race 4 1
    const int ticket = atomicAdd(zeros, 1);                    // here
    if (RIGHT ? ticket == gridDim.x - 1 : b == 3) *zeros = 0;  // here
}

TWINS(tile_of_two_warps) {  // race 1 128
    __shared__ int values[128];
    const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    values[t] = in[t];  // here
    tile.sync();
    out[t] = cg::reduce(tile, values[t ^ (RIGHT ? 32 : 64)], cg::plus<int>());  // here
}

TWINS(maximum_by_cas) {              // race 2 64
    int old = *zeros, assumed = -1;  // here
    while (RIGHT && assumed != old) {
        assumed = old;
        old = atomicCAS(zeros, assumed, max(assumed, in[t]));
    }
    if (!RIGHT) atomicExch(zeros, max(old, in[t]));  // here
}

TWINS(spin_lock) {  // race 4 64
    while (atomicCAS(zeros, 0, 1)) continue;
    if (RIGHT) __threadfence();
    zeros[1] += 1;  // here
    if (RIGHT) __threadfence();
    atomicExch(zeros, 0);
}

TWINS(wait_for_later_block) {  // race 2 32
    cuda::atomic_ref<int, cuda::thread_scope_device> flag(zeros[t]);
    if (b == 1) {
        out[t] = in[t];  // here
        flag.store(1, RIGHT ? cuda::memory_order_release : cuda::memory_order_relaxed);
    } else {
        while (!flag.load(cuda::memory_order_acquire)) continue;
        out[32 + t] = out[t];  // here
    }
}

TWINS(flag_in_shared_memory) {  // race 1 64
    __shared__ volatile int flag;
    __shared__ int message;
    if (t == 0) flag = 0;
    __syncthreads();
    if (t == 63) {
        message = in[7];  // here
        if (RIGHT) __threadfence_block();
        flag = 1;
    }
    while (!flag) continue;
    __threadfence_block();
    out[t] = message;  // here
}

TWINS(grid_barrier) {           // race 6 64 cooperative
    zeros[64 * b + t] = in[t];  // here
    RIGHT ? cg::this_grid().sync() : __syncthreads();
    out[64 * b + t] = zeros[64 * (gridDim.x - 1 - b) + t];  // here
}

TWINS(named_barrier) {  // race 1 96
    __shared__ int tile[96];
    tile[t] = in[t];  // here
    if (t < 32) asm volatile("bar.arrive 1, 64;" ::: "memory");
    if (t >= 64) asm volatile("bar.sync 1, 64;" ::: "memory");
    if (t >= 64) out[t] = tile[t - (RIGHT ? 64 : 32)];  // here
}

TWINS(arrive_and_wait) {  // race 1 64
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int tile[64];
    if (t == 0) init(&barrier, 64);
    __syncthreads();
    if (RIGHT) tile[t] = in[t];
    auto token = barrier.arrive();
    if (!RIGHT) tile[t] = in[t];  // here
    barrier.wait(std::move(token));
    out[t] = tile[63 - t];  // here
}

TWINS(arrives_twice) {  // missing_wait 1 1
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    init(&barrier, 1);
    auto token = barrier.arrive();
    if (RIGHT) barrier.wait(std::move(token));
    barrier.arrive_and_wait();  // here
}

TWINS(one_group_too_few) {  // copy_in_flight 1 32
    __shared__ int tiles[2][32];
    for (int stage = 0; stage < 2; ++stage) {
        __pipeline_memcpy_async(&tiles[stage][t], in + 32 * stage + t, 4);  // here
        __pipeline_commit();
    }
    __pipeline_wait_prior(1);
    __syncthreads();
    out[t] = tiles[RIGHT ? 0 : 1][31 - t];  // here
    __pipeline_wait_prior(0);
}

TWINS(wait_is_no_barrier) {  // race 1 64
    __shared__ int tile[64];
    __pipeline_memcpy_async(&tile[t], in + t, 4);  // here
    __pipeline_commit();
    __pipeline_wait_prior(0);
    if (RIGHT) __syncthreads();
    out[t] = tile[t % 32];  // here
}

TWINS(past_the_end) {                                       // out_of_bounds 9 128
    if (128 * b + t < 1024 + !RIGHT) out[128 * b + t] = 1;  // here
}

TWINS(before_the_start) {            // out_of_bounds 1 32
    out[t] = in[RIGHT ? t : t - 1];  // here
}

TWINS(into_the_next_array) {  // out_of_bounds 1 32
    __shared__ int first[32], second[32];
    first[t] = second[t] = in[t];
    __syncthreads();
    out[t] = first[t + !RIGHT] + second[31 - t];  // here
}

TWINS(too_little_dynamic_shared) {       // out_of_bounds 1 64
    extern __shared__ int dynamic[];     // of 256 bytes
    dynamic[RIGHT ? t : 2 * t] = in[t];  // here
}

TWINS(past_a_local_array) {  // out_of_bounds 1 32
    int counts[8] = {};
    counts[in[t] % 8] = 1;
    out[t] = counts[in[t] % (RIGHT ? 8 : 9)];  // here
}

TWINS(unaligned_vector) {                                                   // misaligned 1 32
    const int4 four = *reinterpret_cast<const int4*>(in + 4 * t + !RIGHT);  // here
    out[t] = four.x + four.y + four.z + four.w;
}

TWINS(null_pointer) {  // invalid_address 1 32
    int* const pointer = RIGHT ? out : reinterpret_cast<int* const*>(zeros)[0];
    pointer[t] = 1;  // here
}

TWINS(accumulates_into_output) {                // unset 1 32
    out[t] = (RIGHT ? zeros : out)[t] + in[t];  // here
}

TWINS(histogram_not_zeroed) {  // unset 2 64
    __shared__ int bins[16];
    if (RIGHT && t < 16) bins[t] = 0;
    __syncthreads();
    atomicAdd(bins + in[t] % 16, 1);  // here
    __syncthreads();
    if (t < 16) atomicAdd(zeros + t, bins[t]);
}

TWINS(padding_that_is_dropped) {  // unset 1 32
    __shared__ volatile int tile[32];
    if (t < 20) tile[t] = in[t];
    __syncthreads();
    const int sum = tile[t] + tile[0];  // here
    out[t] = t < 20 + !RIGHT ? sum : 0;
}

TWINS(shuffle_from_exited_lane) {  // absent_lane 1 32
    if (t >= 24) return;
    const int above = __shfl_down_sync(0xFFFFFF, in[t], 8);  // here
    if (t < 16 || !RIGHT) out[t] = above;
}

TWINS(barrier_in_a_branch) {  // skipped_barrier 1 64
    if (RIGHT && t >= 40) return;
    if (t < 40) {
        zeros[t] = 1;
        __syncthreads();  // here
    }
    out[t] = in[t];  // here
}

TWINS(uneven_turns) {  // skipped_barrier 1 64
    int sum = 0;
    for (int i = t; i < in[RIGHT ? 128 : 100]; i += 64) {
        sum += in[i];
        __syncthreads();  // here
    }
    out[t] = sum;  // here
}

TWINS(barrier_in_each_branch) {  // divergent_barrier 1 64
    if (t < 32) {
        zeros[t] = 1;
        RIGHT ? __barrier_sync(0) : __syncthreads();  // here
        out[t] = zeros[t + 32];
    } else {
        atomicAdd(zeros + t, 2);
        RIGHT ? __barrier_sync(0) : __syncthreads();  // here
        atomicAdd(zeros + t + 64, 1);
    }
}

TWINS(shuffle_in_a_branch) {  // skipped_sync 1 32
    int value = in[t];
    if (t < 16) value += __shfl_xor_sync(RIGHT ? 0xFFFF : ALL, value, 1);  // here
    out[t] = value;                                                        // here
}

TWINS(shuffle_against_barrier) {  // deadlock 1 32
    int value = in[t];
    if (t < 16) value += __shfl_xor_sync(RIGHT ? 0xFFFF : ALL, value, 1);  // here
    __syncthreads();                                                       // here
    out[t] = value;
}

TWINS(mask_without_caller) {                            // not_in_mask 1 32
    if (t <= 16) __syncwarp(RIGHT ? 0x1FFFF : 0xFFFF);  // here
    out[t] = t;
}

TWINS(half_a_warp_multiplies) {  // partial_warp 1 32
    using namespace nvcuda::wmma;
    if (t >= 16 && !RIGHT) return;
    fragment<accumulator, 16, 16, 16, int> sums;
    fill_fragment(sums, in[1]);
    store_matrix_sync(out, sums, 16, mem_row_major);  // here
}

TWINS(failed_assertion) {        // assertion 1 32
    assert(in[t] < 31 + RIGHT);  // here
}

TWINS(endless_loop) {                                // time_limit 1 32
    while (atomicAdd(zeros, RIGHT) < 100) continue;  // here
}
