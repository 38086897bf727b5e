// Tiles in shared memory, and the two forms of matrix product that `tensor_core` needs, forward and backward.
//
// A warp owns HEIGHT strips of 16 rows, which share its loads of the other operand. softmax.cuh says where a lane's
// values lie.
#pragma once
#include "softmax.cuh"

constexpr int WARPS = 4, THREADS = 32 * WARPS;
constexpr int PER_CHUNK = 16 / sizeof(Element), CHUNKS = DIMENSION / PER_CHUNK;  // of 16 bytes, in a row

// Rows of a head. Each row permutes its chunks differently, so that a column of chunks covers all banks.
template <int ROWS, class Type = Element>
struct Tile {
    uint4 chunks[ROWS][CHUNKS];

    __device__ uint4* at(int row, int chunk) { return &chunks[row][chunk ^ row % 8]; }

    // Starts to copy the rows from `first` on. Those beyond the head's `count` become zeros.
    __device__ void fetch(const Element* head, int first, int count) {
        constexpr int STEP = THREADS / CHUNKS;
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        const Element* source = head + size_t(first + row) * DIMENSION + PER_CHUNK * chunk;
#pragma unroll
        for (int down = 0; down < ROWS; down += STEP)
            ptx::cp_async(at(row + down % 8, chunk) + down / 8 * 8 * CHUNKS, source + down * DIMENSION,
                          down < count - first - row ? 16 : 0);
        ptx::cp_async_commit_group();
    }

    // Writes the first `height` of a warp's 16 rows to `rows`, each times its factor. They go through the tile's rows
    // from `top` on, which only this warp may be using, to leave in whole chunks. Floats fill sectors as they lie.
    __device__ void store_through(int top, Type* rows, int height, const float (&values)[DIMENSION / 2],
                                  float2 factors) {
        if constexpr (std::is_same_v<Type, float>) return store_floats(rows, height, values, factors);
        const int lane = threadIdx.x % 32;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < DIMENSION / 2; i += 2) {
            const float factor = i / 2 % 2 ? factors.y : factors.x;
            reinterpret_cast<uint32_t*>(at(top + lane / 4 + i / 2 % 2 * 8, i / 4))[lane % 4] =
                ptx::cvt_x2<Element>(values[i] * factor, values[i + 1] * factor);
        }
        __syncwarp();
        for (int row = lane / CHUNKS; row < min(16, height); row += 32 / CHUNKS)
            reinterpret_cast<uint4*>(rows + row * DIMENSION)[lane % CHUNKS] = *at(top + row, lane % CHUNKS);
    }
};

// The four values of a lane that lie in columns 8 group to 8 group + 7.
template <int COUNT>
__device__ inline auto& columns(float (&values)[COUNT], int group) {
    return reinterpret_cast<float (&)[4]>(values[4 * group]);
}

// accumulators += a · bᵀ, for the warp's rows of `a` from `top` on. The scores are q · kᵀ.
template <int HEIGHT, int A_ROWS, int B_ROWS, class Type>
__device__ inline void multiply_transposed(float (&accumulators)[HEIGHT][B_ROWS / 2], Tile<A_ROWS, Type>& a, int top,
                                           Tile<B_ROWS, Type>& b) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        uint32_t left[HEIGHT][4], right[4];
#pragma unroll
        for (int strip = 0; strip < HEIGHT; ++strip)
            ptx::ldmatrix(left[strip], a.at(lane % 16, chunk + lane / 16) + (top + 16 * strip) * CHUNKS);
#pragma unroll
        for (int row = 0; row < B_ROWS; row += 16) {
            ptx::ldmatrix(right, b.at(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2) + row * CHUNKS);
#pragma unroll
            for (int strip = 0; strip < HEIGHT; ++strip) {
                ptx::mma_m16n8k16<Type>(columns(accumulators[strip], row / 8), left[strip], right[0], right[1]);
                ptx::mma_m16n8k16<Type>(columns(accumulators[strip], row / 8 + 1), left[strip], right[2], right[3]);
            }
        }
    }
}

// accumulators += a · b, where `a` is the result of the product above. The output is weights · v.
template <int HEIGHT, int B_ROWS, class Type>
__device__ inline void multiply(float (&accumulators)[HEIGHT][DIMENSION / 2], const float (&a)[HEIGHT][B_ROWS / 2],
                                Tile<B_ROWS, Type>& b) {
    const int lane = threadIdx.x % 32;
    uint32_t left[HEIGHT][B_ROWS / 16][4], right[4];
#pragma unroll
    for (int strip = 0; strip < HEIGHT; ++strip) to_operands(left[strip], a[strip]);
#pragma unroll
    for (int row = 0; row < B_ROWS; row += 16)
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
            ptx::ldmatrix_trans(right, b.at(lane % 16, chunk + lane / 16) + row * CHUNKS);
#pragma unroll
            for (int strip = 0; strip < HEIGHT; ++strip) {
                const auto& operand = left[strip][row / 16];
                ptx::mma_m16n8k16<Type>(columns(accumulators[strip], chunk), operand, right[0], right[1]);
                ptx::mma_m16n8k16<Type>(columns(accumulators[strip], chunk + 1), operand, right[2], right[3]);
            }
        }
}
