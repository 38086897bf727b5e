// Right kernels that use one feature each.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cstdio>

using namespace nvcuda;

// c = a * b + c, for one tile. Every matrix has a leading dimension of 32.
template <typename In, typename Fragment, typename Out, int M, int N, int K, typename LayoutA, typename LayoutB>
__device__ void multiply(const In* a, const In* b, Out* c, wmma::layout_t layout) {
    wmma::fragment<wmma::matrix_a, M, N, K, Fragment, LayoutA> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Fragment, LayoutB> right;
    wmma::fragment<wmma::accumulator, M, N, K, Out> sums;
    wmma::load_matrix_sync(left, a, 32);
    wmma::load_matrix_sync(right, b, 32);
    wmma::load_matrix_sync(sums, c, 32, layout);
    wmma::mma_sync(sums, left, right, sums);
    wmma::store_matrix_sync(c, sums, 32, layout);
}

#define WMMA(name, In, Fragment, Out, M, N, K)                                                                \
    extern "C" __global__ void wmma_##name##_##M##_##N##_##K##_row(const In* a, const In* b, Out* c) {        \
        multiply<In, Fragment, Out, M, N, K, wmma::row_major, wmma::row_major>(a, b, c, wmma::mem_row_major); \
    }                                                                                                         \
    extern "C" __global__ void wmma_##name##_##M##_##N##_##K##_col(const In* a, const In* b, Out* c) {        \
        multiply<In, Fragment, Out, M, N, K, wmma::col_major, wmma::col_major>(a, b, c, wmma::mem_col_major); \
    }
#define WMMA_SHAPES(name, In, Out) \
    WMMA(name, In, In, Out, 16, 16, 16) WMMA(name, In, In, Out, 32, 8, 16) WMMA(name, In, In, Out, 8, 32, 16)
WMMA_SHAPES(float16_float32, half, float)
WMMA_SHAPES(float16_float16, half, half)
WMMA_SHAPES(bfloat16_float32, nv_bfloat16, float)
WMMA_SHAPES(int8_int32, signed char, int)
WMMA(float32_float32, float, wmma::precision::tf32, float, 16, 16, 8)
WMMA(float64_float64, double, double, double, 8, 8, 4)

extern "C" __global__ void library_math(const double* x, double* out) {
    const double value = x[threadIdx.x];
    const float single = value;
    const double results[] = {sin(1e9 * value), pow(value, 2.5), erf(value),   log(value),
                              expf(single),     tanhf(single),   cosf(single), logf(single)};
    for (int index = 0; index < 8; ++index) out[32 * index + threadIdx.x] = results[index];
}

struct Affine {
    char shift;
    double factors[3];
};
__constant__ int primes[4] = {2, 3, 5, 7};
__device__ int offsets[2] = {100, 200};
__device__ int* second_offset = &offsets[1];

__device__ __noinline__ Affine doubled(Affine map, int which) {
    map.factors[which] *= 2;
    return map;
}

extern "C" __global__ void structs_and_variables(char bias, Affine map, double* out) {
    const int t = threadIdx.x;
    out[t] = doubled(map, t % 3).factors[t % 2] * primes[t % 4] + map.shift + bias + *second_offset;
}

// Lanes leave the loop at different turns, and must all be together again after it.
extern "C" __global__ void collatz(int* out) {
    int steps = 0;
    for (unsigned value = threadIdx.x + 1; value != 1; ++steps) {
        if (value % 2 == 0) {
            value /= 2;
            continue;
        }
        if (__builtin_expect(value > 1000, 0)) break;
        value = 3 * value + 1;
    }
    out[threadIdx.x] = steps;
    out[32 + threadIdx.x] = __activemask();
}

extern "C" __global__ void greet() {
    printf("%s %d of %2u: %.2f %lld%%\n", "thread", threadIdx.x, blockDim.x, 0.5, 1LL << 40);
}

extern "C" __global__ void strided(const float* in, float* out, int stride) {
    __shared__ float tile[32 * 33];
    const float value = in[threadIdx.x * stride];  // global load
    tile[threadIdx.x * stride] = value;            // shared store
    __syncwarp();
    for (int turn = 0; turn < threadIdx.x % stride; ++turn) atomicAdd(out, tile[0]);  // divergent loop
}

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

extern "C" __global__ void lacking(int* out, int which, cudaTextureObject_t texture) {
    if (which == 1) asm volatile("wgmma.fence.sync.aligned;");
    if (which == 2) *out = tex1Dfetch<int>(texture, 0);
    if (which == 3) *out = fibonacci(which);
    if (which == 4) *reinterpret_cast<void**>(out) = malloc(4);
    if (which == 5) asm volatile("mov.u32 %0, %%clusterid.x;" : "=r"(*out));
}

extern "C" __global__ void __launch_bounds__(128) increment(const int* in, int* out) {
    out[threadIdx.x] = in[threadIdx.x] + 1;
}

extern "C" __global__ void atomics(unsigned* totals) {
    const unsigned t = threadIdx.x;
    atomicMin(reinterpret_cast<int*>(totals), 5 - int(t));
    atomicInc(totals + 1, 9);
    atomicDec(totals + 2, 9);
    atomicXor(totals + 3, 1 << t % 3);
    atomicAdd(reinterpret_cast<half2*>(totals + 4), half2(1, 2));
    totals[5] = __syncthreads_count(t % 4 == 0) + 100 * __syncthreads_and(t) + 1000 * __syncthreads_or(t == 63);
}

extern "C" __global__ void carries_and_switches(unsigned* out) {
    const unsigned t = threadIdx.x;
    asm("add.cc.u32 %0, %2, -2; addc.u32 %1, 0, 0;" : "=r"(out[t]), "=r"(out[4 + t]) : "r"(t));
    asm("{ cases: .branchtargets even, odd; brx.idx %1, cases;"
        "even: mov.u32 %0, 10; bra done; odd: mov.u32 %0, 20; done: }"
        : "=r"(out[8 + t])
        : "r"(t % 2));
}

extern "C" __global__ void load_tiles(unsigned* out) {
    __shared__ __align__(16) unsigned short rows[16][8];
    const int t = threadIdx.x;
    for (int i = t; i < 128; i += 32) rows[i / 8][i % 8] = i;
    __syncwarp();
    const unsigned row = __cvta_generic_to_shared(rows[t % 16]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(out[t]), "=r"(out[32 + t])
                 : "r"(row));
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];" : "=r"(out[64 + t]) : "r"(row));
}

template <typename Fragment>
__device__ void list_elements(const Fragment& fragment, float* out) {
    for (int i = 0; threadIdx.x == 1 && i < fragment.num_elements; ++i) out[i] = fragment.x[i];
}

// What lane 1 holds of the accumulator, and of the larger operand.
template <int M, int N, typename Role>
__device__ void list_fragments(const half* narrow, const float* wide, float* out) {
    wmma::fragment<wmma::accumulator, M, N, 16, float> sums;
    wmma::fragment<Role, M, N, 16, half, wmma::row_major> operand;
    wmma::load_matrix_sync(sums, wide, 32, wmma::mem_row_major);
    wmma::load_matrix_sync(operand, narrow, 32);
    list_elements(sums, out);
    list_elements(operand, out + 8);
}

extern "C" __global__ void fragments(const half* narrow, const float* wide, float* out) {
    list_fragments<16, 16, wmma::matrix_b>(narrow, wide, out);
    list_fragments<32, 8, wmma::matrix_a>(narrow, wide, out + 24);
    list_fragments<8, 32, wmma::matrix_b>(narrow, wide, out + 48);
}

extern "C" __global__ void shared_addresses(unsigned* out) {
    __shared__ char a[3];
    __shared__ float b[5];
    __shared__ double c[3];
    __shared__ short d[7];
    __shared__ float e[64];
    extern __shared__ float f[];
    const void* arrays[] = {a, b, c, d, e, f};
    for (int i = 0; i < 6; ++i) out[i] = __cvta_generic_to_shared(arrays[i]);
}

// Each lane stores 2 x 2 words, by rows or by columns.
template <bool BY_ROWS>
__global__ void store_squares(float* out) {
    __shared__ float tile[8][36];
    const unsigned t = threadIdx.x;
    for (int i = 0; i < 4; ++i) tile[t % 4 * 2 + (BY_ROWS ? i / 2 : i % 2)][t / 4 * 2 + (BY_ROWS ? i % 2 : i / 2)] = i;
    __syncwarp();
    *out = tile[1][1];
}
template __global__ void store_squares<true>(float*);
template __global__ void store_squares<false>(float*);

// The arrival that follows the copies belongs to the phase that every thread then waits for.
template <int BYTES>
__global__ void copy_with_barrier(const char* in, char* out, int stride) {
    __shared__ __align__(128) char tile[4096];
    __shared__ unsigned long long state;
    const unsigned at = threadIdx.x * stride * BYTES, barrier = __cvta_generic_to_shared(&state);
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(barrier) : "memory");
    __syncwarp();
    for (int turn = 0; turn < 2; ++turn) {
        asm volatile(
            "{ .reg .b64 token; .reg .pred done;"
            "cp.async.ca.shared.global [%0], [%1], %2; cp.async.mbarrier.arrive.shared.b64 [%3];"
            "mbarrier.arrive.shared.b64 token, [%3];"
            "again: mbarrier.test_wait.shared.b64 done, [%3], token; @!done bra again; }"
            :
            : "r"(unsigned(__cvta_generic_to_shared(tile + at))), "l"(in + threadIdx.x * BYTES), "n"(BYTES),
              "r"(barrier)
            : "memory");
    }
    *out = tile[31 * stride * BYTES];
}
template __global__ void copy_with_barrier<4>(const char*, char*, int);
template __global__ void copy_with_barrier<8>(const char*, char*, int);
template __global__ void copy_with_barrier<16>(const char*, char*, int);
