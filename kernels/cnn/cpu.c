// The network as it is defined: one image at a time, one layer after another, on one thread.
//
// idea = "Plain C loops on one thread, one image and one layer at a time."
// precision = "fp32"
// rung = 10
// nominal_gflops = 10

#include <stddef.h>

#include "cnn/network.h"

// (side, side, channels) → (side - 4, side - 4, filters)
static void convolve(const float* in, const float* weights, float* restrict out, int side, int channels, int filters) {
    const int out_side = side - TAPS + 1;
    for (int y = 0; y < out_side; y++)
        for (int x = 0; x < out_side; x++) {
            float* sums = out + (y * out_side + x) * filters;
            for (int f = 0; f < filters; f++) sums[f] = 0;
            for (int dy = 0; dy < TAPS; dy++)
                for (int dx = 0; dx < TAPS; dx++)
                    for (int c = 0; c < channels; c++) {
                        const float value = in[((y + dy) * side + x + dx) * channels + c];
                        const float* row = weights + ((dy * TAPS + dx) * channels + c) * filters;
                        for (int f = 0; f < filters; f++) sums[f] += value * row[f];
                    }
        }
}

static void relu(float* values, int count) {
    for (int i = 0; i < count; i++) values[i] = values[i] > 0 ? values[i] : 0;
}

// (2 side, 2 side, channels) → (side, side, channels)
static void average_pool(const float* in, float* restrict out, int side, int channels) {
    const int row = 2 * side * channels;
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++)
            for (int c = 0; c < channels; c++) {
                const float* corner = in + 2 * y * row + 2 * x * channels + c;
                *out++ = 0.25f * (corner[0] + corner[channels] + corner[row] + corner[row + channels]);
            }
}

static void dense(const float* in, const float* weights, float* restrict out, int inputs, int outputs) {
    for (int j = 0; j < outputs; j++) out[j] = 0;
    for (int k = 0; k < inputs; k++)
        for (int j = 0; j < outputs; j++) out[j] += in[k] * weights[k * outputs + j];
}

void solve(const float* images, const float* conv1, const float* conv2, const float* fc1, const float* fc2,
           float* output, int count) {
    float maps1[4 * POOLED], pooled[POOLED], maps2[4 * FEATURES], features[FEATURES], hidden[HIDDEN];
    for (size_t image = 0; image < (size_t)count; image++) {
        convolve(images + image * PIXELS, conv1, maps1, SIDE, 1, MAPS1);
        relu(maps1, 4 * POOLED);
        average_pool(maps1, pooled, SIDE1, MAPS1);
        convolve(pooled, conv2, maps2, SIDE1, MAPS1, MAPS2);
        relu(maps2, 4 * FEATURES);
        average_pool(maps2, features, SIDE2, MAPS2);
        dense(features, fc1, hidden, FEATURES, HIDDEN);
        relu(hidden, HIDDEN);
        dense(hidden, fc2, output + image * CLASSES, HIDDEN, CLASSES);
    }
}
