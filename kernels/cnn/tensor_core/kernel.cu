// A convolution is a matrix product: (pixels, patch) × (patch, filters). A warp multiplies 16×16 tiles of fp16 on the
// tensor cores with fp32 accumulators. The first layer writes its patches out in shared memory. The second need not,
// because 16 pixels by 16 channels of its input already are a tile, wherever a tap shifts them (an "implicit" product).
#include <cuda_fp16.h>
#include <mma.h>

#include "../network.h"

using namespace nvcuda::wmma;

constexpr int THREADS = 128, WARPS = THREADS / 32;
constexpr int TILE = 16;
constexpr int PAD = 8;  // halves after a row in shared memory, so that a tile's rows start in different banks

using Inputs = fragment<matrix_a, TILE, TILE, TILE, half, row_major>;
using Weights = fragment<matrix_b, TILE, TILE, TILE, half, row_major>;
using Accumulators = fragment<accumulator, TILE, TILE, TILE, float>;

// (rows, columns) of fp32 → the top left of a zeroed fp16 matrix whose rows are `pitch` long.
extern "C" __global__ void narrow(const float* weights, half* matrix, int rows, int columns, int pitch) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * columns) matrix[i / columns * pitch + i % columns] = __float2half(weights[i]);
}

// Which lane holds which accumulator is not specified, but ReLU treats them all alike.
__device__ void relu(Accumulators& acc) {
    for (int i = 0; i < acc.num_elements; i++) acc.x[i] = fmaxf(acc.x[i], 0);
}

// One block, one image. A warp takes 16 pooled pixels at a time, and adds up the four corners of their windows.
extern "C" __global__ void first_convolution(const float* images, const half* weights, half* pooled) {
    constexpr int PATCH = 2 * TILE;  // 25 taps and 7 zeros
    __shared__ half image[SIDE][SIDE];
    __shared__ __align__(32) half patches[WARPS][TILE][PATCH + PAD];
    __shared__ __align__(32) float results[WARPS][TILE][MAPS1];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (int i = threadIdx.x; i < PIXELS; i += THREADS)
        image[i / SIDE][i % SIDE] = __float2half(images[size_t(blockIdx.x) * PIXELS + i]);
    Weights filters[2][2];
    for (int k = 0; k < 2; k++)
        for (int f = 0; f < 2; f++) load_matrix_sync(filters[k][f], weights + (k * MAPS1 + f) * TILE, MAPS1);
    __syncthreads();

    for (int first = warp * TILE; first < SIDE1 * SIDE1; first += WARPS * TILE) {
        Accumulators windows[2];
        for (Accumulators& window : windows) fill_fragment(window, 0);
        for (int corner = 0; corner < 4; corner++) {
            for (int row = 0; row < TILE; row++) {  // a lane copies one tap of each patch
                const int y = (first + row) / SIDE1 * 2 + corner / 2, x = (first + row) % SIDE1 * 2 + corner % 2;
                patches[warp][row][lane] = lane < TAPS * TAPS ? image[y + lane / TAPS][x + lane % TAPS] : half(0.0f);
            }
            __syncwarp();
            Inputs inputs[2];
            for (int k = 0; k < 2; k++) load_matrix_sync(inputs[k], &patches[warp][0][k * TILE], PATCH + PAD);
            __syncwarp();
            for (int f = 0; f < 2; f++) {
                Accumulators acc;
                fill_fragment(acc, 0);
                for (int k = 0; k < 2; k++) mma_sync(acc, inputs[k], filters[k][f], acc);
                relu(acc);
                for (int i = 0; i < acc.num_elements; i++) windows[f].x[i] += 0.25f * acc.x[i];
            }
        }
        for (int f = 0; f < 2; f++) store_matrix_sync(&results[warp][0][f * TILE], windows[f], MAPS1, mem_row_major);
        __syncwarp();
        for (int row = 0; row < TILE; row++)
            pooled[size_t(blockIdx.x) * POOLED + (first + row) * MAPS1 + lane] = __float2half(results[warp][row][lane]);
    }
}

// One block, two images; a warp, 16 filters. The images are interleaved, so that a row of output (8 pixels of each)
// reads 16 evenly spaced rows of shared memory.
extern "C" __global__ void second_convolution(const half* pooled, const half* weights, half* features, int count) {
    constexpr int PITCH = MAPS1 + 2 * PAD;  // a tile must start at a multiple of 32 bytes
    constexpr int ROWS = 2 * SIDE2;
    __shared__ __align__(32) half maps[SIDE1 * SIDE1][2][PITCH];
    __shared__ __align__(32) float results[WARPS][TILE][TILE];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const size_t first = size_t(blockIdx.x) * 2;
    for (int i = 8 * threadIdx.x; i < 2 * POOLED; i += 8 * THREADS) {
        const int image = i / POOLED, pixel = i % POOLED / MAPS1;
        *reinterpret_cast<uint4*>(&maps[pixel][image][i % MAPS1]) =
            first + image < count ? *reinterpret_cast<const uint4*>(pooled + first * POOLED + i) : uint4{};
    }
    __syncthreads();

    Accumulators acc[ROWS];
    for (Accumulators& row : acc) fill_fragment(row, 0);
    for (int dx = 0; dx < TAPS; dx++)
        for (int c = 0; c < MAPS1; c += TILE) {
            Weights filters[TAPS];
            for (int dy = 0; dy < TAPS; dy++)
                load_matrix_sync(filters[dy], weights + ((dy * TAPS + dx) * MAPS1 + c) * MAPS2 + warp * TILE, MAPS2);
#pragma unroll
            for (int y = 0; y < SIDE1; y++) {  // an input row is part of up to five output rows
                Inputs inputs;
                load_matrix_sync(inputs, &maps[y * SIDE1 + dx][0][c], PITCH);
#pragma unroll
                for (int dy = 0; dy < TAPS; dy++)
                    if (y >= dy && y - dy < ROWS) mma_sync(acc[y - dy], inputs, filters[dy], acc[y - dy]);
            }
        }

    const int image = lane / TILE, f = lane % TILE;
#pragma unroll
    for (int y = 0; y < SIDE2; y++) {
        Accumulators &upper = acc[2 * y], &lower = acc[2 * y + 1];
        relu(upper), relu(lower);
        for (int i = 0; i < upper.num_elements; i++) upper.x[i] += lower.x[i];
        store_matrix_sync(&results[warp][0][0], upper, TILE, mem_row_major);  // row 2 x + image
        __syncwarp();
        for (int x = 0; x < SIDE2 && first + image < count; x++)
            features[(first + image) * FEATURES + (y * SIDE2 + x) * MAPS2 + warp * TILE + f] =
                __float2half(0.25f * (results[warp][4 * x + image][f] + results[warp][4 * x + 2 + image][f]));
        __syncwarp();
    }
}

// One block, 16 images; a warp, 16 hidden units. The first warp then makes the logits.
extern "C" __global__ void dense_layers(const half* features, const half* fc1, const half* fc2, float* logits,
                                        int count) {
    __shared__ __align__(32) half rows[TILE][FEATURES + PAD];
    __shared__ __align__(32) float results[TILE][HIDDEN];
    const int warp = threadIdx.x / 32;
    const size_t first = size_t(blockIdx.x) * TILE;
    const int images = min(TILE, int(count - first));
    for (int i = 8 * threadIdx.x; i < TILE * FEATURES; i += 8 * blockDim.x)
        *reinterpret_cast<uint4*>(&rows[i / FEATURES][i % FEATURES]) =
            i < images * FEATURES ? *reinterpret_cast<const uint4*>(features + first * FEATURES + i) : uint4{};
    __syncthreads();

    // The first `depth` columns of `rows` times 16 columns of `weights`.
    const auto product = [&](const half* weights, int depth, int pitch) {
        Accumulators acc;
        fill_fragment(acc, 0);
        for (int k = 0; k < depth; k += TILE) {
            Inputs inputs;
            Weights units;
            load_matrix_sync(inputs, &rows[0][k], FEATURES + PAD);
            load_matrix_sync(units, weights + k * pitch, pitch);
            mma_sync(acc, inputs, units, acc);
        }
        return acc;
    };
    store_matrix_sync(&results[0][warp * TILE], product(fc1 + warp * TILE, FEATURES, HIDDEN), HIDDEN, mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < TILE * HIDDEN; i += blockDim.x)
        rows[i / HIDDEN][i % HIDDEN] = __float2half(fmaxf(results[i / HIDDEN][i % HIDDEN], 0));
    __syncthreads();
    if (warp == 0) store_matrix_sync(&results[0][0], product(fc2, HIDDEN, TILE), HIDDEN, mem_row_major);
    __syncthreads();
    if (threadIdx.x < images * CLASSES)
        logits[first * CLASSES + threadIdx.x] = results[threadIdx.x / CLASSES][threadIdx.x % CLASSES];
}
