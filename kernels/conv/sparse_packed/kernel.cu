// The filters travel as a bitmap: one bit for each position, then only the non-zero values. At one weight in nine
// that is 3.1 bytes an entry where CSR takes 6, and an array with no zeros grows by 6% where CSR triples it.
// Decoding is part of the timed work. The input travels as it is: encoding it anew for each call would take the host
// longer than the bus takes to carry its zeros.
//
// Positions come in groups of 1,024. A group is 33 words: 32 of bits, then the index of its first value. The
// values follow the last group, so that all is one copy.
#include "../pad.cuh"
#include "../sparse_row.cuh"

constexpr int GROUP = 1024, GROUP_WORDS = 33;

// A group as one warp sees it: lane i holds word i, and how many bits are set in the words before it.
struct Group {
    uint32_t word;
    int before, count, first_value;

    __device__ explicit Group(const uint32_t* words) : word(words[threadIdx.x]), first_value(words[32]) {
        int through = __popc(word);
        for (int distance = 1; distance < 32; distance *= 2) {
            const int earlier = __shfl_up_sync(~0u, through, distance);
            if (threadIdx.x >= distance) through += earlier;
        }
        before = through - __popc(word);
        count = __shfl_sync(~0u, through, 31);
    }

    // How many of the group's entries precede position 32 w + lane, or -1 if that position holds a zero.
    __device__ int rank(int w) const {
        const uint32_t bits = __shfl_sync(~0u, word, w), bit = 1u << threadIdx.x;
        const int earlier = __shfl_sync(~0u, before, w) + __popc(bits & (bit - 1));
        return bits & bit ? earlier : -1;
    }
};

// Each filter has `groups` groups of its own. A block turns one at a time into a compressed row in shared memory.
extern "C" __global__ void correlate(const int16_t* padded, const uint32_t* bitmap, int32_t* sums, int groups,
                                     int height, int width, int size, int padded_height, int pitch) {
    __shared__ int2 entries[GROUP];  // offset, value
    const auto* values = reinterpret_cast<const int16_t*>(bitmap + size_t(gridDim.x) * groups * GROUP_WORDS);
    AccumulatorColumn column;
    for (int g = 0; g < groups; ++g) {
        const Group group(bitmap + (size_t(blockIdx.x) * groups + g) * GROUP_WORDS);
        for (int w = threadIdx.y; w < 32; w += blockDim.y) {
            const int rank = group.rank(w), position = g * GROUP + 32 * w + threadIdx.x;
            if (rank < 0) continue;
            const int channel = position / (size * size), dy = position / size % size, dx = position % size;
            entries[rank] = {(channel * padded_height + dy) * pitch + dx, values[group.first_value + rank]};
        }
        __syncthreads();
#pragma unroll 8
        for (int e = 0; e < group.count; ++e) column.add(padded, pitch, entries[e].x, entries[e].y);
        __syncthreads();
    }
    column.store(sums, height, width);
}
