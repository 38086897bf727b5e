// Both products on tensor cores, with the scores kept in registers (the scheme of FlashAttention-2).
//
// A block takes TILE_QUERIES queries of one head and walks over the keys, as in `shared_memory`. But now each warp
// owns whole rows. A product's result lies in a warp's registers just as the next product wants its left operand, so
// the scores become weights where they are, and never pass through shared memory.
#include "sm80.cuh"
#include "attention/softmax.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr int TILE_QUERIES = WARPS * STRIPS * 16;  // A warp's strips of 16 rows share its loads of k and v.
constexpr int CHUNKS = DIMENSION / 8;              // of 16 bytes, in a row

// Rows of a head in shared memory. Each row permutes its chunks differently, so a column of chunks covers all banks.
template <int ROWS>
struct Tile {
    uint4 chunks[ROWS][CHUNKS];

    __device__ uint4* at(int row, int chunk) { return &chunks[row][chunk ^ row % 8]; }

    // Starts to copy the rows from `first` on. Those beyond the head's `count` become zeros.
    __device__ void fetch(const half* head, int first, int count) {
        constexpr int STEP = THREADS / CHUNKS;
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        const half* source = head + size_t(first + row) * DIMENSION + 8 * chunk;
#pragma unroll
        for (int down = 0; down < ROWS; down += STEP)
            ptx::cp_async(at(row, chunk) + down * CHUNKS, source + down * DIMENSION,
                          down < count - first - row ? 16 : 0);
        ptx::cp_async_commit_group();
    }
};

struct Shared {
    Tile<TILE_QUERIES> q;
    Tile<TILE_KEYS> k, v;
};

// The four values of a lane that lie in columns 8 group to 8 group + 7.
template <int COUNT>
__device__ inline auto& columns(float (&values)[COUNT], int group) {
    return reinterpret_cast<float (&)[4]>(values[4 * group]);
}

// scores += q · kᵀ, for the warp's rows from `top` on.
__device__ inline void multiply_keys(float (&scores)[STRIPS][TILE_KEYS / 2], Shared& shared, int top) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < DIMENSION / 16; ++step) {
        uint32_t q[STRIPS][4], k[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
            ptx::ldmatrix(q[strip], shared.q.at(lane % 16, 2 * step + lane / 16) + (top + 16 * strip) * CHUNKS);
#pragma unroll
        for (int key = 0; key < TILE_KEYS; key += 16) {
            ptx::ldmatrix(k, shared.k.at(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2) + key * CHUNKS);
#pragma unroll
            for (int strip = 0; strip < STRIPS; ++strip) {
                ptx::mma_m16n8k16(columns(scores[strip], key / 8), q[strip], k[0], k[1]);
                ptx::mma_m16n8k16(columns(scores[strip], key / 8 + 1), q[strip], k[2], k[3]);
            }
        }
    }
}

// sums += weights · v.
__device__ inline void multiply_values(float (&sums)[STRIPS][DIMENSION / 2],
                                       const float (&weights)[STRIPS][TILE_KEYS / 2], Shared& shared) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int key = 0; key < TILE_KEYS; key += 16) {
        uint32_t rounded[STRIPS][4], v[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                rounded[strip][i] = ptx::cvt_x2(weights[strip][key / 2 + 2 * i], weights[strip][key / 2 + 2 * i + 1]);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
            ptx::ldmatrix_trans(v, shared.v.at(lane % 16, chunk + lane / 16) + key * CHUNKS);
#pragma unroll
            for (int strip = 0; strip < STRIPS; ++strip) {
                ptx::mma_m16n8k16(columns(sums[strip], chunk), rounded[strip], v[0], v[1]);
                ptx::mma_m16n8k16(columns(sums[strip], chunk + 1), rounded[strip], v[2], v[3]);
            }
        }
    }
}

// Query i sees the keys up to i + reach. The bounds leave registers for several blocks a multiprocessor, so that one's
// softmax runs beside another's products.
extern "C" __global__ void __launch_bounds__(THREADS, DIMENSION* STRIPS == 64 ? 4 : 2)
    attention(const half* q, const half* k, const half* v, half* output, int queries, int keys, int reach) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];

    // Under a causal mask the last queries have the most keys, so their blocks start first.
    const int tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
    const size_t head = blockIdx.x / tiles;
    const int first_query = (tiles - 1 - blockIdx.x % tiles) * TILE_QUERIES;
    const int end = min(keys, first_query + TILE_QUERIES + reach);
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * STRIPS * 16;
    q += head * queries * DIMENSION, output += head * queries * DIMENSION;
    k += head * keys * DIMENSION, v += head * keys * DIMENSION;

    float sums[STRIPS][DIMENSION / 2] = {};
    OnlineSoftmax softmax[STRIPS];
    shared.q.fetch(q, first_query, queries);
    shared.k.fetch(k, 0, keys);

    // One buffer each is enough: v arrives during the product with k, and the next k during the product with v.
    for (int first_key = 0; first_key < end; first_key += TILE_KEYS) {
        ptx::cp_async_wait_group();
        __syncthreads();
        shared.v.fetch(v, first_key, keys);
        float scores[STRIPS][TILE_KEYS / 2] = {};
        multiply_keys(scores, shared, top);

        ptx::cp_async_wait_group();
        __syncthreads();
        if (first_key + TILE_KEYS < end) shared.k.fetch(k, first_key + TILE_KEYS, keys);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
            mask(scores[strip], first_query + top + 16 * strip + reach - first_key, keys - 1 - first_key);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
            softmax[strip].raise_maximum(scores[strip]);
            softmax[strip].weigh(scores[strip]);
            softmax[strip].rescale(sums[strip]);
        }
        multiply_values(sums, scores, shared);
    }

    // The warp's rows of q are no longer needed. The result goes through them, to leave in whole 16-byte chunks.
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const float inverse = 1 / softmax[strip].row_total(row);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; ++chunk) {
                const float* pair = &sums[strip][4 * chunk + 2 * row];
                reinterpret_cast<uint32_t*>(shared.q.at(top + 16 * strip + 8 * row + lane / 4, chunk))[lane % 4] =
                    ptx::cvt_x2(pair[0] * inverse, pair[1] * inverse);
            }
        }
    __syncwarp();
    for (int row = top + lane / CHUNKS; row < top + 16 * STRIPS && first_query + row < queries; row += 32 / CHUNKS)
        reinterpret_cast<uint4*>(output + size_t(first_query + row) * DIMENSION)[lane % CHUNKS] =
            *shared.q.at(row, lane % CHUNKS);
}
