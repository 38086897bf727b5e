// idea = "Each row is read once and kept in registers, shared among a cluster of blocks where it is long."
// rung = 60
#include <cfloat>
#include <cooperative_groups.h>

// The largest of some values, and the sum of their exp(value - top). Two of these merge without the values.
struct Partial {
    float top, sum;
};

__device__ Partial merge(Partial a, Partial b) {
    const float top = fmaxf(a.top, b.top);
    return {top, a.sum * expf(a.top - top) + b.sum * expf(b.top - top)};
}

__device__ Partial merge_warp(Partial own) {
    float top = own.top;
    for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    float sum = own.sum * expf(own.top - top);
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return {top, sum};
}

// Every warp writes its part into the shared memory of each of the row's blocks, so one barrier is enough.
template <int THREADS, int BLOCKS>
__device__ Partial merge_row(Partial own) {
    constexpr int WARPS = THREADS / 32;
    __shared__ Partial parts[BLOCKS * WARPS];
    const int lane = threadIdx.x % 32, warp = blockIdx.x % BLOCKS * WARPS + threadIdx.x / 32;
    own = merge_warp(own);
    if constexpr (BLOCKS == 1) {
        if (lane == 0) parts[warp] = own;
        __syncthreads();
    } else {
#if __CUDA_ARCH__ >= 900
        const auto cluster = cooperative_groups::this_cluster();
        asm volatile("barrier.cluster.wait;" ::: "memory");  // Every block has started, so its memory is there.
        if (lane < BLOCKS) *cluster.map_shared_rank(&parts[warp], lane) = own;
        cluster.sync();
#endif
    }
    Partial all = {-FLT_MAX, 0};
#pragma unroll 1
    for (int i = lane; i < BLOCKS * WARPS; i += 32) all = merge(all, parts[i]);
    return merge_warp(all);
}

// x and output are [rows][columns]. BLOCKS blocks share a row, and each thread keeps VECTORS float4s of it.
// RESIDENT blocks must fit on a multiprocessor, which caps the registers.
template <int THREADS, int VECTORS, int BLOCKS, int RESIDENT>
__global__ void __launch_bounds__(THREADS, RESIDENT) softmax(const float* x, float* output, int columns) {
#if __CUDA_ARCH__ >= 900
    if (BLOCKS > 1) asm volatile("barrier.cluster.arrive.relaxed;");
#endif
    constexpr int TEAM = THREADS * BLOCKS;
    const int member = blockIdx.x % BLOCKS * THREADS + threadIdx.x;
    const size_t first = size_t(blockIdx.x / BLOCKS) * columns;
    x += first, output += first;

    // A row may start anywhere. Its vectors start at the next cache line, and the floats before and after
    // them go to one thread each.
    const int head = min(int(-first % 32), columns), vectors = (columns - head) / 4;
    const int edge = member < head ? member : member + 4 * vectors;
    const float4* in = reinterpret_cast<const float4*>(x + head) + member;
    float4* out = reinterpret_cast<float4*>(output + head) + member;
    const int left = vectors - member;

    float4 kept[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        kept[i] = i * TEAM < left ? __ldcs(in + i * TEAM) : make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
    }
    float single = edge < columns ? x[edge] : -INFINITY;

    float top = fmaxf(single, -FLT_MAX);  // finite, since inf - inf is NaN
#pragma unroll
    for (const float4& v : kept) top = fmaxf(top, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
    float sum = single = expf(single - top);
#pragma unroll
    for (float4& v : kept) {
        v = {expf(v.x - top), expf(v.y - top), expf(v.z - top), expf(v.w - top)};
        sum += (v.x + v.y) + (v.z + v.w);
    }
    // Only what the registers cannot hold is read twice.
    const int rest = head + 4 * VECTORS * TEAM + member, end = head + 4 * vectors;
    Partial own = {top, sum};
#pragma unroll 1
    for (int i = rest; i < end; i += TEAM) own = merge(own, {x[i], 1});

    const Partial row = merge_row<THREADS, BLOCKS>(own);
    const float inverse = __fdividef(1, row.sum), scale = expf(top - row.top) * inverse;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const float4 v = kept[i];
        if (i * TEAM < left) __stcs(out + i * TEAM, make_float4(v.x * scale, v.y * scale, v.z * scale, v.w * scale));
    }
    if (edge < columns) output[edge] = single * scale;
#pragma unroll 1
    for (int i = rest; i < end; i += TEAM) output[i] = expf(x[i] - row.top) * inverse;
}

template <int THREADS, int VECTORS, int BLOCKS, int RESIDENT>
void launch(const float* x, float* output, int rows, int columns) {
    static_assert(THREADS >= 31 + 3, "a thread for each float at the row's edges");
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {BLOCKS, 1, 1};
    const cudaLaunchConfig_t config = {dim3(rows * BLOCKS), dim3(THREADS), 0, nullptr, &cluster, BLOCKS > 1};
    cudaLaunchKernelEx(&config, softmax<THREADS, VECTORS, BLOCKS, RESIDENT>, x, output, columns);
}

// Whether the kernels were compiled for Hopper or later.
bool has_clusters() {
    cudaFuncAttributes built;
    cudaFuncGetAttributes(&built, softmax<64, 4, 1, 16>);
    return built.ptxVersion >= 90;
}

void solve(const float* x, float* output, int rows, int columns) {
    static const bool clusters = has_clusters();
    if (columns <= 1024) return launch<64, 4, 1, 16>(x, output, rows, columns);
    if (columns <= 8192) return launch<256, 8, 1, 4>(x, output, rows, columns);
    if (columns <= 24576 || !clusters) return launch<512, 8, 1, 2>(x, output, rows, columns);
    launch<256, 10, 5, 4>(x, output, rows, columns);  // holds 51,200 columns
}
