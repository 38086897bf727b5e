// One kernel, in which the scores never reach global memory (the idea of FlashAttention).
//
// A block keeps a tile of queries in shared memory, and walks over the keys a tile at a time. The softmax seems to need
// a whole row of scores first, for its maximum and total. The online softmax does without: it weighs each tile against
// the highest score so far, and when that rises from m to m', it multiplies what it has summed by exp(m - m').
// It divides by the total once, at the end.
#include <float.h>
#include <math.h>

#ifndef DIMENSION
#define DIMENSION 64
#endif
#ifndef TILE_QUERIES
#define TILE_QUERIES 32
#endif
#ifndef THREADS
#define THREADS 128
#endif

constexpr int ROWS = TILE_QUERIES / (THREADS / 32);  // queries of one warp
constexpr int TILE_KEYS = 32;                        // one for each lane
constexpr int QUADS = DIMENSION / 4;

struct Shared {
    float4 q[TILE_QUERIES][QUADS];
    float4 k[TILE_KEYS][QUADS + 1];  // The padding puts the lanes' rows in different banks.
    float4 v[TILE_KEYS][QUADS];
    float weights[TILE_QUERIES][TILE_KEYS];
};

// Copies rows of a head, from `first` on. Those beyond its `count` become zeros.
template <int HEIGHT, int WIDTH>
__device__ void fill(float4 (&tile)[HEIGHT][WIDTH], const float4* head, int first, int count) {
#pragma unroll
    for (int i = 0; i < HEIGHT * QUADS; i += THREADS) {
        const int row = (i + threadIdx.x) / QUADS, quad = threadIdx.x % QUADS;
        tile[row][quad] = first + row < count ? head[size_t(first + row) * QUADS + quad] : float4{};
    }
}

// Query i sees the keys up to i + reach, and `group` heads share one head of k and v. `lse` may be null.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention(const float4* q, const float4* k, const float4* v, float* output, float* lse, int queries, int keys,
              int reach, int group) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];

    const int tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
    const size_t head = blockIdx.x / tiles;
    const int first_query = blockIdx.x % tiles * TILE_QUERIES;
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * ROWS;
    const float scale = rsqrtf(DIMENSION);

    // For each of the warp's queries, a lane sums the columns lane, lane + 32, …, and totals its own keys' weights.
    float accumulators[ROWS][DIMENSION / 32] = {}, total[ROWS] = {}, maximum[ROWS];
    for (float& each : maximum) each = -FLT_MAX;
    fill(shared.q, q + head * queries * QUADS, first_query, queries);

    // Tiles that the mask hides from all the block's queries are never visited.
    for (int first_key = 0; first_key < min(keys, first_query + TILE_QUERIES + reach); first_key += TILE_KEYS) {
        __syncthreads();
        fill(shared.k, k + head / group * keys * QUADS, first_key, keys);
        fill(shared.v, v + head / group * keys * QUADS, first_key, keys);
        __syncthreads();

        // 1. The scores of the lane's key.
        float scores[ROWS] = {};
#pragma unroll 4
        for (int quad = 0; quad < QUADS; ++quad) {
            const float4 b = shared.k[lane][quad];
#pragma unroll
            for (int row = 0; row < ROWS; ++row) {
                const float4 a = shared.q[top + row][quad];
                scores[row] = scores[row] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
            }
        }

        // 2. The online softmax.
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const bool seen = first_key + lane <= min(keys - 1, first_query + top + row + reach);
            const float score = seen ? scores[row] * scale : -INFINITY;
            float highest = fmaxf(maximum[row], score);
            for (int apart = 16; apart > 0; apart /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, apart));

            const float shrink = __expf(maximum[row] - highest), weight = __expf(score - highest);
            maximum[row] = highest;
            total[row] = total[row] * shrink + weight;
            for (float& each : accumulators[row]) each *= shrink;
            shared.weights[top + row][lane] = weight;
        }
        __syncwarp();

        // 3. The weighted values.
#pragma unroll
        for (int key = 0; key < TILE_KEYS; ++key) {
            const float* values = reinterpret_cast<const float*>(shared.v[key]) + lane;
#pragma unroll
            for (int row = 0; row < ROWS; ++row)
#pragma unroll
                for (int i = 0; i < DIMENSION / 32; ++i)
                    accumulators[row][i] += shared.weights[top + row][key] * values[32 * i];
        }
    }

#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        for (int apart = 16; apart > 0; apart /= 2) total[row] += __shfl_xor_sync(~0u, total[row], apart);
        const int query = first_query + top + row;
        if (query >= queries) break;
        for (int i = 0; i < DIMENSION / 32; ++i)
            output[(head * queries + query) * DIMENSION + 32 * i + lane] = accumulators[row][i] / total[row];
        if (lse && lane == 0) lse[head * queries + query] = maximum[row] + logf(total[row]);
    }
}
