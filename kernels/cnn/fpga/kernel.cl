// The network as a pipeline of circuits. Each layer is a single work-item kernel that loops over all images; they run
// at once, and pass values through channels, so that only images and logits touch the board's memory. The compiler
// starts one iteration of an inner loop every cycle, and an unrolled loop becomes that many multipliers side by side.
#pragma OPENCL EXTENSION cl_intel_channels : enable
#include "cnn/network.h"

#define SINGLE_WORK_ITEM __attribute__((max_global_work_dim(0))) kernel
#define WINDOW (TAPS + 1)  // the inputs under one pooled output
#define FILTERS_AT_ONCE 8
#define UNITS_AT_ONCE 16

// Each holds one image's worth, so that a layer can work an image ahead of the next.
channel float pooled_channel __attribute__((depth(POOLED)));
channel float feature_channel __attribute__((depth(FEATURES)));
channel float hidden_channel __attribute__((depth(HIDDEN)));

// 100 multipliers make one pooled value an iteration. Pixels pass through a shift register that is just long enough
// to hold a window, so each is read from memory once.
SINGLE_WORK_ITEM void first_convolution(global const float* restrict images, global const float* restrict conv1,
                                        int count) {
    local float weights[MAPS1][TAPS * TAPS];
    for (int i = 0; i < TAPS * TAPS * MAPS1; ++i) weights[i % MAPS1][i / MAPS1] = conv1[i];

    float recent[TAPS * SIDE + WINDOW];  // the newest pixel comes last
    for (long pixel = 0; pixel < (long)count * PIXELS; ++pixel) {
#pragma unroll
        for (int i = 0; i < TAPS * SIDE + TAPS; ++i) recent[i] = recent[i + 1];
        recent[TAPS * SIDE + TAPS] = images[pixel];

        const int y = pixel / SIDE % SIDE, x = pixel % SIDE;
        const bool ends_window = y >= TAPS && x >= TAPS && y % 2 && x % 2;
        for (int filter = 0; filter < (ends_window ? MAPS1 : 0); ++filter) {
            float pooled = 0;
#pragma unroll
            for (int corner = 0; corner < 4; ++corner) {
                float sum = 0;
#pragma unroll
                for (int tap = 0; tap < TAPS * TAPS; ++tap)
                    sum += recent[(corner / 2 + tap / TAPS) * SIDE + corner % 2 + tap % TAPS] * weights[filter][tap];
                pooled += fmax(sum, 0.0f);
            }
            write_channel_intel(pooled_channel, 0.25f * pooled);
        }
    }
}

// 256 multipliers take all channels of one tap for eight filters an iteration. An addition takes several cycles, so
// the inner loops visit every other sum before they come back to one.
SINGLE_WORK_ITEM void second_convolution(global const float* restrict conv2, int count) {
    local float weights[TAPS * TAPS][MAPS2][MAPS1], maps[SIDE1 * SIDE1][MAPS1];
    for (int i = 0; i < TAPS * TAPS * MAPS1 * MAPS2; ++i)
        weights[i / (MAPS1 * MAPS2)][i % MAPS2][i / MAPS2 % MAPS1] = conv2[i];

    for (int image = 0; image < count; ++image) {
        for (int i = 0; i < POOLED; ++i) maps[i / MAPS1][i % MAPS1] = read_channel_intel(pooled_channel);
        for (int place = 0; place < SIDE2 * SIDE2; ++place) {
            float sums[4][MAPS2];
#pragma loop_coalesce 3
            for (int tap = 0; tap < TAPS * TAPS; ++tap) {
                for (int corner = 0; corner < 4; ++corner) {
                    for (int first = 0; first < MAPS2; first += FILTERS_AT_ONCE) {
                        const int y = 2 * (place / SIDE2) + corner / 2 + tap / TAPS;
                        const int x = 2 * (place % SIDE2) + corner % 2 + tap % TAPS;
#pragma unroll
                        for (int f = 0; f < FILTERS_AT_ONCE; ++f) {
                            float sum = 0;
#pragma unroll
                            for (int c = 0; c < MAPS1; ++c) sum += maps[y * SIDE1 + x][c] * weights[tap][first + f][c];
                            sums[corner][first + f] = sum + (tap ? sums[corner][first + f] : 0);
                        }
                    }
                }
            }
            for (int filter = 0; filter < MAPS2; ++filter) {
                float pooled = 0;
#pragma unroll
                for (int corner = 0; corner < 4; ++corner) pooled += fmax(sums[corner][filter], 0.0f);
                write_channel_intel(feature_channel, 0.25f * pooled);
            }
        }
    }
}

// Each feature is added into every unit as it arrives. The weights stream from memory in order, 64 bytes an iteration.
SINGLE_WORK_ITEM void hidden_layer(global const float* restrict fc1, int count) {
    for (int image = 0; image < count; ++image) {
        float sums[HIDDEN];
        for (int i = 0; i < FEATURES; ++i) {
            const float feature = read_channel_intel(feature_channel);
            for (int first = 0; first < HIDDEN; first += UNITS_AT_ONCE) {
#pragma unroll
                for (int j = 0; j < UNITS_AT_ONCE; ++j)
                    sums[first + j] = feature * fc1[i * HIDDEN + first + j] + (i ? sums[first + j] : 0);
            }
        }
        for (int unit = 0; unit < HIDDEN; ++unit) write_channel_intel(hidden_channel, fmax(sums[unit], 0.0f));
    }
}

SINGLE_WORK_ITEM void output_layer(global const float* restrict fc2, global float* restrict logits, int count) {
    local float weights[HIDDEN][CLASSES];
    for (int i = 0; i < HIDDEN * CLASSES; ++i) weights[i / CLASSES][i % CLASSES] = fc2[i];

    for (long image = 0; image < count; ++image) {
        float sums[CLASSES] = {0};
        for (int unit = 0; unit < HIDDEN; ++unit) {
            const float value = read_channel_intel(hidden_channel);
#pragma unroll
            for (int j = 0; j < CLASSES; ++j) sums[j] += value * weights[unit][j];
        }
        for (int j = 0; j < CLASSES; ++j) logits[image * CLASSES + j] = sums[j];
    }
}
