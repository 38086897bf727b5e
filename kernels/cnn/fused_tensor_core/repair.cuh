// For `fused_split`: an image that split values cannot be trusted with is taken again in plain fp32.
//
// A split value is held only to within 2⁻²⁵, however small it is. That is far under fp32's rounding of a logit, unless
// an image's largest pixels or a layer's largest weights barely reach the logits, which then come out tiny. weights.py
// works out how large a logit must be for it not to matter, and an image is trusted if any of its logits is that large.
// Infinite pixels leave none that is. Ordinary data needs no repair; data that does gets the right answer slowly.
#pragma once
#include "convolutions.cuh"

// The weights as the workload gives them. They follow `Weights` in memory.
struct PlainWeights {
    float conv1[TAPS * TAPS * MAPS1], conv2[TAPS * TAPS * MAPS1 * MAPS2], fc1[FEATURES * HIDDEN], fc2[HIDDEN * CLASSES];
};

struct PlainMaps {
    float image[PIXELS], pooled[POOLED], features[FEATURES], hidden[HIDDEN];
};

template <int IN_SIDE, int CHANNELS, int FILTERS>
__device__ void plain_convolution(const float* in, const float* weights, float* out) {
    constexpr int OUT_SIDE = (IN_SIDE - TAPS + 1) / 2, LINE = IN_SIDE * CHANNELS;
#pragma unroll 1
    for (int i = threadIdx.x; i < OUT_SIDE * OUT_SIDE * FILTERS; i += THREADS) {
        const float* corner = in + 2 * (i / FILTERS / OUT_SIDE * LINE + i / FILTERS % OUT_SIDE * CHANNELS);
        float acc[4] = {};
#pragma unroll 1
        for (int dy = 0; dy < TAPS; dy++)
#pragma unroll 5
            for (int k = 0; k < TAPS * CHANNELS; k++) {
                const float weight = weights[(dy * TAPS * CHANNELS + k) * FILTERS + i % FILTERS];
#pragma unroll
                for (int j = 0; j < 4; j++) acc[j] += corner[(dy + j / 2) * LINE + j % 2 * CHANNELS + k] * weight;
            }
        out[i] =
            0.25f * fmaxf(acc[0], 0) + 0.25f * fmaxf(acc[1], 0) + 0.25f * fmaxf(acc[2], 0) + 0.25f * fmaxf(acc[3], 0);
    }
    __syncthreads();
}

// Output threadIdx.x of a dense layer.
template <int INPUTS, int OUTPUTS>
__device__ float plain_dense(const float* in, const float* weights) {
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < INPUTS; k++) sum += in[k] * weights[k * OUTPUTS + threadIdx.x];
    return sum;
}

// The whole block calls this, once it is done with the start of `shared`.
template <class Shared>
__device__ void repair(Shared& shared, const Weights* weights, const float* image, float* logits) {
    static_assert(sizeof(PlainMaps) <= sizeof(FirstFilters) + sizeof(Workspace<1>));
    auto& maps = reinterpret_cast<PlainMaps&>(shared);
    const auto& plain = *reinterpret_cast<const PlainWeights*>(weights + 1);
    bool blank = true;
    for (int i = threadIdx.x; i < PIXELS; i += THREADS) blank &= (maps.image[i] = image[i]) == 0;
    if (__syncthreads_and(blank)) return;  // Its logits are zeros already.
    plain_convolution<SIDE, 1, MAPS1>(maps.image, plain.conv1, maps.pooled);
    plain_convolution<SIDE1, MAPS1, MAPS2>(maps.pooled, plain.conv2, maps.features);
    if (threadIdx.x < HIDDEN)
        maps.hidden[threadIdx.x] = fmaxf(plain_dense<FEATURES, HIDDEN>(maps.features, plain.fc1), 0);
    __syncthreads();
    if (threadIdx.x < CLASSES) logits[threadIdx.x] = plain_dense<HIDDEN, CLASSES>(maps.hidden, plain.fc2);
}
