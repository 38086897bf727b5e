// How the persistent rungs keep a matrix, and how one warp multiplies pieces of two.
//
// A matrix is a row-major grid of 8×8 cores. A core is at once a fragment of mma.sync (lane i has elements 2i and
// 2i + 1), a matrix of ldmatrix and a core matrix of wgmma. So any tile is copied in whole cache lines, is read without
// bank conflicts as it is or transposed, and is written straight from the accumulators.
// A core holds planes (planes.cuh), which wgmma needs, or plain floats, which take fewer bytes than a split. Plain
// floats are split in registers for three MMAs in tf32, or on 7.5, which has none, go to the ordinary cores.
#pragma once
#include "mlp/persistent/plan.cuh"
#include "mlp/planes.cuh"

#define TENSOR_CORES (!PLAIN || __CUDA_ARCH__ >= 800)
constexpr bool TWO_ACCUMULATORS = !FP16 && TENSOR_CORES;
constexpr int UNROLL = TENSOR_CORES ? 8 : 1;  // of a loop over multiply_warp()

struct alignas(128) Line {
    uint32_t words[32];
};

struct alignas(128) FloatCore {
    float2 pairs[32];

    __device__ void set(int pair, float2 values) { pairs[pair] = values; }
    __device__ float2 leading(int pair) const { return pairs[pair]; }

    __device__ void set_row(int row, const Eight& values) {
        for (int i = 0; i < 2; ++i)
            reinterpret_cast<float4*>(pairs)[2 * row + i] = reinterpret_cast<const float4*>(&values)[i];
    }
};

struct alignas(128) NarrowCore {
    uint32_t planes[PLANES][32];

    __device__ void set(int pair, float2 values) {
        const Pair narrow(values);
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) planes[plane][pair] = narrow.planes[plane];
    }

    // Near enough to tell the signs.
    __device__ uint32_t leading(int pair) const { return planes[0][pair]; }

    __device__ void set_row(int row, const Eight& values) {
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) reinterpret_cast<uint4*>(planes[plane])[row] = values.plane(plane);
    }
};

using Core = std::conditional_t<PLAIN, FloatCore, NarrowCore>;

// An operand of a product. Its `outer` index is m for the left one and n for the right, counted in cores as k is.
// If K_DOWN, k runs down the stored rows.
template <bool K_DOWN>
struct Operand {
    const Core* cores;
    int pitch;

    __device__ int offset(int outer, int k) const { return K_DOWN ? k * pitch + outer : outer * pitch + k; }
    __device__ const Core& at(int outer, int k) const { return cores[offset(outer, k)]; }
    __device__ Operand from(int outer, int k) const { return {&at(outer, k), pitch}; }
};

// A warp's accumulators for 16 M × 8 N outputs, in the order of both mma.sync and wgmma.
// Tensor cores round sums toward zero, so the small MMAs of a split value have accumulators of their own.
template <int M, int N>
struct Accumulators {
    float large[M * N * 4] = {}, small[TWO_ACCUMULATORS ? M * N * 4 : 1] = {};

    __device__ float (&tile(int i, bool is_small))[4] {
        return reinterpret_cast<float (&)[4]>(is_small ? small[4 * i] : large[4 * i]);
    }

    // The lane's pair in the core at this row and column.
    __device__ float2 pair(int row, int column) const {
        const int i = (row / 2 * N + column) * 4 + row % 2 * 2;
        if constexpr (TWO_ACCUMULATORS) return {large[i] + small[i], large[i + 1] + small[i + 1]};
        return {large[i], large[i + 1]};
    }
};

#if PLAIN

template <bool K_DOWN>
__device__ inline float element(Operand<K_DOWN> operand, int core, int outer, int k) {
    return (&operand.at(core, 0).pairs[0].x)[K_DOWN ? k * 8 + outer : outer * 8 + k];
}

// A float as two values of tf32: itself rounded, and the rest.
struct Tf32 {
    uint32_t parts[2];

    Tf32() = default;
    __device__ explicit Tf32(float value) {
        parts[0] = (__float_as_uint(value) + 0x1000) & 0xffffe000;
        parts[1] = __float_as_uint(value - __uint_as_float(parts[0]));
    }
};

// Adds the products of 16 values of k.
template <int M, int N, bool A_DOWN, bool B_DOWN>
__device__ inline void multiply_warp(Accumulators<M, N>& acc, Operand<A_DOWN> a, Operand<B_DOWN> b) {
#if TENSOR_CORES
#pragma unroll
    for (int first = 0; first < 16; first += 8) {
        Tf32 left[2][2 * M], right[2][N];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            // The order of k is free, and this one reads b without bank conflicts.
            const int k = B_DOWN ? lane_id() % 4 + 4 * half : lane_id() % 4 * 2 + half;
#pragma unroll
            for (int m = 0; m < 2 * M; ++m) left[half][m] = Tf32(element(a.from(0, first / 8), m, lane_id() / 4, k));
#pragma unroll
            for (int n = 0; n < N; ++n) right[half][n] = Tf32(element(b.from(0, first / 8), n, lane_id() / 4, k));
        }
#pragma unroll
        for (int item = 0; item < 3 * M * N; ++item) {
            const int i = item % (M * N), m = i / N * 2, n = i % N, p = item / (M * N) == 0, q = item / (M * N) == 2;
            float (&four)[4] = acc.tile(i, p + q);
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                "{%0, %1, %2, %3};"
                : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])
                : "r"(left[0][m].parts[p]), "r"(left[0][m + 1].parts[p]), "r"(left[1][m].parts[p]),
                  "r"(left[1][m + 1].parts[p]), "r"(right[0][n].parts[q]), "r"(right[1][n].parts[q]));
        }
    }
#else
#pragma unroll
    for (int k = 0; k < 16; ++k)
#pragma unroll
        for (int i = 0; i < M * N * 4; ++i)
            acc.large[i] += element(a.from(0, k / 8), i / 4 / N * 2 + i / 2 % 2, lane_id() / 4, k % 8) *
                            element(b.from(0, k / 8), i / 4 % N, lane_id() % 4 * 2 + i % 2, k % 8);
#endif
}

#else

// Two cores along `outer` by two along k, the first index running fastest.
template <bool K_DOWN>
__device__ inline void load_fragment(uint32_t (&parts)[PLANES][4], Operand<K_DOWN> operand) {
#pragma unroll
    for (int plane = 0; plane < PLANES; ++plane) {
        const uint32_t* row = &operand.at(lane_id() / 8 % 2, lane_id() / 16).planes[plane][lane_id() % 8 * 4];
        if constexpr (K_DOWN)
            ptx::ldmatrix_trans(parts[plane], row);
        else
            ptx::ldmatrix(parts[plane], row);
    }
}

// Adds the products of 16 values of k.
template <int M, int N, bool A_DOWN, bool B_DOWN>
__device__ inline void multiply_warp(Accumulators<M, N>& acc, Operand<A_DOWN> a, Operand<B_DOWN> b) {
    uint32_t left[M][PLANES][4], right[N / 2][PLANES][4];
#pragma unroll
    for (int m = 0; m < M; ++m) load_fragment(left[m], a.from(2 * m, 0));
#pragma unroll
    for (int n = 0; n < N / 2; ++n) load_fragment(right[n], b.from(2 * n, 0));
#pragma unroll
    for (int p = 0; p < PLANES; ++p)
#pragma unroll
        for (int q = 0; p + q < PLANES; ++q)
#pragma unroll
            for (int i = 0; i < M * N; ++i) {
                const uint32_t* columns = right[i % N / 2][q] + i % 2;
                ptx::mma_m16n8k16<Narrow>(acc.tile(i, p + q), left[i / N][p], columns[0], columns[2]);
            }
}

#endif
