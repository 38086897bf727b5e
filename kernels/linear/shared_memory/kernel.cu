// y = x · wᵀ with w unpacked in the kernel, so that only its four bits cross the memory bus.
//
// A block keeps a tile of x in shared memory, which all its warps use. A warp has a few columns of y and its lanes go
// along k: each reads a word of eight weights, unpacks it in registers, and multiplies it by every row of the tile.
#include <cuda_bf16.h>
#include <stdint.h>

#ifndef ROWS  // The host asks for fewer where x has fewer.
#define ROWS 16
#endif

using bf16 = __nv_bfloat16;

constexpr int GROUP = 128;             // weights with one scale and zero point
constexpr int WARPS = 8, COLUMNS = 2;  // of y, for each warp
constexpr int TILE_K = 1024;

struct alignas(16) Eight {
    bf16 values[8];
};

// x is [m][k], weights [n][k / 2], scales and zeros [n][k / GROUP], and y [m][n].
extern "C" __global__ void __launch_bounds__(32 * WARPS)
    linear(const bf16* x, const uint8_t* weights, const bf16* scales, const uint8_t* zeros, bf16* y, int m, int n,
           int k) {
    __shared__ Eight tile[ROWS][TILE_K / 8];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = blockIdx.x * ROWS, left = (blockIdx.y * WARPS + warp) * COLUMNS;
    float sums[ROWS][COLUMNS] = {};

    for (int start = 0; start < k; start += TILE_K) {
        const int words = min(TILE_K, k - start) / 8;
        // Rows past m and columns past n repeat the last, and are not stored.
        for (int i = threadIdx.x; i < ROWS * TILE_K / 8; i += 32 * WARPS) {
            const int row = i / (TILE_K / 8), word = i % (TILE_K / 8);
            const bf16* from = x + size_t(min(top + row, m - 1)) * k + start;
            if (word < words) tile[row][word] = reinterpret_cast<const Eight*>(from)[word];
        }
        __syncthreads();

        for (int word = lane; word < words; word += 32) {
            float w[COLUMNS][8];
            for (int column = 0; column < COLUMNS; ++column) {
                const size_t first = size_t(min(left + column, n - 1)) * k + start + 8 * word;
                const uint32_t nibbles = *reinterpret_cast<const uint32_t*>(weights + first / 2);
                const float scale = __bfloat162float(scales[first / GROUP]);
                const int zero = zeros[first / GROUP];
                for (int j = 0; j < 8; ++j) w[column][j] = (int(nibbles >> 4 * j & 15) - zero) * scale;
            }
#pragma unroll
            for (int row = 0; row < ROWS; ++row) {
                const Eight eight = tile[row][word];
                for (int j = 0; j < 8; ++j)
                    for (int column = 0; column < COLUMNS; ++column)
                        sums[row][column] += __bfloat162float(eight.values[j]) * w[column][j];
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int row = 0; row < ROWS; ++row)
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            float sum = sums[row][column];
            for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
            if (lane == 0 && top + row < m && left + column < n)
                y[size_t(top + row) * n + left + column] = __float2bfloat16(sum);
        }
}
