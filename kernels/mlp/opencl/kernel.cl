// A step is three tiled products a layer and the loss, each a launch. The kernels end with the batch's first sample
// and its number of rows. `skip` is the width of `in` where that is the whole dataset, and 0 where it is one batch.
#include "tile_product.cl"

// Element j of the loss's gradient for one sample.
static inline float loss_gradient_at(global const float* out, float target, int outs, int j, int softmax) {
    if (!softmax) return 2 * (out[j] - target) / outs;
    float largest = out[0], total = 0;
    for (int other = 1; other < outs; ++other) largest = fmax(largest, out[other]);
    for (int other = 0; other < outs; ++other) total += exp(out[other] - largest);
    return exp(out[j] - largest) / total - target;
}

#include "mlp/opencl/singly.cl"

// out (rows × outs) = in (rows × ins) · matrix (ins × outs) + bias
GROUP_KERNEL void forward(global const float* in, int skip, global const float* matrix, global const float* bias,
                          global float* out, int ins, int outs, int relu, int first, int rows) {
    LOCAL_K_TILES(k_tiles);
    const int top = tile_top(get_group_id(0), outs), left = tile_left(get_group_id(0), outs);
    const Operand a = {in + (size_t)first * skip, rows, ins, 1}, b = {matrix, outs, 1, outs};
    Accumulators acc[ITEM_ROWS];
    tile_product(a, b, top, left, ins, k_tiles, acc);
    FOR_EACH_SUM(acc, top, left, rows, outs, out[row * outs + column] = fmax(sum + bias[column], relu ? 0 : -INFINITY));
}

kernel void loss_gradient(global const float* out, global const float* targets, global float* deltas, int outs,
                          int softmax, int first, int rows) {
    const size_t at = get_global_id(0), row = at / outs;
    if (row < rows)
        deltas[at] = loss_gradient_at(out + row * outs, targets[(size_t)first * outs + at], outs, at % outs, softmax);
}

// deltas_below (rows × ins) = deltas (rows × outs) · matrixᵀ, where the ReLU below let its value through
GROUP_KERNEL void backward(global const float* deltas, global const float* matrix, global const float* values_below,
                           global float* deltas_below, int ins, int outs, int first, int rows) {
    LOCAL_K_TILES(k_tiles);
    const int top = tile_top(get_group_id(0), ins), left = tile_left(get_group_id(0), ins);
    const Operand a = {deltas, rows, outs, 1}, b = {matrix, ins, outs, 1};
    Accumulators acc[ITEM_ROWS];
    tile_product(a, b, top, left, outs, k_tiles, acc);
    FOR_EACH_SUM(acc, top, left, rows, ins,
                 deltas_below[row * ins + column] = values_below[row * ins + column] > 0 ? sum : 0);
}

// matrix -= rate / rows · inᵀ · deltas. The top row of tiles also updates the bias.
GROUP_KERNEL void update(global const float* in, int skip, global const float* deltas, global float* matrix,
                         global float* bias, int ins, int outs, float rate, int first, int rows) {
    LOCAL_K_TILES(k_tiles);
    const int top = tile_top(get_group_id(0), outs), left = tile_left(get_group_id(0), outs);
    const Operand a = {in + (size_t)first * skip, ins, 1, ins}, b = {deltas, outs, 1, outs};
    Accumulators acc[ITEM_ROWS];
    tile_product(a, b, top, left, rows, k_tiles, acc);
    FOR_EACH_SUM(acc, top, left, ins, outs, matrix[row * outs + column] -= rate / rows * sum);
    for (int j = left + get_local_id(0); top == 0 && j < min(outs, left + TILE_N); j += THREADS) {
        float sum = 0;
#pragma unroll 8
        for (size_t row = 0; row < rows; ++row) sum += deltas[row * outs + j];
        bias[j] -= rate / rows * sum;
    }
}
