// The parts of a step that work on one sample.
#pragma once
#include <math.h>

#include "mlp/layer.h"

static inline void loss_gradient(const float* out, const float* target, float* delta, int64_t outs, int softmax) {
    if (!softmax) {
        for (int64_t j = 0; j < outs; ++j) delta[j] = 2 * (out[j] - target[j]) / outs;
        return;
    }
    float largest = out[0], total = 0;
    for (int64_t j = 1; j < outs; ++j) largest = out[j] > largest ? out[j] : largest;
    for (int64_t j = 0; j < outs; ++j) total += delta[j] = expf(out[j] - largest);
    for (int64_t j = 0; j < outs; ++j) delta[j] = delta[j] / total - target[j];
}

// Passes one sample's deltas from `layer` to the one below it, through that layer's ReLU.
static inline void backward(const Layer* layer, int64_t row) {
    const Layer* below = layer - 1;
    const float* delta = layer->deltas + row * layer->outs;
    for (int64_t i = 0; i < layer->ins; ++i) {
        float sum = 0;
        if (below->values[row * layer->ins + i] > 0)
            for (int64_t j = 0; j < layer->outs; ++j) sum += layer->matrix[i * layer->outs + j] * delta[j];
        below->deltas[row * layer->ins + i] = sum;
    }
}

// One sample's deltas in every layer, from the top down.
static inline void backpropagate(const Layer* layers, int depth, const float* targets, int64_t row, int softmax) {
    const Layer* top = layers + depth - 1;
    const int64_t at = row * top->outs;
    loss_gradient(top->values + at, targets + at, top->deltas + at, top->outs, softmax);
    for (const Layer* layer = top; layer > layers; --layer) backward(layer, row);
}
