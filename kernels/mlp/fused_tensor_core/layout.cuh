// The sizes, shared memory and operands of kernel.cu.
#pragma once
#ifndef BLOCKS  // host.py sets all of these.
#define BLOCKS 8
#define INS 784
#define HIDDEN 128
#define OUTS 10
#define BATCH 64
#define SOFTMAX 1
#define FP16 1
#define SPLIT 0
#endif
#include "mlp/planes.cuh"
#include "sm90.cuh"

constexpr int OWNERS = 8;                  // warps that hold the first layer
constexpr int GROUPS = (BATCH + 15) / 16;  // of 16 samples, each with a warp for the rest of the network
constexpr int OCTETS = (HIDDEN + 8 * BLOCKS - 1) / (8 * BLOCKS);  // of hidden units in a block
constexpr int SPANS = INS / 16 + 1;                               // of 16 inputs, the last with the bias's
constexpr int OWN_SPANS = (SPANS + OWNERS - 1) / OWNERS;
constexpr int THREADS = 32 * (OWNERS + 4), BUSY_THREADS = 32 * (OWNERS + GROUPS);

enum Barrier { PARTS_READY = 1, DELTAS_READY };

// 16 inputs of every sample in a batch. A row's halves change places every four rows, to avoid bank conflicts.
struct Span {
    uint4 planes[PLANES][BATCH][2];

    __device__ uint4& at(int plane, int sample, int half) { return planes[plane][sample][half ^ sample / 4 % 2]; }
};

// 16 samples × 8 columns, row-major.
struct alignas(16) Strip {
    uint32_t planes[PLANES][64];

    __device__ void set(const Pair& upper, const Pair& lower) {
#pragma unroll
        for (int p = 0; p < PLANES; ++p)
            planes[p][lane_id()] = upper.planes[p], planes[p][32 + lane_id()] = lower.planes[p];
    }
};

using Part = std::conditional_t<FP16, uint2, float4>;  // a lane's four of one warp's share of the hidden sums

struct Shared {
    Span batches[2][SPANS];
    union {
        Part parts[OWNERS][OCTETS][32];
        float4 errors[16][4];  // They cannot arrive until the parts have been read.
    } groups[GROUPS];
    Strip deltas[GROUPS][OCTETS], hidden[GROUPS][OCTETS], errors[GROUPS][2];
    float4 logits[GROUPS][16][4];  // 16 outputs in a row
    ptx::Mbarrier batch_arrived[2][OWNERS], logits_arrived[GROUPS], errors_arrived[GROUPS];
};

// Operands of mma.m16n8k16: 16 × 16 on the left, 16 × 8 on the right.
template <int REGISTERS>
struct Fragment {
    uint32_t planes[PLANES][REGISTERS] = {};

    __device__ void set(int i, const Pair& pair) {
#pragma unroll
        for (int p = 0; p < PLANES; ++p) planes[p][i] = pair.planes[p];
    }
};
using Left = Fragment<4>;
using Right = Fragment<2>;

__device__ inline Pair upper(const float (&tile)[4]) { return Pair({tile[0], tile[1]}); }
__device__ inline Pair lower(const float (&tile)[4]) { return Pair({tile[2], tile[3]}); }

// Volatile, so that it stays in the wait where it is put, and does not move among the MMAs.
__device__ inline void transpose(Left& left) {
#pragma unroll
    for (auto& parts : left.planes) {
#pragma unroll
        for (uint32_t& part : parts)
            asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(part)::"memory");
        const uint32_t lower_left = parts[1];
        parts[1] = parts[2], parts[2] = lower_left;
    }
}

// A tile of accumulators as the right operand, so that k runs down its rows.
__device__ inline Right as_right(const float (&tile)[4]) {
    Right right;
    right.set(0, upper(tile)), right.set(1, lower(tile));
#pragma unroll
    for (int i = 0; i < 2 * PLANES; ++i)
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(right.planes[i / 2][i % 2]));
    return right;
}

__device__ inline Right as_right(const Strip& strip) {
    Right right;
#pragma unroll
    for (int p = 0; p < PLANES; ++p)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(right.planes[p][0]), "=r"(right.planes[p][1])
                     : "r"(ptx::shared_address(&strip.planes[p][lane_id() % 16 * 4]))
                     : "memory");
    return right;
}

// Tensor cores round sums toward zero, so the small MMAs of a split value have accumulators of their own.
// Where a warp has few other MMAs to start meanwhile, more WAYS shorten the chain of those that wait for each other.
template <int WAYS = GROUPS * OCTETS <= 2 ? PLANES : 1>
struct Accumulators {
    float large[4] = {}, small[WAYS][4] = {};

    __device__ void add(const Left& a, const Right& b) {
#pragma unroll
        for (int q = 0; q < PLANES; ++q)
#pragma unroll
            for (int p = 0; p + q < PLANES; ++p)
                ptx::mma_m16n8k16<Narrow>(p + q ? small[p % WAYS] : large, a.planes[p], b.planes[q][0], b.planes[q][1]);
    }

    __device__ float operator[](int n) const {
        float rest = small[0][n];
#pragma unroll
        for (int way = 1; way < WAYS; ++way) rest += small[way][n];
        return SPLIT ? large[n] + rest : large[n];
    }
};

// Where element n of a lane's four sits in a 16×8 tile of accumulators.
__device__ inline int tile_row(int n) { return lane_id() / 4 + n / 2 * 8; }
__device__ inline int tile_column(int n) { return lane_id() % 4 * 2 + n % 2; }
__device__ inline int unit_of(int octet, int n) { return (blockIdx.x * OCTETS + octet) * 8 + tile_column(n); }
