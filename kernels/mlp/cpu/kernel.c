// The baseline: SGD in sequential C. The innermost loops run along rows of the weight matrix.
#include "mlp/cpu/network.h"

static void forward(const Layer* layer, const float* in, int64_t rows, int relu) {
    const int64_t ins = layer->ins, outs = layer->outs;
    for (int64_t row = 0; row < rows; ++row) {
        float* restrict out = layer->values + row * outs;
        for (int64_t j = 0; j < outs; ++j) out[j] = layer->bias[j];
        for (int64_t i = 0; i < ins; ++i)
            for (int64_t j = 0; j < outs; ++j) out[j] += in[row * ins + i] * layer->matrix[i * outs + j];
        if (relu)
            for (int64_t j = 0; j < outs; ++j) out[j] = out[j] > 0 ? out[j] : 0;
    }
}

// The gradient is summed before it is applied: added term by term, each would be rounded to the weight's size.
static void update(const Layer* layer, const float* in, int64_t rows, float step) {
    const int64_t ins = layer->ins, outs = layer->outs;
    float gradient[outs];
    for (int64_t i = 0; i <= ins; ++i) {  // The bias is the weight of one more input, which is always 1.
        for (int64_t j = 0; j < outs; ++j) gradient[j] = 0;
        for (int64_t row = 0; row < rows; ++row) {
            const float value = i < ins ? in[row * ins + i] : 1;
            for (int64_t j = 0; j < outs; ++j) gradient[j] += value * layer->deltas[row * outs + j];
        }
        float* weights = i < ins ? layer->matrix + i * outs : layer->bias;
        for (int64_t j = 0; j < outs; ++j) weights[j] -= step * gradient[j];
    }
}

void train_epoch(const Layer* layers, int depth, const float* x, const float* y, int64_t samples, int64_t batch,
                 float rate, int softmax) {
    for (int64_t first = 0; first < samples; first += batch) {
        const int64_t rows = samples - first < batch ? samples - first : batch;
        const float* in = x + first * layers[0].ins;
        const float* targets = y + first * layers[depth - 1].outs;
        for (int l = 0; l < depth; ++l) forward(layers + l, l ? layers[l - 1].values : in, rows, l < depth - 1);
        for (int64_t row = 0; row < rows; ++row) backpropagate(layers, depth, targets, row, softmax);
        for (int l = 0; l < depth; ++l) update(layers + l, l ? layers[l - 1].values : in, rows, rate / rows);
    }
}
