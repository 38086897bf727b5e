// Both products on tensor cores, with the scores kept in registers (the scheme of FlashAttention-2).
//
// A block takes a tile of queries of one head and walks over the keys, as in `shared_memory`. But now each warp owns
// whole rows. A product's result lies in a warp's registers just as the next product wants its left operand, so the
// scores become weights where they are, and never pass through shared memory.
#include "../mma_tiles.cuh"
#include "../results.cuh"

#ifndef STRIPS
#define STRIPS 1  // of 16 queries, for each warp
#endif

constexpr int TILE_QUERIES = WARPS * STRIPS * 16, TILE_KEYS = 64;

struct Shared {
    Tile<TILE_QUERIES> q;
    Tile<TILE_KEYS> k, v;
};

// The bounds leave registers for several blocks on an SM, so that one's softmax runs beside another's MMAs.
extern "C" __global__ void __launch_bounds__(THREADS, DIMENSION* STRIPS == 64 ? 4 : 2)
    attention(const Element* q, const Element* k, const Element* v, Element* output, float* lse, float* parts,
              float2* statistics, Sizes sizes, unsigned band) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];

    // Under a causal mask the last queries have the most keys. So in each `band` of heads their blocks start first, and
    // the short ones fill the gaps at the end.
    const unsigned tiles = ceil_div(sizes.rows, TILE_QUERIES), tile = blockIdx.x / band;
    const int head = tile / tiles * band + blockIdx.x % band, first_row = (tiles - 1 - tile % tiles) * TILE_QUERIES;
    const int top = threadIdx.x / 32 * STRIPS * 16;
    q += size_t(head) * sizes.rows * DIMENSION;
    output += size_t(head) * sizes.rows * DIMENSION;
    k += size_t(head / sizes.group) * sizes.keys * DIMENSION;
    v += size_t(head / sizes.group) * sizes.keys * DIMENSION;

    // The block's share of the keys that the tile sees.
    const int split = blockIdx.y, seen = min(sizes.keys, first_row + TILE_QUERIES + sizes.reach);
    const int share = ceil_div(seen, sizes.splits * TILE_KEYS) * TILE_KEYS;
    const int start = split * share, end = min(start + share, seen);

    shared.q.fetch(q, first_row, sizes.rows);
    shared.k.fetch(k, start, sizes.keys);
    float accumulators[STRIPS][DIMENSION / 2] = {};
    OnlineSoftmax softmax[STRIPS];
    Mask masks[STRIPS];
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) masks[strip] = Mask(sizes, first_row + top + 16 * strip);

    // One buffer each is enough: v arrives during the product with k, and the next k during the product with v.
    for (int first_key = start; first_key < end; first_key += TILE_KEYS) {
        ptx::cp_async_wait_group();
        __syncthreads();
        shared.v.fetch(v, first_key, sizes.keys);
        float scores[STRIPS][TILE_KEYS / 2] = {};
        multiply_transposed(scores, shared.q, top, shared.k);

        ptx::cp_async_wait_group();
        __syncthreads();
        if (first_key + TILE_KEYS < end) shared.k.fetch(k, first_key + TILE_KEYS, sizes.keys);
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
            masks[strip].apply(scores[strip], first_key);
            softmax[strip].raise_maximum(scores[strip]);
        }
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
            softmax[strip].weigh(scores[strip]);
            softmax[strip].rescale(accumulators[strip]);
        }
        multiply(accumulators, scores, shared.v);
    }

    ptx::cp_async_wait_group();  // A share may have no keys.
    const Results results{output, lse, parts, statistics};
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const int row = first_row + top + 16 * strip;
        results.finish(sizes, head, row, split, softmax[strip], accumulators[strip], [&](float2 factors) {
            shared.q.store_through(top + 16 * strip, output + size_t(row) * DIMENSION, sizes.rows - row,
                                   accumulators[strip], factors);
        });
    }
}
