// c (m × n) = a (k × m)ᵀ · b (k × n) on the fp32 units. A scheduler issues one instruction a cycle, and could start a
// multiply-add in each, so every other instruction is lost time.
//
// - A warp takes 64 × 64 outputs and a thread 8 × 16 of them, as squares of 4 × 4 spread over the warp's tile. One
// value of k is then six 16-byte loads, free of bank conflicts, for 128 multiply-adds.
// - Preparation transposes a, so that a thread's four rows are one load.
// - TMA does all the copying from global memory, a few k-tiles ahead: see mainloop.cuh.
#include "gemm/mainloop.cuh"
#include "gemm/repack.cuh"
#include "gemm/tiles.cuh"

constexpr int THREAD_M = 8, THREAD_N = 16, LANES_M = 8, LANES_N = 4;
constexpr int WARP_M = LANES_M * THREAD_M, WARP_N = LANES_N * THREAD_N;
constexpr int THREADS = TILE_M * TILE_N / (THREAD_M * THREAD_N);
static_assert(TILE_M % WARP_M == 0 && TILE_N % WARP_N == 0 && TILE_K % UNROLL == 0);

struct Stage {
    float a[TILE_K][TILE_M], b[TILE_K][TILE_N];
};

// A thread's values at one depth: runs of four, with the other lanes' runs between them.
template <int LANES, int COUNT>
__device__ inline void load_runs(float (&values)[COUNT], const float* first) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4)
        reinterpret_cast<float4&>(values[i]) = *reinterpret_cast<const float4*>(first + i * LANES);
}

// The register file delivers two operands a cycle, so the third must be one that the last instruction also used.
// Going back and forth along the rows keeps that true at their ends.
__device__ inline void add_outer_product(float (&acc)[THREAD_M][THREAD_N], const float (&a)[THREAD_M],
                                         const float (&b)[THREAD_N]) {
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
        for (int step = 0; step < THREAD_N; ++step) {
            const int j = i % 2 ? THREAD_N - 1 - step : step;
            acc[i][j] = fmaf(a[i], b[j], acc[i][j]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    gemm(const __grid_constant__ ptx::TensorMap a, const __grid_constant__ ptx::TensorMap b, float* c, int m, int n,
         int k) {
    const Corner corner = tile_corner(n);
    // Lanes 4i to 4i + 3 read only two different runs of each operand, which shared memory serves fastest.
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = warp / (TILE_N / WARP_N) * WARP_M + 4 * (lane / 2 % 8);
    const int x = warp % (TILE_N / WARP_N) * WARP_N + 4 * (lane % 2 + lane / 16 * 2);

    float acc[THREAD_M][THREAD_N] = {};
    const auto load = [&](Stage& stage, int depth, ptx::Mbarrier& full) {
        ptx::cp_async_bulk_tensor(stage.a, a, depth, corner.row, full);
        ptx::cp_async_bulk_tensor(stage.b, b, depth, corner.column, full);
    };
    for_each_k_tile<Stage>(k, load, [&](const Stage& stage) {
        const float *a_next = &stage.a[0][y], *b_next = &stage.b[0][x];
        alignas(16) float a_values[THREAD_M], b_values[THREAD_N];
#pragma unroll 1
        for (int start = 0; start < TILE_K; start += UNROLL) {
#pragma unroll
            for (int step = 0; step < UNROLL; ++step, a_next += TILE_M, b_next += TILE_N) {
                load_runs<LANES_M>(a_values, a_next);
                load_runs<LANES_N>(b_values, b_next);
                add_outer_product(acc, a_values, b_values);
            }
        }
    });

    // A 16-byte store reads four adjacent registers. Were those the accumulators themselves, each would share a
    // register bank with its value of b. Adding zero makes a copy, and frees the compiler to place the accumulators
    // well.
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
        for (int j = 0; j < THREAD_N; j += 4) {
            const float* four = &acc[i][j];
            store_four(c, corner.row + y + i / 4 * 4 * LANES_M + i % 4, corner.column + x + j * LANES_N, m, n,
                       {four[0] + 0.0f, four[1] + 0.0f, four[2] + 0.0f, four[3] + 0.0f});
        }
    }
}
