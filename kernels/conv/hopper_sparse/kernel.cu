// `hopper` on the sparse tensor cores, which do half the work where at most two of every four weights are non-zero.
//
// No filter has to be like that. Preparation keeps the first two non-zeros of every four channels for the tensor
// cores, and lists the others as leftovers, which three more warps multiply meanwhile (leftovers.cuh). With one weight
// in nine non-zero, about 1% of them are left over and cost little time of their own. A dense filter leaves half, and
// is then exact but slow.
#include "leftovers.cuh"

static_assert(STEP == 64, "a sparse product is 64 bytes deep");

struct FilterStep {
    static constexpr int LAG = 0;                  // The products read `places` from registers for as long as they run.
    static constexpr int THREADS_PER_ARRIVAL = 1;  // Each reads `places` itself.
    uint32_t places[TAPS][WARPGROUP];
    TapWeights taps[TAPS];

    template <int BYTE, typename Wait>
    __device__ void multiply(uint32_t (&sums)[128], const MapStep& map, bool add, Wait wait_for_row) const {
        wait_for_row(0);
        uint32_t own_places[TAPS];
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            own_places[tap] = places[tap][threadIdx.x % WARPGROUP];
            asm volatile("" : "+r"(own_places[tap]));  // Load them all before the first product.
        }
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            if (tap % SIZE == 0) {
                if (tap > 0) wait_for_row(tap / SIZE);
                begin_products();
            }
            multiply_sparse_bytes<BYTE == HIGH>(sums, describe(taps, tap, BYTE), own_places[tap], map.describe(tap),
                                                add || tap > 0);
        }
    }
};

// (filter_count, channels, 3, 3) -> groups (groups of filters, steps), and each filter's leftovers, with room for
// `room`. A block takes one filter, and a thread 32 channels of one tap.
extern "C" __global__ void split_filters(const int16_t* filters, FilterStep* groups, uint32_t* offsets,
                                         Leftover* leftovers, int32_t* counts, int filter_count, int channels,
                                         int steps, int room) {
    __shared__ int count;
    __shared__ uint32_t total;
    const int filter = blockIdx.x, f = filter % FILTERS;
    leftovers += size_t(filter) * room;
    if (threadIdx.x == 0) count = total = 0;
    __syncthreads();

    for (int unit = threadIdx.x; unit < steps * 2 * TAPS; unit += blockDim.x) {
        const int tap = unit % TAPS, half = unit / TAPS % 2, first_channel = unit / TAPS * 32;
        FilterStep& step = groups[filter / FILTERS * steps + first_channel / STEP];
        uint32_t places = 0, sum = 0;
        for (int four = 0; four < 8; ++four) {
            int kept = 0;
            for (int i = 0; i < 4; ++i) {
                const int channel = first_channel + 4 * four + i;
                const bool exists = filter < filter_count && channel < channels;
                const int16_t weight = exists ? filters[(filter * channels + channel) * TAPS + tap] : 0;
                // Exactly two places must be named, so zeros are kept once no more can be passed over.
                if (kept < 2 && (weight != 0 || i - kept == 2)) {
                    const int column = 2 * four + kept++;
                    step.taps[tap].set(f, 16 * half + column, weight);
                    places |= uint32_t(i) << 2 * column;
                    sum += weight;
                } else if (weight != 0) {
                    leftovers[atomicAdd(&count, 1)] = Leftover::of(f, channel, tap, weight);
                }
            }
        }
        step.places[tap][f / 16 * 32 + f % 8 * 4 + 2 * half + f / 8 % 2] = places;
        atomicAdd(&total, sum);
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    offsets[filter] = offset_for(total);
    if (count == 0) leftovers[count++] = Leftover::of(f, 0, 0, 0);  // so that its team writes its sums
    counts[filter] = count;
}

// maps (tiles, steps); filters (groups, steps)
extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(MULTIPLIERS + 32 + HELPERS)
    conv(const MapStep* maps, const FilterStep* filters, const uint32_t* offsets, int32_t* output, int steps,
         int filter_count, int height, int width, const uint4* heads, const short2* tails, const Batch* lists,
         const int32_t* counts, int capacity) {
    extern __shared__ __align__(128) uint8_t memory[];
    __shared__ LeftoverSums leftover_sums;
    auto& pipeline = *reinterpret_cast<Pipeline<FilterStep>*>(memory);
    const Place place;
    maps += size_t(place.tile) * steps + place.rank * steps / 2;
    filters += size_t(place.group) * steps + place.rank * steps / 2;

    pipeline.start(maps, filters);
    if (const int helper = threadIdx.x - (FEEDER + 32); helper >= 0) {
        const int team = helper / TEAM, lane = helper % TEAM, list = place.group * TEAMS + team;
        const size_t row = size_t(place.tile) * steps * STEP * PADDED_ROWS + place.rank * TEAM + lane;
        leftover_sums.compute(lane, lists + size_t(list) * capacity, counts[list], heads + row,
                              reinterpret_cast<const uint32_t*>(tails) + row);
        __syncwarp();
        cluster_wait();
        return named_barrier(2, MULTIPLIERS + HELPERS);
    }
    if (threadIdx.x >= FEEDER) return pipeline.feed(maps, filters, steps / 2);

    const Row offset = read_offsets(place, offsets);
    Row own[OWN_ROWS];
    pipeline.sum(place, steps / 2, own);
    named_barrier(2, MULTIPLIERS + HELPERS);
#pragma unroll
    for (int y = 0; y < OWN_ROWS; ++y) own[y] = own[y] + leftover_sums.read(place, y);
    store_pooled(place, own, offset, output, filter_count, height, width);
}
