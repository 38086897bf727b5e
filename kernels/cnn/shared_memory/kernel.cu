// Load once, use many times. A block copies its image into shared memory, where every thread can read it cheaply,
// and a thread sums all four corners of a pooling window together, so one weight load feeds four multiply-adds.
#include "../network.h"

constexpr int THREADS = 256;
constexpr int DENSE_IMAGES = 8;

// One block, one image: (IN_SIDE, IN_SIDE, CHANNELS) → (OUT_SIDE, OUT_SIDE, FILTERS).
template <int IN_SIDE, int CHANNELS, int FILTERS>
__device__ void convolve_and_pool(const float* in, const float* __restrict__ weights, float* out) {
    constexpr int OUT_SIDE = (IN_SIDE - TAPS + 1) / 2;
    constexpr int INPUTS = IN_SIDE * IN_SIDE * CHANNELS, OUTPUTS = OUT_SIDE * OUT_SIDE * FILTERS;
    __shared__ __align__(16) float tile[IN_SIDE][IN_SIDE][CHANNELS];
    for (int i = threadIdx.x; i < INPUTS; i += THREADS) (&tile[0][0][0])[i] = in[size_t(blockIdx.x) * INPUTS + i];
    __syncthreads();

    // The lanes of a warp share a window, so each read of the tile is one broadcast.
    for (int i = threadIdx.x; i < OUTPUTS; i += THREADS) {
        const int f = i % FILTERS, left = 2 * (i / FILTERS % OUT_SIDE), top = 2 * (i / FILTERS / OUT_SIDE);
        float acc[4] = {};
        for (int dy = 0; dy < TAPS; dy++)
            for (int dx = 0; dx < TAPS; dx++)
                for (int c = 0; c < CHANNELS; c++) {
                    const float weight = weights[((dy * TAPS + dx) * CHANNELS + c) * FILTERS + f];
                    for (int corner = 0; corner < 4; corner++)
                        acc[corner] += tile[top + corner / 2 + dy][left + corner % 2 + dx][c] * weight;
                }
        float pooled = 0;
        for (float sum : acc) pooled += fmaxf(sum, 0);
        out[size_t(blockIdx.x) * OUTPUTS + i] = 0.25f * pooled;
    }
}

extern "C" __global__ void first_convolution(const float* images, const float* weights, float* pooled) {
    convolve_and_pool<SIDE, 1, MAPS1>(images, weights, pooled);
}

extern "C" __global__ void second_convolution(const float* pooled, const float* weights, float* features) {
    convolve_and_pool<SIDE1, MAPS1, MAPS2>(pooled, weights, features);
}

// One block, DENSE_IMAGES images, both layers. A thread sums one hidden unit for SHARE of the images.
extern "C" __global__ void dense_layers(const float* features, const float* fc1, const float* fc2, float* logits,
                                        int count) {
    constexpr int SHARE = DENSE_IMAGES * HIDDEN / THREADS;
    __shared__ __align__(16) float tile[DENSE_IMAGES][FEATURES];
    __shared__ float hidden[DENSE_IMAGES][HIDDEN];
    const size_t first = size_t(blockIdx.x) * DENSE_IMAGES;
    const int images = min(DENSE_IMAGES, int(count - first));
    for (int i = threadIdx.x; i < DENSE_IMAGES * FEATURES; i += THREADS)
        tile[i / FEATURES][i % FEATURES] = i < images * FEATURES ? features[first * FEATURES + i] : 0;
    __syncthreads();

    const int unit = threadIdx.x % HIDDEN, own = threadIdx.x / HIDDEN * SHARE;
    float acc[SHARE] = {};
    for (int k = 0; k < FEATURES; k++) {
        const float weight = fc1[k * HIDDEN + unit];
        for (int i = 0; i < SHARE; i++) acc[i] += tile[own + i][k] * weight;
    }
    for (int i = 0; i < SHARE; i++) hidden[own + i][unit] = fmaxf(acc[i], 0);
    __syncthreads();

    if (threadIdx.x < images * CLASSES) {
        float sum = 0;
        for (int k = 0; k < HIDDEN; k++)
            sum += hidden[threadIdx.x / CLASSES][k] * fc2[k * CLASSES + threadIdx.x % CLASSES];
        logits[first * CLASSES + threadIdx.x] = sum;
    }
}
