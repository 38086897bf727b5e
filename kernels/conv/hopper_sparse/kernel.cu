// `hopper` on the sparse tensor cores, which do half the work where at most two of every four weights are non-zero.
//
// No filter has to be like that. A sum does not care in which order its channels come, and the warps that split the
// input can fetch any channel for any place. So fours.py deals the channels into fours in which no tap of any of a
// group's 64 filters has more than two non-zeros. At one weight in nine, every place can be filled. Denser filters
// leave places empty and take more steps, up to as many as in `hopper`.
//
// The filters cross the bus as one buffer of bitmaps and non-zero values, and `lay_out_filters` lays them out.
#include "conv/hopper/block.cuh"

static_assert(STEP == 64, "a sparse product is 64 bytes deep");

struct FilterRow {
    static constexpr int LAG = 0;  // The products read `places` from registers for as long as they run.
    uint32_t places[SIZE][WARPGROUP];
    TapWeights taps[SIZE];

    template <int BYTE>
    __device__ void multiply(Sums& sums, uint64_t pixels, bool accumulate) const {
        uint32_t own_places[SIZE];
#pragma unroll
        for (int dx = 0; dx < SIZE; ++dx) {
            own_places[dx] = places[dx][threadIdx.x % WARPGROUP];
            asm volatile("" : "+r"(own_places[dx]));  // Load them all before the first product.
        }
        const uint64_t weights = taps[0].describe(BYTE);
        ptx::wgmma_fence();
#pragma unroll
        for (int dx = 0; dx < SIZE; ++dx)
            wgmma_mma_async_sp_bytes<BYTE == HIGH>(sums, weights + dx * NEXT_TAP, own_places[dx], pixels + dx,
                                                   accumulate || dx > 0);
    }
};

// One tap of one step of a group of filters: a bit for each weight, and where the first non-zero one is among the
// values.
struct PackedTap {
    uint64_t present[FILTERS];
    uint64_t first_value;
};

// `packed` holds where each place's map starts in the input (groups, steps, STEP), then a PackedTap for each block,
// then the values. A thread takes one filter. `offsets` must start as zeros.
extern "C" __global__ void lay_out_filters(const uint8_t* packed, FilterRow* rows, uint32_t* offsets, int steps) {
    const int f = threadIdx.x, all_steps = gridDim.x / (SIZE * SIZE);
    const auto* taps = reinterpret_cast<const PackedTap*>(packed + sizeof(int32_t) * STEP * all_steps);
    const PackedTap& tap = taps[blockIdx.x];
    const int16_t* value = reinterpret_cast<const int16_t*>(taps + gridDim.x) + tap.first_value;
    for (int earlier = 0; earlier < f; ++earlier) value += __popcll(tap.present[earlier]);

    FilterRow& row = rows[blockIdx.x / SIZE];
    uint64_t places = 0;
    uint32_t total = 0;
    for (int i = 0, column = 0; i < STEP; ++i) {
        const int kept = column - i / 4 * 2;
        const bool present = tap.present[f] >> i & 1;
        // Exactly two places of four must be named, so zeros are kept once no more can be passed over.
        if (present || i % 4 - kept == 2) {
            const int weight = present ? *value++ : 0;
            row.taps[blockIdx.x % SIZE].set(f, column, weight);
            places |= uint64_t(i % 4) << 2 * column++;
            total += weight;
        }
    }
    uint32_t* own_places = &row.places[blockIdx.x % SIZE][f / 16 * 32 + f % 8 * 4 + f / 8 % 2];
    own_places[0] = places, own_places[2] = places >> 32;
    atomicAdd(&offsets[blockIdx.x / (steps * SIZE * SIZE) * FILTERS + f], offset_for(total));
}

extern "C" __global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
    conv(const int16_t* input, const FilterRow* rows, const uint32_t* offsets, int32_t* output, const uint8_t* packed,
         int steps) {
    extern __shared__ __align__(128) uint8_t memory[];
    const Share share(steps);
    prefetch_input(input);
    const uint4* fours = reinterpret_cast<const uint4*>(packed) + share.group * steps * (STEP / 4);
    // Only the first step then waits to learn its channels.
    if (const int four = share.begin / SIZE * (STEP / 4) + 2 * threadIdx.x; four / (STEP / 4) * SIZE < share.end)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(fours + four));
    const auto channels = [&](int sixteen, uint32_t (&starts)[16]) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const uint4 four = __ldg(fours + 4 * sixteen + i);
            starts[4 * i] = four.x, starts[4 * i + 1] = four.y, starts[4 * i + 2] = four.z, starts[4 * i + 3] = four.w;
        }
        return 0;
    };
    rows += size_t(share.group) * steps * SIZE;
    reinterpret_cast<Block<FilterRow>*>(memory)->run({input, offsets, output}, share, rows, channels);
}
