// Tiles in shared memory: a value fetched from global memory once is used by 32 outputs, where `naive`
// fetches it for each. This file multiplies two tiles; layers.cuh fills them and fuses the small kernels.
#include "mlp/shared_memory/tiles.cuh"

struct TileProduct {
    using Element = float;
    struct Tiles {
        alignas(8) float a[DEPTH][TILE + 2], b[DEPTH][TILE + 2];  // padded, so that a column spans the banks
    };
    float sums[2][2] = {};

    __device__ void add(const Tiles& tiles, int depth) {
#pragma unroll 8
        for (int k = 0; k < depth; ++k) {
            const float2 a = *reinterpret_cast<const float2*>(&tiles.a[k][own_row()]);
            const float2 b = *reinterpret_cast<const float2*>(&tiles.b[k][own_column()]);
            sums[0][0] += a.x * b.x;
            sums[0][1] += a.x * b.y;
            sums[1][0] += a.y * b.x;
            sums[1][1] += a.y * b.y;
        }
    }

    __device__ void finish() {}
};

#include "mlp/shared_memory/layers.cuh"
