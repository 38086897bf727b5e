// `hopper` on the sparse tensor cores, which do half the work where at most two of every four weights are non-zero.
//
// No filter has to be like that. A sum does not care in which order its channels come, and the warps that split the
// input can fetch any channel for any place. So fours.py deals the channels into fours in which no tap of any of a
// group's 64 filters has more than two non-zeros. At one weight in nine, every place can be filled. Denser filters
// leave places empty and take more k-tiles, up to as many as in `hopper`.
//
// The filters cross the bus as one buffer that holds only their non-zeros, and `lay_out_filters` lays them out.
#include "conv/hopper/block.cuh"

static_assert(STEP == 64, "a sparse MMA is 64 bytes deep");

struct FilterRow {
    static constexpr int THREADS_PER_ARRIVAL = 1;  // Each reads `places` itself.
    static constexpr int LAG = 0;                  // The MMAs read `places` from registers for as long as they run.
    uint32_t places[SIZE][WARPGROUP];
    TapWeights taps[SIZE];

    template <int BYTE>
    __device__ void multiply(Accumulators& acc, uint64_t pixels, bool accumulate) const {
        uint32_t own_places[SIZE];
#pragma unroll
        for (int dx = 0; dx < SIZE; ++dx) {
            own_places[dx] = places[dx][threadIdx.x % WARPGROUP];
            asm volatile("" : "+r"(own_places[dx]));  // Load them all before the first MMA.
        }
        const uint64_t weights = taps[0].describe(BYTE);
        ptx::wgmma_fence();
#pragma unroll
        for (int dx = 0; dx < SIZE; ++dx)
            wgmma_mma_async_sp_bytes<BYTE == HIGH>(acc, weights + dx * NEXT_TAP, own_places[dx], pixels + dx,
                                                   accumulate || dx > 0);
    }
};

// An entry is a weight, in as few bits as the layer's largest needs, above GAP_BITS that count the zeros before it.
constexpr int GAP_BITS = 5;

// One warp decodes entries `first` to `end` into their places among zeros.
__device__ void decode(const uint32_t* words, uint32_t first, uint32_t end, int bits, int16_t* weights) {
    const int lane = threadIdx.x;
    for (int place = -1; first < end; first += 32) {
        const size_t bit = size_t(min(first + lane, end - 1)) * bits;
        const uint32_t entry = __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit % 32);
        int moved = entry % (1 << GAP_BITS) + 1;
        for (int distance = 1; distance < 32; distance *= 2) {
            const int earlier = __shfl_up_sync(~0u, moved, distance);
            if (lane >= distance) moved += earlier;
        }
        if (first + lane < end) weights[place + moved] = int32_t(entry << (32 - bits)) >> (32 - bits + GAP_BITS);
        place += __shfl_sync(~0u, moved, 31);
    }
}

// A block takes one tap of one k-tile of a group, and a thread one filter. `offsets` must start as zeros.
// `packed` holds:
//     (groups, k_tiles, STEP)  where in the input the map in each place starts
//     (blocks + 1)             each block's first entry
//     the entries, of `bits` bits each
extern "C" __global__ void lay_out_filters(const uint32_t* packed, FilterRow* rows, uint32_t* offsets, int k_tiles,
                                           int bits) {
    extern __shared__ __align__(128) uint8_t memory[];
    auto& weights = *reinterpret_cast<int16_t (*)[FILTERS][STEP]>(memory);
    const int f = threadIdx.x;
    const uint32_t* firsts = packed + gridDim.x / (SIZE * SIZE) * STEP;
    for (int i = 0; i < FILTERS; ++i) weights[i][threadIdx.x] = 0;
    __syncthreads();
    if (threadIdx.x < 32) decode(firsts + gridDim.x + 1, firsts[blockIdx.x], firsts[blockIdx.x + 1], bits, weights[0]);
    __syncthreads();

    FilterRow& row = rows[blockIdx.x / SIZE];
    uint64_t places = 0;
    uint32_t total = 0;
    for (int i = 0, column = 0; i < STEP; ++i) {
        const int kept = column - i / 4 * 2, weight = weights[f][i];
        // Exactly two places of four must be named, so zeros are kept once no more can be passed over.
        if (weight != 0 || i % 4 - kept == 2) {
            row.taps[blockIdx.x % SIZE].set(f, column, weight);
            places |= uint64_t(i % 4) << 2 * column++;
            total += weight;
        }
    }
    uint32_t* own_places = &row.places[blockIdx.x % SIZE][f / 16 * 32 + f % 8 * 4 + f / 8 % 2];
    own_places[0] = places, own_places[2] = places >> 32;
    atomicAdd(&offsets[blockIdx.x / (k_tiles * SIZE * SIZE) * FILTERS + f], offset_for(total));
}

extern "C" __global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
    conv(const int16_t* input, const FilterRow* rows, const uint32_t* offsets, int32_t* output, const uint32_t* packed,
         int k_tiles) {
    extern __shared__ __align__(128) uint8_t memory[];
    const Share share(k_tiles);
    prefetch_input(input);
    const uint4* fours = reinterpret_cast<const uint4*>(packed) + share.group * k_tiles * (STEP / 4);
    // Only the first k-tile then waits to learn its channels.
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
    rows += size_t(share.group) * k_tiles * SIZE;
    reinterpret_cast<Block<FilterRow>*>(memory)->run({input, offsets, output}, share, rows, channels);
}
