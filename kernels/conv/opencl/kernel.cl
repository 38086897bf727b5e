// A work-group copies a tile of pixels with its halo into local memory, a few channels at a time, and the weights of
// FILTERS filters beside it. A work-item then sums one pixel for all those filters, with no test for the map's edges.
// The host sets `stage`, the channels that are copied at once, from the device's local memory.
//
// input (channels, height, width); filters (filter_count, channels, size, size); sums (filter_count, height, width).

kernel void correlate(global const short* input, global const short* filters, global int* sums, int filter_count,
                      int channels, int height, int width, int size, int stage, local int* pixels, local int* weights) {
    const int item = get_local_id(1) * get_local_size(0) + get_local_id(0), taps = size * size;
    const int left = get_group_id(0) * get_local_size(0) - size / 2, columns = get_local_size(0) + size - 1;
    const int top = get_group_id(1) * get_local_size(1) - size / 2, rows = get_local_size(1) + size - 1;
    const int first_filter = get_group_id(2) * FILTERS;

    int acc[FILTERS] = {0};
    for (int first = 0; first < channels; first += stage) {
        const int staged = min(stage, channels - first);
        // pixels (staged, rows, columns); weights (staged, size, size, FILTERS)
        for (int i = item; i < rows * columns; i += THREADS) {
            const int y = top + i / columns, x = left + i % columns;
            const bool inside = y >= 0 && y < height && x >= 0 && x < width;
            for (int c = 0; c < staged; ++c)
                pixels[c * rows * columns + i] = inside ? input[((first + c) * height + y) * width + x] : 0;
        }
        for (int i = item; i < staged * taps * FILTERS; i += THREADS) {
            const int filter = first_filter + i % FILTERS;
            weights[i] = filter < filter_count ? filters[(filter * channels + first) * taps + i / FILTERS] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int dy = 0; dy < size; ++dy) {
            for (int dx = 0; dx < size; ++dx) {
                local const int* pixel = pixels + (get_local_id(1) + dy) * columns + get_local_id(0) + dx;
                local const int* weight = weights + (dy * size + dx) * FILTERS;
                for (int c = 0; c < staged; ++c) {
#pragma unroll
                    for (int f = 0; f < FILTERS; ++f)
                        acc[f] += pixel[c * rows * columns] * weight[c * taps * FILTERS + f];
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const int x = get_global_id(0), y = get_global_id(1);
#pragma unroll
    for (int f = 0; f < FILTERS; ++f)
        if (x < width && y < height && first_filter + f < filter_count)
            sums[((first_filter + f) * height + y) * width + x] = acc[f];
}

// One work-item for each element of output (filter_count, height / pool, width / pool).
kernel void relu_pool(global const int* sums, global int* output, int filter_count, int height, int width, int pool) {
    const int index = get_global_id(0), rows = height / pool, columns = width / pool;
    if (index >= filter_count * rows * columns) return;
    global const int* corner = sums + (index / (rows * columns) * height + index / columns % rows * pool) * width;
    int best = 0;  // Starting from zero is the ReLU.
    for (int i = 0; i < pool * pool; ++i)
        best = max(best, corner[i / pool * width + index % columns * pool + i % pool]);
    output[index] = best;
}
