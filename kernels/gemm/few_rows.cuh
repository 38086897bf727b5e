// With few rows, the time is that of reading b. Plain loads and fp32 arithmetic read it once, as it lies, where the
// tiled kernels would first pad a ragged b or split a.
//
// A block takes a strip of 128 columns, up to 8 rows, and split blockIdx.y of k. Its warps take turns at 8 rows of b.
// A lane has every 32nd column, so that each load is coalesced wherever a row starts.
#pragma once
#include "gemm/partials.cuh"

namespace strip {
constexpr int COLUMNS = 4, WIDTH = 32 * COLUMNS, MOST_ROWS = 8, AT_ONCE = 8, WARPS = 8;
using WarpSums = float[WARPS][MOST_ROWS][WIDTH];

// Leaves this warp's sums in `warp_sums`. `a` and `b` start at the strip's corner, and `rows` and `columns` are left.
template <int ROWS>
__device__ void multiply(const Element* a, const Element* b, WarpSums& warp_sums, int rows, int columns, int n, int k,
                         int depth) {
    constexpr int A_LOADS = (ROWS * AT_ONCE + 31) / 32;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int start = blockIdx.y * depth, end = start + min(depth, k - start);
    float acc[ROWS][COLUMNS] = {};
    for (int first = start + warp * AT_ONCE; first < end; first += WARPS * AT_ONCE) {
        Element from_b[AT_ONCE][COLUMNS];
        float from_a[A_LOADS];
        const Element* line = b + size_t(first) * n + lane;
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i, line += n)
#pragma unroll
            for (int x = 0; x < COLUMNS; ++x)
                from_b[i][x] = first + i < end && lane + 32 * x < columns ? line[32 * x] : Element(0.f);
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int y = (32 * i + lane) / AT_ONCE, at = first + lane % AT_ONCE;
            from_a[i] = y < rows && at < end ? float(a[size_t(y) * k + at]) : 0;
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
#pragma unroll
            for (int y = 0; y < ROWS; ++y) {
                const float factor = __shfl_sync(~0u, from_a[y * AT_ONCE / 32], (y * AT_ONCE + i) % 32);
#pragma unroll
                for (int x = 0; x < COLUMNS; ++x) acc[y][x] += factor * float(from_b[i][x]);
            }
    }
#pragma unroll
    for (int y = 0; y < ROWS; ++y)
#pragma unroll
        for (int x = 0; x < COLUMNS; ++x) warp_sums[warp][y][lane + 32 * x] = acc[y][x];
}
}  // namespace strip

// With `partials`, the sums go there in place of c.
extern "C" __global__ void __launch_bounds__(32 * strip::WARPS, 2)
    few_rows(const Element* __restrict__ a, const Element* __restrict__ b, Element* c, float* partials, int m, int n,
             int k, int depth) {
    using namespace strip;
    __shared__ WarpSums warp_sums;
    const int groups = (m + MOST_ROWS - 1) / MOST_ROWS;
    const int top = blockIdx.x % groups * MOST_ROWS, left = blockIdx.x / groups * WIDTH;
    const int rows = min(m - top, MOST_ROWS), columns = min(n - left, WIDTH);
    ptx::griddepcontrol_launch_dependents();
    a += size_t(top) * k, b += left;
    if (rows == 1)
        multiply<1>(a, b, warp_sums, rows, columns, n, k, depth);
    else if (rows <= 4)
        multiply<4>(a, b, warp_sums, rows, columns, n, k, depth);
    else
        multiply<MOST_ROWS>(a, b, warp_sums, rows, columns, n, k, depth);
    __syncthreads();
    const int x = threadIdx.x % WIDTH;
    for (int y = threadIdx.x / WIDTH; y < rows && x < columns; y += 32 * WARPS / WIDTH) {
        float total = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += warp_sums[warp][y][x];
        const size_t place = size_t(top + y) * n + left + x;
        if (partials)
            partials[blockIdx.y * partial_pitch(size_t(m) * n) + place] = total;
        else
            c[place] = Element(total);
    }
}
