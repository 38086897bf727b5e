// Weights laid out for tensor cores, so that one 16-byte load gives a lane the very nibbles of its fragments.
//
// The kernels compute the transposed product, yᵀ = w · xᵀ. The weights are then the MMA's operand A, which comes from
// registers, and the rows of x are the columns of B, of which there may be as few as 8.
#pragma once
#include "sm80.cuh"

using bf16 = __nv_bfloat16;
using bf16x2 = __nv_bfloat162;

constexpr int GROUP = 128;  // weights along k with one scale and zero point
constexpr int STRIP = 16;   // columns of y, which are the rows of A

// One group's weights for 16 columns of y. The array of strips is [group][n / 16], so that blocks which move along k
// together read memory in order.
//
// Rows g and g + 8 of A are columns 2g and 2g + 1 of the strip, which makes a lane's accumulators neighbours in y.
// Each byte holds a weight of both: the even column's in its low nibble, and the odd one's in its high nibble.
// A chunk holds 16 values of k for such a pair g. Its word c has values 2c, 2c + 8, 2c + 1 and 2c + 9.
struct Strip {
    uint4 chunks[2][32];  // for each half of the group, at chunk_index()
    bf16x2 scales[8];     // times 64: see Unpacker
    uint16_t zeros[8];    // a byte for each column
};

// Chunk j of a pair starts at value 16j of its half. The XOR puts chunk j of all pairs in different banks.
__device__ inline int chunk_index(int pair, int j) { return 4 * pair + (j ^ pair / 2); }

// One warp a strip, on a grid of (strips, groups). Columns past n repeat the last.
extern "C" __global__ void arrange(const uint8_t* weights, const bf16* scales, const uint8_t* zeros, Strip* strips,
                                   int n) {
    const int pair = threadIdx.x / 4, j = threadIdx.x % 4, column = blockIdx.x * STRIP + 2 * pair;
    const size_t even = size_t(min(column, n - 1)) * gridDim.y + blockIdx.y;
    const size_t odd = size_t(min(column + 1, n - 1)) * gridDim.y + blockIdx.y;
    Strip& strip = strips[blockIdx.y * gridDim.x + blockIdx.x];
    for (int half = 0; half < 2; ++half) {
        const auto sixteen = [&](size_t group) {
            return *reinterpret_cast<const uint64_t*>(weights + group * (GROUP / 2) + 32 * half + 8 * j);
        };
        const uint64_t evens = sixteen(even), odds = sixteen(odd);
        uint32_t words[4] = {};
        for (int i = 0; i < 16; ++i) {
            const uint32_t byte = (evens >> 4 * i & 15) | (odds >> 4 * i & 15) << 4;
            words[i % 8 / 2] |= byte << (i % 2 * 16 + i / 8 * 8);
        }
        strip.chunks[half][chunk_index(pair, j)] = {words[0], words[1], words[2], words[3]};
    }
    if (j == 0) {
        strip.scales[pair] = __floats2bfloat162_rn(64 * float(scales[even]), 64 * float(scales[odd]));
        strip.zeros[pair] = zeros[even] | zeros[odd] << 8;
    }
}

// Turns a pair's nibbles into bf16 with a mask and one multiply-add for every two.
//
// Masked, a low nibble q is the subnormal number q × 2⁻¹³³, and a high one 16 times that. The multiply-add makes it
// (q − zero) / 64, with no rounding. It would take a factor above bf16's range to reach q − zero.
class Unpacker {
    static constexpr uint32_t TWO_TO_127 = 0x7F007F00, MINUS_TWO_TO_127 = 0xFF00FF00, TWO_TO_123 = 0x7D007D00;
    bf16x2 scales, offsets;

    static __device__ bf16x2 as_pair(uint32_t bits) { return reinterpret_cast<const bf16x2&>(bits); }
    static __device__ bf16x2 twice(bf16x2 both, bool odd) {
        return odd ? __high2bfloat162(both) : __low2bfloat162(both);
    }

   public:
    __device__ Unpacker(bf16x2 scales, uint16_t zeros) : scales(scales) {
        offsets = __hmul2(as_pair(__byte_perm(zeros, 0, 0x4140)), as_pair(MINUS_TWO_TO_127));
    }

    // A lane's fragment of A, from bytes 0 and 2 of two words. Unless it is `Scaled`, which costs a multiplication and
    // a rounding for each weight, the product of a group must then be multiplied by scale().
    template <bool Scaled>
    __device__ void unpack(uint32_t first, uint32_t second, uint32_t (&a)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const bool odd = i % 2;
            const bf16x2 nibbles = as_pair((i < 2 ? first : second) & (odd ? 0x00F000F0 : 0x000F000F));
            bf16x2 weights = __hfma2(nibbles, as_pair(odd ? TWO_TO_123 : TWO_TO_127), twice(offsets, odd));
            if constexpr (Scaled) weights = __hmul2(weights, twice(scales, odd));
            a[i] = reinterpret_cast<const uint32_t&>(weights);
        }
    }

    __device__ float2 scale() const { return __bfloat1622float2(scales); }
};
