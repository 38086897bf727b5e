// c (m × n) = a (m × k) · b (k × n), fp32 in and out, on Hopper's fp64 tensor cores.
//
// Their peak equals that of the fp32 units, but one instruction does the work of 16, so loads and bookkeeping no longer
// take the place of arithmetic. Values stay fp32 in memory and are widened in registers. Products are then exact and
// their sums are rounded to fp32 only once, so the result is also closer than fp32 arithmetic gets.
//
// A warp takes WARP_M × 32 outputs. Which row, column or depth plays which part in an MMA is ours to choose,
// and the choice below gives each lane wide loads with no bank conflicts.
#include "gemm/mainloop.cuh"
#include "gemm/repack.cuh"
#include "gemm/tiles.cuh"

constexpr int WARP_N = 32, WARPS_ACROSS = TILE_N / WARP_N, THREADS = 32 * TILE_M / WARP_M * WARPS_ACROSS;
static_assert(TILE_K == 32 && TILE_M % WARP_M == 0 && WARP_M % 16 == 0);

// Every row is 128 bytes, swizzled: its 16-byte piece i lies at i ^ (row % 8).
struct Stage {
    float a[TILE_M][TILE_K], b[WARPS_ACROSS][TILE_K][WARP_N];
};

// acc (16 × 8) += a (16 × 4) · b (4 × 8). With g = lane / 4 and t = lane % 4, a lane holds a[g][t], a[g + 8][t];
// b[t][g]; acc[g][2t], acc[g][2t + 1], acc[g + 8][2t], acc[g + 8][2t + 1].
__device__ inline void mma_16x8x4(double (&acc)[4], double a_upper, double a_lower, double b) {
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
        : "d"(a_upper), "d"(a_lower), "d"(b));
}

// Accumulators take half of an SM's registers.
extern "C" __global__ void __launch_bounds__(THREADS, 16384 / (TILE_M * TILE_N))
    gemm(const __grid_constant__ ptx::TensorMap a, const __grid_constant__ ptx::TensorMap b, float* c, int m, int n,
         int k) {
    const Corner corner = tile_corner(n);
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    // A lane reads rows y, y + 8, ... of a, columns 4g to 4g + 3 of b, and depths 2t and 2t + 1 of every 8.
    const int y = warp / WARPS_ACROSS * WARP_M + g % 4 * 2 + g / 4, strip = warp % WARPS_ACROSS;

    double acc[WARP_M / 16][4][4] = {};
    const auto load = [&](Stage& stage, int depth, ptx::Mbarrier& full) {
        ptx::cp_async_bulk_tensor(stage.a, a, corner.row, depth, full);
        for (int i = 0; i < WARPS_ACROSS; ++i)
            ptx::cp_async_bulk_tensor(stage.b[i], b, depth, corner.column + i * WARP_N, full);
    };
    for_each_k_tile<Stage>(k, load, [&](const Stage& stage) {
#pragma unroll
        for (int start = 0; start < TILE_K; start += 8) {
            alignas(8) float a_values[WARP_M / 8][2];
#pragma unroll
            for (int i = 0; i < WARP_M / 8; ++i)
                reinterpret_cast<float2&>(a_values[i]) =
                    reinterpret_cast<const float2&>(stage.a[y + 8 * i][(start + 2 * t) ^ (y % 8 * 4)]);
#pragma unroll
            for (int step = 0; step < 2; ++step) {
                const int depth = 2 * t + step;
                alignas(16) float b_values[4];
                reinterpret_cast<float4&>(b_values) =
                    reinterpret_cast<const float4&>(stage.b[strip][start + depth][4 * (g ^ depth)]);
#pragma unroll
                for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
                    for (int j = 0; j < 4; ++j)
                        mma_16x8x4(acc[i][j], a_values[2 * i][step], a_values[2 * i + 1][step], b_values[j]);
            }
        }
    });

    // Column x of MMA j is column 4x + j of the strip, so a lane ends with eight neighbours in each row.
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) {
#pragma unroll
        for (int part = 0; part < 4; ++part) {
            const auto& four = acc[i];
            const int row = corner.row + y + 16 * i + part / 2 * 8;
            store_four(c, row, corner.column + strip * WARP_N + 8 * t + part % 2 * 4, m, n,
                       make_float4(four[0][part], four[1][part], four[2][part], four[3][part]));
        }
    }
}
