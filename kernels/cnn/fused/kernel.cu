// Both convolutions in one kernel, built so that nearly every instruction is a multiply-add.
//
// A warp owns an image. In the first convolution a lane is a filter: its 25 weights stay in registers and the pixels
// are broadcast. The pooled maps go to shared memory only. In the second, a lane sums 2 rows × 8 columns × 8 filters.
// The five taps of a filter row slide over the same 12 inputs, so 16 loads feed 640 multiply-adds, and every pooling
// window ends up in one lane. The second layer's weights (200 KB) stream through a double buffer that the block's
// warps share. Where two blocks fit on an SM, one computes while the other waits.
//
// What is left is conflicts between register banks, which the compiler decides. REGISTERS and BY_COLUMNS change only
// how it assigns registers, and with that the time by several percent: tune them for a new GPU or compiler.
//
// With few images, a warp each would leave most of the GPU idle. The last two kernels spread an image over 8 blocks.
#include "cnn/network.h"
#include "sm80.cuh"

constexpr int WARPS = 4;
constexpr int PLANE = SIDE1 * SIDE1 + 4;  // padded, so that lanes which store a map each use different banks
constexpr int CHANNELS = 2;               // of the second layer's weights in a stage

// Exactly the 99 KB that a block may have on GeForce cards.
struct Shared {
    float pooled[WARPS][MAPS1][PLANE];
    float filters[2][CHANNELS][TAPS * TAPS][MAPS2];

    // The second buffer holds the images until the first convolution has ended.
    __device__ auto& image(int warp) { return reinterpret_cast<float (*)[SIDE][SIDE]>(filters[1])[warp]; }
};
constexpr int STAGE_BYTES = sizeof(Shared::filters) / 2;
static_assert(WARPS * PIXELS * sizeof(float) <= STAGE_BYTES);

template <int COUNT>
__device__ void load_floats(float* registers, const float* source) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        const float4 four = *reinterpret_cast<const float4*>(source + i);
        registers[i] = four.x, registers[i + 1] = four.y, registers[i + 2] = four.z, registers[i + 3] = four.w;
    }
}

__device__ void store_four(float* target, const float* registers) {
    *reinterpret_cast<float4*>(target) = {registers[0], registers[1], registers[2], registers[3]};
}

__device__ float rectified_sum(float a, float b, float c, float d) {
    return (fmaxf(a, 0) + fmaxf(b, 0)) + (fmaxf(c, 0) + fmaxf(d, 0));
}

// One filter over pooled rows of one image. `taps` come divided by 4, which makes the pool's sum its average.
__device__ void first_convolution(const float (&image)[SIDE][SIDE], const float (&taps)[TAPS * TAPS], float* map,
                                  int first_row = 0, int row_step = 1) {
#pragma unroll 1
    for (int y = first_row; y < SIDE1; y += row_step) {
        float acc[2][2 * SIDE1] = {};
#pragma unroll
        for (int row = 0; row <= TAPS; row++) {
            float pixels[SIDE];
            load_floats<SIDE>(pixels, image[2 * y + row]);
#pragma unroll
            for (int i = 0; i < SIDE; i++)
#pragma unroll
                for (int half = 0; half < 2; half++)
#pragma unroll
                    for (int dx = 0; dx < TAPS; dx++)
                        if (const int dy = row - half, x = i - dx; dy >= 0 && dy < TAPS && x >= 0 && x < 2 * SIDE1)
                            acc[half][x] += pixels[i] * taps[dy * TAPS + dx];
        }
        float pooled[SIDE1];
#pragma unroll
        for (int x = 0; x < SIDE1; x++)
            pooled[x] = rectified_sum(acc[0][2 * x], acc[0][2 * x + 1], acc[1][2 * x], acc[1][2 * x + 1]);
#pragma unroll
        for (int x = 0; x < SIDE1; x += 4) store_four(map + y * SIDE1 + x, pooled + x);
    }
}

// Shared memory by its 32-bit address, which costs one register and one addition a loop.
template <int COUNT>
__device__ void load_floats(float* registers, uint32_t address) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4)
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(registers[i]), "=f"(registers[i + 1]), "=f"(registers[i + 2]), "=f"(registers[i + 3])
                     : "r"(address + 4 * i)
                     : "memory");
}

// Hides how a value was made. Otherwise the compiler saves its register by working it out again in every loop.
__device__ uint32_t kept(uint32_t value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Adds one row of the filters for one input channel. The pixels are swept back and forth under each weight, so that
// every multiply-add shares an operand with the one before, which spares the register file a read.
__device__ void add_filter_row(float (&acc)[2][8][8], uint32_t rows, uint32_t filters) {
    float inputs[2 * SIDE1];
    load_floats<2 * SIDE1>(inputs, rows);
#pragma unroll
    for (int dx = 0; dx < TAPS; dx++) {
        float weights[8];
        load_floats<4>(weights, filters + 4 * dx * MAPS2);
        load_floats<4>(weights + 4, filters + 4 * (dx * MAPS2 + MAPS2 / 2));
#pragma unroll
        for (int f = 0; f < 8; f++)
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const int pixel = f % 2 ? 15 - i : i;
                const int y = BY_COLUMNS ? pixel % 2 : pixel / 8, x = BY_COLUMNS ? pixel / 2 : pixel % 8;
                acc[y][x][f] += inputs[y * SIDE1 + x + dx] * weights[f];
            }
    }
}

extern "C" __global__ void __maxnreg__(REGISTERS)
    convolutions(const float* images, const float* conv1, const float* conv2, float* features, int count) {
    extern __shared__ __align__(16) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const size_t image = min(blockIdx.x * WARPS + warp, count - 1);  // a spare warp repeats the last image

    // A thread copies four filters' weights for every eighth tap of the next stage.
    const float* source = conv2 + threadIdx.x / 16 * MAPS1 * MAPS2 + threadIdx.x % 16 * 4;
    const uint32_t target = kept(ptx::shared_address(shared.filters) + 16 * threadIdx.x);
    const auto fetch_filters = [&](int buffer) {
#pragma unroll
        for (int c = 0; c < CHANNELS; c++)
#pragma unroll
            for (int tap = 0; tap < TAPS * TAPS; tap += 8)
                if (tap + 8 <= TAPS * TAPS || threadIdx.x < 16)
                    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target + buffer * STAGE_BYTES +
                                                                                   4 * (c * TAPS * TAPS + tap) * MAPS2),
                                 "l"(source + (tap * MAPS1 + c) * MAPS2)
                                 : "memory");
        source += CHANNELS * MAPS2;
        asm volatile("" : "+l"(source));  // as in kept()
    };

    for (int i = 4 * lane; i < PIXELS; i += 4 * 32)
        ptx::cp_async(shared.image(warp)[0] + i, images + image * PIXELS + i);
    ptx::cp_async_commit_group();
    fetch_filters(0);
    ptx::cp_async_commit_group();
    float taps[TAPS * TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS * TAPS; tap++) taps[tap] = 0.25f * conv1[tap * MAPS1 + lane];
    ptx::cp_async_wait_group<1>();
    __syncwarp();
    first_convolution(shared.image(warp), taps, shared.pooled[warp][lane]);

    // The lane's output rows are 2 y and 2 y + 1; its filters are f to f + 3 and the four 32 further on.
    const int y = lane / 8, f = lane % 8 * 4;
    uint32_t rows = kept(ptx::shared_address(&shared.pooled[warp][0][2 * y * SIDE1]));
    const uint32_t first_filter = kept(ptx::shared_address(&shared.filters[0][0][0][f]));
    float acc[2][8][8] = {};
#pragma unroll 1
    for (int stage = 0; stage < MAPS1 / CHANNELS; stage++) {
        ptx::cp_async_wait_group();
        __syncthreads();
        if (stage + 1 < MAPS1 / CHANNELS) fetch_filters((stage + 1) % 2);
        ptx::cp_async_commit_group();
        uint32_t filters = first_filter + stage % 2 * STAGE_BYTES;
#pragma unroll 1
        for (int row = 0; row < CHANNELS * TAPS; row++) {
            add_filter_row(acc, rows, filters);
            filters += 4 * TAPS * MAPS2;
            // The next input row, or after a channel's last, the next channel's first.
            rows += 4 * (row == TAPS - 1 || row == 2 * TAPS - 1 ? PLANE - (TAPS - 1) * SIDE1 : SIDE1);
        }
    }

    if (blockIdx.x * WARPS + warp >= count) return;
#pragma unroll
    for (int x = 0; x < SIDE2; x++) {
        float pooled[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            pooled[i] =
                0.25f * rectified_sum(acc[0][2 * x][i], acc[0][2 * x + 1][i], acc[1][2 * x][i], acc[1][2 * x + 1][i]);
        float* own = features + image * FEATURES + (y * SIDE2 + x) * MAPS2 + f;
        store_four(own, pooled);
        store_four(own + MAPS2 / 2, pooled + 4);
    }
}

constexpr int DENSE_IMAGES = 80, DENSE_THREADS = 256;  // 10,000 images make one wave on 132 SMs
constexpr int TILE_K = 32, STAGES = 3;

union DenseShared {
    struct {
        float features[DENSE_IMAGES][TILE_K + 4];
        float weights[TILE_K][HIDDEN];
    } stages[STAGES];
    struct {
        float hidden[DENSE_IMAGES][HIDDEN + 4];
        float weights[CLASSES][HIDDEN + 4];
    } last;
};

// Both dense layers for DENSE_IMAGES images. A thread sums 8 hidden units of every sixteenth image.
extern "C" __global__ void __launch_bounds__(DENSE_THREADS)
    dense_layers(const float* features, const float* fc1, const float* fc2, float* logits, int count) {
    extern __shared__ __align__(16) char memory[];
    DenseShared& shared = *reinterpret_cast<DenseShared*>(memory);
    const size_t first = size_t(blockIdx.x) * DENSE_IMAGES;
    const int images = min(DENSE_IMAGES, int(count - first));
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int row = warp / 2 * 4 + lane / 8, unit = warp % 2 * 64 + lane % 8 * 4;

    const auto fetch = [&](int k_tile) {
        if (k_tile < FEATURES / TILE_K) {
            auto& stage = shared.stages[k_tile % STAGES];
            const int k = threadIdx.x % 8 * 4;
#pragma unroll
            for (int skip = 0; skip < DENSE_IMAGES; skip += DENSE_THREADS / 8)
                if (const int i = skip + threadIdx.x / 8; i < DENSE_IMAGES)
                    ptx::cp_async(&stage.features[i][k],
                                  features + (first + min(i, images - 1)) * FEATURES + k_tile * TILE_K + k);
#pragma unroll
            for (int i = 0; i < TILE_K * HIDDEN; i += 4 * DENSE_THREADS)
                ptx::cp_async(stage.weights[0] + i + 4 * threadIdx.x,
                              fc1 + k_tile * TILE_K * HIDDEN + i + 4 * threadIdx.x);
        }
        ptx::cp_async_commit_group();
    };

    float acc[DENSE_IMAGES / 16][8] = {};
    for (int k_tile = 0; k_tile < STAGES - 1; k_tile++) fetch(k_tile);
    for (int k_tile = 0; k_tile < FEATURES / TILE_K; k_tile++) {
        ptx::cp_async_wait_group<STAGES - 2>();
        __syncthreads();
        fetch(k_tile + STAGES - 1);
        const auto& stage = shared.stages[k_tile % STAGES];
#pragma unroll
        for (int k = 0; k < TILE_K; k += 4) {
            float inputs[DENSE_IMAGES / 16][4];
#pragma unroll
            for (int i = 0; i < DENSE_IMAGES / 16; i++) load_floats<4>(inputs[i], &stage.features[row + 16 * i][k]);
#pragma unroll
            for (int dk = 0; dk < 4; dk++) {
                float weights[8];
                load_floats<4>(weights, &stage.weights[k + dk][unit]);
                load_floats<4>(weights + 4, &stage.weights[k + dk][unit + 32]);
#pragma unroll
                for (int i = 0; i < DENSE_IMAGES / 16; i++)
#pragma unroll
                    for (int j = 0; j < 8; j++) acc[i][j] += inputs[i][dk] * weights[j];
            }
        }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < DENSE_IMAGES / 16; i++)
#pragma unroll
        for (int j = 0; j < 8; j++) shared.last.hidden[row + 16 * i][unit + j / 4 * 32 + j % 4] = fmaxf(acc[i][j], 0);
    for (int i = threadIdx.x; i < HIDDEN * CLASSES; i += DENSE_THREADS)
        shared.last.weights[i % CLASSES][i / CLASSES] = fc2[i];
    __syncthreads();
    for (int i = threadIdx.x; i < images * CLASSES; i += DENSE_THREADS) {
        float sum = 0;
        for (int k = 0; k < HIDDEN; k++)
            sum += shared.last.hidden[i / CLASSES][k] * shared.last.weights[i % CLASSES][k];
        logits[first * CLASSES + i] = sum;
    }
}

constexpr int SLICES = 8, SLICE = MAPS2 / SLICES, SLICE_WARPS = 8, SLICE_FEATURES = FEATURES / SLICES;

struct SliceShared {
    union {
        float image[SIDE][SIDE];
        float features[SLICE_FEATURES];  // [y, x, filter]
    };
    float pooled[MAPS1][PLANE];
    union {
        float filters[TAPS * TAPS * MAPS1][SLICE];
        float sums[SLICE_WARPS][2][8][32];  // [warp][row][column][lane]
        float4 hidden[SLICE_WARPS][32];
    };
};

// A block takes one image and 8 of the second layer's filters, and gives what their 128 features add to the hidden
// units. It repeats the first convolution, which costs less than fetching it would. The warps share out the channels,
// and then the features.
extern "C" __global__ void __launch_bounds__(32 * SLICE_WARPS, 2)
    slice_of_image(const float* images, const float* conv1, const float* conv2, const float* fc1, float* partial_sums) {
    __shared__ __align__(16) SliceShared shared;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first_filter = blockIdx.x % SLICES * SLICE;
    if (threadIdx.x < PIXELS / 4)
        ptx::cp_async(shared.image[0] + 4 * threadIdx.x, images + blockIdx.x / SLICES * PIXELS + 4 * threadIdx.x);
    ptx::cp_async_commit_group();
    for (int i = threadIdx.x; i < 2 * TAPS * TAPS * MAPS1; i += 32 * SLICE_WARPS)
        ptx::cp_async(shared.filters[i / 2] + i % 2 * 4, conv2 + i / 2 * MAPS2 + first_filter + i % 2 * 4);
    ptx::cp_async_commit_group();
    float taps[TAPS * TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS * TAPS; tap++) taps[tap] = 0.25f * conv1[tap * MAPS1 + lane];
    ptx::cp_async_wait_group<1>();
    __syncthreads();
    first_convolution(shared.image, taps, shared.pooled[lane], warp, SLICE_WARPS);
    ptx::cp_async_wait_group();
    __syncthreads();

    constexpr int OWN_FEATURES = SLICE_FEATURES / SLICE_WARPS;
    float weights[OWN_FEATURES][4];  // on their way during the second convolution
#pragma unroll
    for (int i = 0; i < OWN_FEATURES; i++) {
        const int feature = (OWN_FEATURES * warp + i) / SLICE * MAPS2 + first_filter + i % SLICE;
        load_floats<4>(weights[i], fc1 + feature * HIDDEN + 4 * lane);
    }

    float acc[2][8] = {};  // rows 2 (lane / 8) and the next, for filter lane % 8
#pragma unroll 1
    for (int channel = warp; channel < MAPS1; channel += SLICE_WARPS)
#pragma unroll
        for (int dy = 0; dy < TAPS; dy++) {
            float inputs[2 * SIDE1];
            load_floats<2 * SIDE1>(inputs, &shared.pooled[channel][(lane / 8 * 2 + dy) * SIDE1]);
#pragma unroll
            for (int dx = 0; dx < TAPS; dx++) {
                const float weight = shared.filters[(dy * TAPS + dx) * MAPS1 + channel][lane % 8];
#pragma unroll
                for (int i = 0; i < 16; i++) acc[i / 8][i % 8] += inputs[i / 8 * SIDE1 + i % 8 + dx] * weight;
            }
        }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 16; i++) shared.sums[warp][i / 8][i % 8][lane] = acc[i / 8][i % 8];
    __syncthreads();
    if (const int x = warp; x < SIDE2) {
        float window[4] = {};
#pragma unroll
        for (int i = 0; i < 4 * SLICE_WARPS; i++) window[i % 4] += shared.sums[i / 4][i % 4 / 2][2 * x + i % 2][lane];
        shared.features[(lane / 8 * SIDE2 + x) * SLICE + lane % 8] =
            0.25f * rectified_sum(window[0], window[1], window[2], window[3]);
    }
    __syncthreads();

    float units[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * OWN_FEATURES; i++)
        units[i % 4] += shared.features[OWN_FEATURES * warp + i / 4] * weights[i / 4][i % 4];
    shared.hidden[warp][lane] = {units[0], units[1], units[2], units[3]};
    __syncthreads();
    if (threadIdx.x >= HIDDEN) return;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < SLICE_WARPS; i++) sum += reinterpret_cast<const float*>(shared.hidden[i])[threadIdx.x];
    partial_sums[blockIdx.x * HIDDEN + threadIdx.x] = sum;
}

// A block takes one image, and a warp one class.
extern "C" __global__ void join_slices(const float* partial_sums, const float* fc2, float* logits) {
    const int label = threadIdx.x / 32, lane = threadIdx.x % 32;
    float sum = 0;
#pragma unroll
    for (int unit = lane; unit < lane + HIDDEN; unit += 32) {
        float hidden = 0;
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            hidden += partial_sums[(blockIdx.x * SLICES + slice) * HIDDEN + unit];
        sum += fmaxf(hidden, 0) * fc2[unit * CLASSES + label];
    }
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (lane == 0) logits[blockIdx.x * CLASSES + label] = sum;
}
