// The register-tiled product in portable OpenCL: c (m × n) = a (m × k) · b (k × n), all row-major.
#include "tile_product.cl"

// One work-group a tile of c.
GROUP_KERNEL void gemm(global const float* a, global const float* b, global float* c, int m, int n, int k) {
    LOCAL_K_TILES(k_tiles);
    const int top = tile_top(get_group_id(0), n), left = tile_left(get_group_id(0), n);
    const Operand rows = {a, m, k, 1}, columns = {b, n, 1, n};
    Accumulators acc[ITEM_ROWS];
    tile_product(rows, columns, top, left, k, k_tiles, acc);
    FOR_EACH_SUM(acc, top, left, m, n, c[row * n + column] = sum);
}

// One work-group an element of c, for a result so small that a tile would be nearly all padding.
GROUP_KERNEL void dot_products(global const float* a, global const float* b, global float* c, int m, int n, int k) {
    local float parts[THREADS];
    const size_t row = get_group_id(0) / n, column = get_group_id(0) % n, item = get_local_id(0);
    float sum = 0;
    for (size_t i = item; i < k; i += THREADS) sum += a[row * k + i] * b[i * n + column];
    parts[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) {
        for (int other = 1; other < THREADS; ++other) sum += parts[other];
        c[row * n + column] = sum;
    }
}
