// Filters as compressed rows (CSR): filter f has the entries from starts[f] up to starts[f + 1]. A thread can now
// own its sums, with no atomics, and an entry shrinks to a value and an offset into the padded input.
#include "../pad.cuh"
#include "../sparse_row.cuh"

extern "C" __global__ void correlate(const int16_t* padded, const int32_t* starts, const int32_t* offsets,
                                     const int16_t* values, int32_t* sums, int height, int width, int pitch) {
    AccumulatorColumn column;
    const int end = starts[blockIdx.x + 1];
#pragma unroll 8
    for (int e = starts[blockIdx.x]; e < end; ++e) column.add(padded, pitch, offsets[e], values[e]);
    column.store(sums, height, width);
}
