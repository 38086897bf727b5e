// `shared_memory`, with tensor cores to multiply the tiles. Values are rounded to fp16 only on their way into shared
// memory: accumulators, weights and updates stay fp32, or small updates would vanish. Deltas carry neither the learning
// rate nor 1 / rows, which would push them below fp16's range. Tiles are padded with zeros, so any batch size works.
#include <cuda_fp16.h>
#include <mma.h>

namespace wmma = nvcuda::wmma;

// These come with the rest of `shared_memory`, at the end of this file.
__device__ inline int own_row();
__device__ inline int own_column();

// Eight warps: one for each 16×16 quarter of the tile and each half of the k-tile.
template <int TILE, int TILE_K>
struct WmmaProduct {
    using Element = half;
    static constexpr int PITCH = TILE + 8;
    struct Tiles {
        alignas(32) half a[TILE_K][PITCH], b[TILE_K][PITCH];
    };
    const int warp = threadIdx.x / 32, row = warp % 2 * 16, column = warp / 2 % 2 * 16, part = warp / 4;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> quarter;
    float acc[2][2];

    __device__ WmmaProduct() { wmma::fill_fragment(quarter, 0); }

    __device__ void add(const Tiles& tiles, int depth) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::col_major> a;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
        for (int k = 16 * part; k < depth; k += 32) {
            wmma::load_matrix_sync(a, &tiles.a[k][row], PITCH);
            wmma::load_matrix_sync(b, &tiles.b[k][column], PITCH);
            wmma::mma_sync(quarter, a, b, quarter);
        }
    }

    // A fragment's layout is hidden, so the accumulators go through shared memory to the threads that own them.
    __device__ void finish() {
        __shared__ alignas(32) float parts[2][TILE][PITCH];
        wmma::store_matrix_sync(&parts[part][row][column], quarter, PITCH, wmma::mem_row_major);
        __syncthreads();
        for (int i = 0; i < 2; ++i)
            for (int j = 0; j < 2; ++j)
                acc[i][j] = parts[0][own_row() + i][own_column() + j] + parts[1][own_row() + i][own_column() + j];
    }
};

#define TILE_PRODUCT WmmaProduct
#include "../shared_memory/kernel.cu"
