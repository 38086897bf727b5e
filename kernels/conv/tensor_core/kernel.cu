// The layer as a matrix product on the 8-bit tensor cores: filters × windows, summed over taps and channels.
//
// A 16-bit value is 256 · high + low, with a signed high byte and an unsigned low one, so
//     w · x = 65536 · w.high · x.high + 256 · (w.high · x.low + w.low · x.high) + w.low · x.low.
// The three parts may wrap around. That loses nothing: the total is right modulo 2³², and it fits int32.
#include "../pool.cuh"

constexpr int FILTER_TILES = 4, PIXEL_TILES = 2;  // 8×8 tiles of accumulators that one warp computes
constexpr int TILE_K = 32;                        // channels in a k-tile; `depth` is a multiple of it

// (count, channels, height, width) -> the middle of (count, height + 2 border, width + 2 border, depth)
extern "C" __global__ void channels_last(const int16_t* source, int16_t* target, int count, int channels, int height,
                                         int width, int border, int depth) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count * channels * height * width) return;
    const int channel = index % channels, x = index / channels % width;
    const int y = index / (channels * width) % height, item = index / (channels * width * height);
    const size_t pixel = size_t(item * (height + 2 * border) + y + border) * (width + 2 * border) + x + border;
    target[pixel * depth + channel] = source[((item * channels + channel) * height + y) * width + x];
}

// Eight channels, as two words of high bytes and two of low bytes.
struct Split {
    uint32_t high[2], low[2];
};

__device__ Split load_split(const int16_t* eight) {
    const uint4 v = *reinterpret_cast<const uint4*>(eight);
    return {{__byte_perm(v.x, v.y, 0x7531), __byte_perm(v.z, v.w, 0x7531)},
            {__byte_perm(v.x, v.y, 0x6420), __byte_perm(v.z, v.w, 0x6420)}};
}

// acc (8×8) += a (8×16) · b (16×8). A lane gives four bytes of row lane / 4 of a and of that column of b, and holds
// acc[lane / 4][2 (lane % 4)..]. This is PTX because the wmma API cannot mix signed and unsigned operands.
#define MMA(TYPES, acc, a, b)                                                                \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." TYPES ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
        : "+r"(acc[0]), "+r"(acc[1])                                                         \
        : "r"(a), "r"(b))

// input (height + size - 1, width + size - 1, depth); filters (filter_count, size, size, depth).
// A warp computes 32 filters × 16 consecutive pixels, and the warps of a block share the filters.
extern "C" __global__ void correlate(const int16_t* input, const int16_t* filters, int32_t* sums, int depth, int height,
                                     int width, int filter_count, int size) {
    const int lane = threadIdx.x, pixels = height * width, pitch = (width + size - 1) * depth;
    const int pixel_blocks = (pixels - 1) / (8 * PIXEL_TILES * blockDim.y) + 1;
    const int first_filter = blockIdx.x / pixel_blocks * 8 * FILTER_TILES;
    const int first_pixel = (blockIdx.x % pixel_blocks * blockDim.y + threadIdx.y) * 8 * PIXEL_TILES;

    // Lanes past the last filter or pixel repeat it; their sums are not stored.
    const int16_t *weights[FILTER_TILES], *windows[PIXEL_TILES];
    for (int f = 0; f < FILTER_TILES; ++f) {
        const size_t filter = min(first_filter + 8 * f + lane / 4, filter_count - 1);
        weights[f] = filters + filter * size * size * depth + lane % 4 * 8;
    }
    for (int p = 0; p < PIXEL_TILES; ++p) {
        const size_t pixel = min(first_pixel + 8 * p + lane / 4, pixels - 1);
        windows[p] = input + pixel / width * pitch + pixel % width * depth + lane % 4 * 8;
    }

    uint32_t acc[FILTER_TILES][PIXEL_TILES][3][2] = {};
    for (int dy = 0; dy < size; ++dy) {
        // One row of a window is size · depth consecutive values, in the filter and in the input alike.
#pragma unroll 4
        for (int k = 0; k < size * depth; k += TILE_K) {
            Split x[PIXEL_TILES];
            for (int p = 0; p < PIXEL_TILES; ++p) x[p] = load_split(windows[p] + size_t(dy) * pitch + k);
            for (int f = 0; f < FILTER_TILES; ++f) {
                const Split w = load_split(weights[f] + size_t(dy) * size * depth + k);
                for (int half = 0; half < 2; ++half) {
                    for (int p = 0; p < PIXEL_TILES; ++p) {
                        MMA("s8.u8", acc[f][p][1], w.high[half], x[p].low[half]);
                        MMA("s8.s8", acc[f][p][2], w.high[half], x[p].high[half]);
                        MMA("u8.u8", acc[f][p][0], w.low[half], x[p].low[half]);
                        MMA("u8.s8", acc[f][p][1], w.low[half], x[p].high[half]);
                    }
                }
            }
        }
    }

    for (int f = 0; f < FILTER_TILES; ++f) {
        for (int p = 0; p < PIXEL_TILES; ++p) {
            for (int i = 0; i < 2; ++i) {
                const int filter = first_filter + 8 * f + lane / 4, pixel = first_pixel + 8 * p + lane % 4 * 2 + i;
                if (filter < filter_count && pixel < pixels)
                    sums[filter * pixels + pixel] = (acc[f][p][2][i] << 16) + (acc[f][p][1][i] << 8) + acc[f][p][0][i];
            }
        }
    }
}
