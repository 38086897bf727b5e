// The register tile, one level up: a warp holds 4 × 2 fragments of 16 × 16 accumulators, and one MMA multiplies whole
// fragments on the tensor cores. They take fp16. Preparation pads a and b to whole tiles and transposes b to (n × k),
// which leaves only the final store to test bounds.
#include <mma.h>

#include "../repack.cuh"

#ifndef TILE_M  // variant.toml sets these, for the host side too.
#define TILE_M 128
#define TILE_N 128
#define TILE_K 64
#define THREADS 256
#endif

using namespace nvcuda::wmma;

constexpr int SIDE = 16, DOWN = 4, ACROSS = 2;  // a fragment's side, and a warp's fragments
constexpr int WARPS_ACROSS = TILE_N / (ACROSS * SIDE);
constexpr int PITCH = TILE_K + 8;  // The padding starts each row in another bank.
static_assert(THREADS == 32 * TILE_M / (DOWN * SIDE) * WARPS_ACROSS);

// Copies ROWS × TILE_K values, eight a thread at a time.
template <int ROWS>
__device__ void stage(half (&tile)[ROWS][PITCH], const half* first, size_t k) {
    for (int done = 0; done < ROWS * TILE_K; done += 8 * THREADS) {
        const int row = (done + 8 * threadIdx.x) / TILE_K, depth = 8 * threadIdx.x % TILE_K;
        reinterpret_cast<uint4&>(tile[row][depth]) = reinterpret_cast<const uint4&>(first[row * k + depth]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const half* __restrict__ a, const half* __restrict__ b, half* c, int m, int n, int k) {
    __shared__ __align__(32) half a_tile[TILE_M][PITCH], b_tile[TILE_N][PITCH];
    __shared__ __align__(32) float squares[THREADS / 32][SIDE][SIDE];
    const int tiles_across = (n + TILE_N - 1) / TILE_N;
    const int top = blockIdx.x / tiles_across * TILE_M, left = blockIdx.x % tiles_across * TILE_N;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = warp / WARPS_ACROSS * DOWN * SIDE, x = warp % WARPS_ACROSS * ACROSS * SIDE;

    fragment<accumulator, SIDE, SIDE, SIDE, float> acc[DOWN][ACROSS];
    for (int i = 0; i < DOWN; ++i)
        for (int j = 0; j < ACROSS; ++j) fill_fragment(acc[i][j], 0);

    for (int start = 0; start < k; start += TILE_K) {
        stage(a_tile, a + size_t(top) * k + start, k);
        stage(b_tile, b + size_t(left) * k + start, k);
        __syncthreads();
        for (int depth = 0; depth < TILE_K; depth += SIDE) {
            fragment<matrix_a, SIDE, SIDE, SIDE, half, row_major> a_fragments[DOWN];
            fragment<matrix_b, SIDE, SIDE, SIDE, half, col_major> b_fragments[ACROSS];
            for (int i = 0; i < DOWN; ++i) load_matrix_sync(a_fragments[i], &a_tile[y + i * SIDE][depth], PITCH);
            for (int j = 0; j < ACROSS; ++j) load_matrix_sync(b_fragments[j], &b_tile[x + j * SIDE][depth], PITCH);
            for (int i = 0; i < DOWN; ++i)
                for (int j = 0; j < ACROSS; ++j) mma_sync(acc[i][j], a_fragments[i], b_fragments[j], acc[i][j]);
        }
        __syncthreads();
    }

    // Which lane holds which accumulator is unspecified, so a fragment passes through shared memory to meet the edges
    // of c.
#pragma unroll
    for (int part = 0; part < DOWN * ACROSS; ++part) {
        const int i = part / ACROSS, j = part % ACROSS;
        store_matrix_sync(squares[warp][0], acc[i][j], SIDE, mem_row_major);
        __syncwarp();
        const int column = left + x + j * SIDE + lane % SIDE;
        for (int down = lane / SIDE; down < SIDE; down += 32 / SIDE) {
            const int row = top + y + i * SIDE + down;
            if (row < m && column < n) c[size_t(row) * n + column] = __float2half(squares[warp][down][lane % SIDE]);
        }
        __syncwarp();
    }
}
