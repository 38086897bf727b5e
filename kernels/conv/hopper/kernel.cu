// The whole layer in one launch, from the plain input, as a dense product on the 8-bit tensor cores. It ignores
// sparsity: four byte products for each of nine weights there still beat one multiply-add for one weight in nine.
//
// - Work. A cluster computes 64 filters × a tile of up to 128 pixels, and its blocks share out the channels (split-K).
//   Large tiles spare the L2 cache, and large clusters fill the GPU on a small layer; tiles.py weighs the two.
// - Splitting. Spare warps split the pixels into bytes on their way to shared memory (split.cuh). Each byte of the
//   weights is then multiplied by both bytes of the pixels at once, as one operand. All sums are modulo 2³², and the
//   total fits int32.
// - Windows. None is ever copied: all taps read one tile in shared memory (layout.cuh).
// - Overlap. The weights and the pixels each come through a pipeline, several stages ahead of the MMAs (block.cuh).
#include "block.cuh"

static_assert(STEP == 32, "a dense MMA is 32 bytes deep");

struct FilterRow {
    static constexpr int THREADS_PER_ARRIVAL = 32;  // Only the tensor cores read a row.
    static constexpr int LAG = 1;
    TapWeights taps[SIZE];

    template <int BYTE>
    __device__ void multiply(Accumulators& acc, uint64_t pixels, bool accumulate) const {
        const uint64_t weights = taps[0].describe(BYTE);
        ptx::wgmma_fence();
#pragma unroll
        for (int dx = 0; dx < SIZE; ++dx)
            wgmma_mma_async_bytes<BYTE == HIGH>(acc, weights + dx * NEXT_TAP, pixels + dx, accumulate || dx > 0);
    }
};

constexpr int K_TILES = (CHANNELS - 1) / STEP + 1;
// Sixteens that would reach past the last channel start here instead, with weights of zero for those that they repeat.
constexpr int LAST_SIXTEEN = CHANNELS > 16 ? CHANNELS - 16 : 0;

// (FILTER_COUNT, CHANNELS, SIZE, SIZE) -> (groups of filters, K_TILES, SIZE), whose other bytes stay zero.
// A warp takes one filter.
extern "C" __global__ void lay_out_filters(const int16_t* filters, FilterRow* rows, uint32_t* offsets) {
    const int filter = blockIdx.x;
    uint32_t total = 0;
    for (int channel = threadIdx.x; channel < CHANNELS; channel += 32) {
        const int place = channel + max(0, channel / 16 * 16 - LAST_SIXTEEN);
        FilterRow* k_tile = rows + (size_t(filter / FILTERS) * K_TILES + place / STEP) * SIZE;
        for (int tap = 0; tap < SIZE * SIZE; ++tap) {
            const int weight = filters[(filter * CHANNELS + channel) * SIZE * SIZE + tap];
            k_tile[tap / SIZE].taps[tap % SIZE].set(filter % FILTERS, place % STEP, weight);
            total += weight;
        }
    }
    total = __reduce_add_sync(~0u, total);
    if (threadIdx.x == 0) offsets[filter] = offset_for(total);
}

extern "C" __global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
    conv(const int16_t* input, const FilterRow* rows, const uint32_t* offsets, int32_t* output) {
    extern __shared__ __align__(128) uint8_t memory[];
    const Share share(K_TILES);
    prefetch_input(input);
    const auto channels = [](int sixteen, uint32_t (&starts)[16]) {
#pragma unroll
        for (int c = 0; c < 16; ++c) starts[c] = (c < CHANNELS ? c : 0) * HEIGHT * WIDTH;
        return min(16 * sixteen, LAST_SIXTEEN) * HEIGHT * WIDTH;
    };
    rows += size_t(share.group) * K_TILES * SIZE;
    reinterpret_cast<Block<FilterRow>*>(memory)->run({input, offsets, output}, share, rows, channels);
}
