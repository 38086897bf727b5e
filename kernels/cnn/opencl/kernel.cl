// A work-group takes one image through both convolutions, so the first layer's maps never leave local memory.
// Its work-items share out the outputs in a loop, which suits a group of any size. The dense layers are tiled products.
#include "cnn/network.h"
#include "tile_product.cl"

#define WINDOW (TAPS + 1)  // the inputs under one pooled output

// The pooled output (y, x) of four neighbouring filters. `maps` is (channels, side, side), and `weights` points at the
// first of the four in (TAPS, TAPS, channels, filters). Each weight meets four pixels, and each pixel four filters.
static inline float4 convolve_and_pool(local const float* maps, int side, int channels, global const float4* weights,
                                       int quads, int y, int x) {
    float4 acc[2][2] = {{0, 0}, {0, 0}};
    for (int c = 0; c < channels; ++c) {
        float window[WINDOW][WINDOW];
#pragma unroll
        for (int i = 0; i < WINDOW * WINDOW; ++i)
            window[i / WINDOW][i % WINDOW] = maps[(c * side + 2 * y + i / WINDOW) * side + 2 * x + i % WINDOW];
#pragma unroll
        for (int tap = 0; tap < TAPS * TAPS; ++tap) {
            const float4 weight = weights[(tap * channels + c) * quads];
#pragma unroll
            for (int corner = 0; corner < 4; ++corner)
                acc[corner / 2][corner % 2] += window[tap / TAPS + corner / 2][tap % TAPS + corner % 2] * weight;
        }
    }
    return 0.25f * (fmax(acc[0][0], 0.0f) + fmax(acc[0][1], 0.0f) + fmax(acc[1][0], 0.0f) + fmax(acc[1][1], 0.0f));
}

// images (count, SIDE, SIDE) → features (count, SIDE2, SIDE2, MAPS2)
GROUP_KERNEL void convolutions(global const float* images, global const float4* conv1, global const float4* conv2,
                               global float4* features) {
    local float image[PIXELS] __attribute__((aligned(16)));
    local float pooled[MAPS1][SIDE1 * SIDE1] __attribute__((aligned(16)));
    const size_t number = get_group_id(0);
    for (int i = get_local_id(0); i < PIXELS; i += THREADS) image[i] = images[number * PIXELS + i];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = get_local_id(0); i < POOLED / 4; i += THREADS) {
        const int quad = i / (SIDE1 * SIDE1), place = i % (SIDE1 * SIDE1);
        const float4 value = convolve_and_pool(image, SIDE, 1, conv1 + quad, MAPS1 / 4, place / SIDE1, place % SIDE1);
        pooled[4 * quad][place] = value.x;
        pooled[4 * quad + 1][place] = value.y;
        pooled[4 * quad + 2][place] = value.z;
        pooled[4 * quad + 3][place] = value.w;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = get_local_id(0); i < FEATURES / 4; i += THREADS) {
        const int quad = i / (SIDE2 * SIDE2), place = i % (SIDE2 * SIDE2);
        features[(number * SIDE2 * SIDE2 + place) * (MAPS2 / 4) + quad] =
            convolve_and_pool(pooled[0], SIDE1, MAPS1, conv2 + quad, MAPS2 / 4, place / SIDE2, place % SIDE2);
    }
}

// (count, inputs) × (inputs, outputs), raised to `least`: zero for a ReLU, minus infinity for none.
GROUP_KERNEL void dense(global const float* in, global const float* weights, global float* out, int count, int inputs,
                        int outputs, float least) {
    LOCAL_K_TILES(k_tiles);
    const int top = tile_top(get_group_id(0), outputs), left = tile_left(get_group_id(0), outputs);
    const Operand rows = {in, count, inputs, 1}, columns = {weights, outputs, 1, outputs};
    Accumulators acc[ITEM_ROWS];
    tile_product(rows, columns, top, left, inputs, k_tiles, acc);
    FOR_EACH_SUM(acc, top, left, count, outputs, out[row * outputs + column] = fmax(sum, least));
}
