// The whole layer in one launch, as a dense product on the 8-bit tensor cores. It ignores sparsity: four byte products
// for each of nine weights there still beat one multiply-add for one weight in nine, with a load for each.
//
// Work. A cluster of two blocks computes 64 filters × a tile of 16×8 pixels, and each block takes half of the
// channels. That fills 128 multiprocessors on a 512×32×32 layer, with tiles large enough for the L2 cache to feed.
// Splitting. Each byte of the weights is multiplied by both bytes of the pixels at once, as one 256-column operand.
// All sums are modulo 2³², and the total fits int32.
// Windows. None is ever copied: the nine taps read one tile in shared memory (layout.cuh).
// Overlap. One thread keeps STAGES steps of bulk copies in flight, and sums are pooled in registers (pipeline.cuh).
#include "pipeline.cuh"

static_assert(STEP == 32, "a dense product is 32 bytes deep");

struct FilterStep {
    static constexpr int LAG = 1;
    static constexpr int THREADS_PER_ARRIVAL = 32;  // Only the tensor cores read a stage.
    TapWeights taps[TAPS];

    template <int BYTE, typename Wait>
    __device__ void multiply(uint32_t (&sums)[128], const MapStep& map, bool add, Wait wait_for_row) const {
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            if (tap % SIZE == 0) {
                wait_for_row(tap / SIZE);
                begin_products();
            }
            multiply_bytes<BYTE == HIGH>(sums, describe(taps, tap, BYTE), map.describe(tap), add || tap > 0);
        }
    }
};

// (filter_count, channels, 3, 3) -> (groups of filters, steps), whose other bytes stay zero. A warp takes one filter.
extern "C" __global__ void split_filters(const int16_t* filters, FilterStep* groups, uint32_t* offsets, int channels,
                                         int steps) {
    const int filter = blockIdx.x;
    uint32_t total = 0;
    for (int channel = threadIdx.x; channel < channels; channel += 32) {
        FilterStep& step = groups[filter / FILTERS * steps + channel / STEP];
        for (int tap = 0; tap < TAPS; ++tap) {
            const int weight = filters[(filter * channels + channel) * TAPS + tap];
            step.taps[tap].set(filter % FILTERS, channel % STEP, weight);
            total += weight;
        }
    }
    total = __reduce_add_sync(~0u, total);
    if (threadIdx.x == 0) offsets[filter] = offset_for(total);
}

// maps (tiles, steps); filters (groups, steps)
extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(MULTIPLIERS + 32)
    conv(const MapStep* maps, const FilterStep* filters, const uint32_t* offsets, int32_t* output, int steps,
         int filter_count, int height, int width) {
    extern __shared__ __align__(128) uint8_t memory[];
    auto& pipeline = *reinterpret_cast<Pipeline<FilterStep>*>(memory);
    const Place place;
    maps += size_t(place.tile) * steps + place.rank * steps / 2;
    filters += size_t(place.group) * steps + place.rank * steps / 2;

    pipeline.start(maps, filters);
    if (threadIdx.x >= FEEDER) return pipeline.feed(maps, filters, steps / 2);
    const Row offset = read_offsets(place, offsets);
    Row own[OWN_ROWS];
    pipeline.sum(place, steps / 2, own);
    store_pooled(place, own, offset, output, filter_count, height, width);
}
