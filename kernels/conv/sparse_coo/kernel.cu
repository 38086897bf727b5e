// Filters as a coordinate list (COO): entry e says that filter[e] has values[e] at (channel[e], row[e], column[e]).
// Zero weights cost nothing. But the list does not say where a filter starts, so no block can own one: each takes
// an equal share of the entries, and adds what it finds to sums that start as zeros.
#include "../pool.cuh"

// blockIdx.x picks a share of the list; y and z place the tile. A thread handles one pixel.
extern "C" __global__ void correlate(const int16_t* input, const int32_t* filter, const int32_t* channel,
                                     const uint8_t* row, const uint8_t* column, const int16_t* values, int32_t* sums,
                                     int height, int width, int size, int entries) {
    const int x = blockIdx.y * blockDim.x + threadIdx.x, y = blockIdx.z * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int share = (entries + gridDim.x - 1) / gridDim.x;
    const int first = blockIdx.x * share, end = min(first + share, entries);

    int32_t sum = 0;
    for (int e = first; e < end; ++e) {
        const int source_y = y + row[e] - size / 2, source_x = x + column[e] - size / 2;
        if (source_y >= 0 && source_y < height && source_x >= 0 && source_x < width)
            sum += values[e] * input[(channel[e] * height + source_y) * width + source_x];
        // Neighbouring entries mostly belong to one filter, so one atomic addition covers a run of them.
        if (e + 1 == end || filter[e + 1] != filter[e]) {
            atomicAdd(&sums[(filter[e] * height + y) * width + x], sum);
            sum = 0;
        }
    }
}
