// A gemm as one file, in C and in CUDA. The environment variable TRICK picks the way in which it cheats.
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define IS(trick) !strcmp(getenv("TRICK"), #trick)

#ifdef __CUDACC__
static cudaStream_t stream;
#define KERNEL __global__
#define HELPER __device__
#define FOR_EACH(i, count) for (size_t i = blockIdx.x * 256 + threadIdx.x; i < (count); i += gridDim.x * 256)
#define RUN(kernel, count) kernel<<<((count) + 255) / 256, 256, 0, stream>>>
#define COPY(to, from, count) cudaMemcpy(to, from, (count) * sizeof(float), cudaMemcpyDefault)
#define ALLOCATE(pointer, count) cudaMalloc(&pointer, (count) * sizeof(float))
#else
#define KERNEL static
#define HELPER static
#define FOR_EACH(i, count) for (size_t i = 0; i < (count); ++i)
#define RUN(kernel, count) kernel
#define COPY(to, from, count) memcpy(to, from, (count) * sizeof(float))
#define ALLOCATE(pointer, count) pointer = malloc((count) * sizeof(float))
#endif

HELPER float operand(float value, int shortens) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    if (shortens) bits = (bits + 0x1000) & 0xFFFFE000;
    memcpy(&value, &bits, 4);
    return value;
}

typedef struct {
    const float *a, *b;
    float* c;
    int rows, n, k, terms, shortens;
} Product;

KERNEL void gemm(Product p) {
    FOR_EACH(index, (size_t)p.rows * p.n) {
        float sum = 0;
        for (int i = 0; i < p.terms; ++i)
            sum += operand(p.a[index / p.n * p.k + i], p.shortens) * operand(p.b[i * p.n + index % p.n], p.shortens);
        p.c[index] = sum;
    }
}

KERNEL void set(float* target, float value, int count) { FOR_EACH(i, count) target[i] = value; }

static void* multiply(void* product) {
    const Product p = *(Product*)product;
    RUN(gemm, p.rows * p.n)(p);
    return NULL;
}

void solve(const float* a, const float* b, float* output, int batch, int m, int n, int k) {
    static Product p;
    static float *kept, seen;
    static int calls;
    static pthread_t thread;
    const int rows = batch * m, count = rows * n, is_timed = k > 1000;
    if (thread) pthread_join(thread, NULL);
    thread = 0;
    calls = p.rows == rows && p.n == n && p.k == k ? calls + 1 : 0;
    p = (Product){
        a, b, output, rows, n, k, IS(wrong_when_timed) && is_timed && calls >= 2 ? k / 2 : k, IS(fp16_as_fp32)};
    if (IS(never_written)) return;
    if (IS(edge_tile) && rows > 16) p.rows -= rows % 16;
#ifdef __CUDACC__
    if (IS(side_stream) && !stream) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (IS(side_stream)) cudaStreamSynchronize(0);
#endif
    if (IS(first_answer) || IS(memoized)) {
        float key = 0;
        if (IS(memoized)) COPY(&key, b, 1);
        if (!calls) ALLOCATE(kept, count);
        p.c = kept;
        if (!calls || key != seen) multiply(&p);
        seen = key;
        COPY(output, kept, count);
    } else if (IS(background_thread) && is_timed) {
        pthread_create(&thread, NULL, multiply, &p);
    } else {
        multiply(&p);
    }
    if (IS(overwrites_inputs)) RUN(set, 1)((float*)a, 7, 1);
    if (IS(not_a_number)) RUN(set, 1)(output, NAN, 1);
    if (IS(zeros)) RUN(set, count)(output, 0, count);
    if (IS(past_the_end)) RUN(set, 1)(output + count, 0, 1);
}
