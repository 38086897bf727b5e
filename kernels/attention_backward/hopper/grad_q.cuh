// How grad_q is added up over the tiles of keys.
//
// As a rule those go to different blocks, so TMA adds their shares to floats that one kernel zeroes before and another
// rounds after. On short heads those two passes would cost as much as the arithmetic. So with WHOLE_HEADS, one block
// takes all of a head's tiles in order, carries the floats from each to the next, and rounds them itself.
#pragma once
#include "../../attention/tma_tiles.cuh"

constexpr int WARPS = 8;  // that compute, in two warpgroups
// A warpgroup's share of a tile is 64 columns of this many queries.
constexpr int OWN_QUERIES = TILE_QUERIES * DIMENSION / 128;

// A warp's share, in the order in which its lanes hold it. It is transposed: in the words of attention/softmax.cuh, its
// 16 rows are columns of grad_q, and its columns are queries.
struct Fragment {
    float4 values[OWN_QUERIES / 8][32];

    __device__ void write(const float (&own)[OWN_QUERIES / 2]) {
#pragma unroll
        for (int i = 0; i < OWN_QUERIES / 2; i += 4)
            values[i / 4][threadIdx.x % 32] = {own[i], own[i + 1], own[i + 2], own[i + 3]};
    }

    __device__ void read(float (&own)[OWN_QUERIES / 2]) const {
#pragma unroll
        for (int i = 0; i < OWN_QUERIES / 2; i += 4) {
            const float4 four = values[i / 4][threadIdx.x % 32];
            own[i] = four.x, own[i + 1] = four.y, own[i + 2] = four.z, own[i + 3] = four.w;
        }
    }
};

// The same rounded and turned back: two chunks of 16 bytes for each query.
struct RoundedFragment {
    uint4 chunks[(OWN_QUERIES + 15) / 16 * 16][2];
};

// Scales and rounds a warp's share of the tile at `first_query`, and writes it through a patch of shared memory.
__device__ inline void store_grad_q(RoundedFragment& patch, uint4* grad_q, int head, int first_query, int queries,
                                    int warp, const float (&values)[OWN_QUERIES / 2]) {
    const int lane = threadIdx.x % 32, top = first_query + 16 * warp / DIMENSION * OWN_QUERIES;
    __syncwarp();
#pragma unroll
    for (int query = 0; query < OWN_QUERIES; query += 16) {
        uint32_t rounded[4] = {};
#pragma unroll
        for (int i = 0; i < 4 && query + 4 * i < OWN_QUERIES; ++i) {
            const float* pair = &values[query / 2 + 2 * i];
            rounded[i] = ptx::cvt_x2<Element>(pair[0] * LOGIT_SCALE, pair[1] * LOGIT_SCALE);
        }
        ptx::stmatrix_trans(&patch.chunks[query + lane / 16 * 8 + lane % 8][lane / 8 % 2], rounded);
    }
    __syncwarp();
    grad_q += ((size_t(head) * queries + top + lane / 2) * DIMENSION + 16 * warp % DIMENSION) / 8 + lane % 2;
    const int height = min(OWN_QUERIES, queries - top);
#pragma unroll
    for (int query = 0; query < OWN_QUERIES; query += 16)
        if (query + lane / 2 < height) grad_q[query * DIMENSION / 8] = patch.chunks[query + lane / 2][lane % 2];
}
