// SGD as plain loops under OpenACC directives. Every array stays on the device for the whole epoch: `deviceptr` says
// that they are there already, and only the small table of layers is in host memory.
#include <math.h>
#include <stdlib.h>

#include "mlp/layer.h"

#define LANES 32
#define AT_ONCE 8  // loads that a lane has in flight
#define SPLITS(outs) (outs < WORKERS * LANES ? WORKERS * LANES / outs : 1)

#pragma acc routine seq
static inline float dot(const float* a, int64_t a_step, const float* b, int64_t b_step, int count) {
    float sum = 0;
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) sum += a[i * a_step] * b[i * b_step];
    return sum;
}

// The nth of `used` inputs, through `list` if there is one. Past the end it is the last, so that it can be read.
#pragma acc routine seq
static inline int place(const int* list, int n, int used) {
    n = n < used ? n : used - 1;
    return list ? list[1 + n] : n;
}

// Element j of the loss's gradient for one sample.
#pragma acc routine seq
static inline float loss_gradient(const float* out, const float* target, int outs, int j, int softmax) {
    if (!softmax) return 2 * (out[j] - target[j]) / outs;
    float largest = out[0], total = 0;
    for (int other = 1; other < outs; ++other) largest = out[other] > largest ? out[other] : largest;
    for (int other = 0; other < outs; ++other) total += expf(out[other] - largest);
    return expf(out[j] - largest) / total - target[j];
}

// One step on a batch: a parallel region for each operation, with a lane for each output.
static void train_batch(const Layer* layers, int depth, const float* x, const float* y, int rows, float rate,
                        int softmax) {
    for (int l = 0; l < depth; ++l) {
        const int ins = layers[l].ins, outs = layers[l].outs, relu = l < depth - 1;
        const float *in = l ? layers[l - 1].values : x, *matrix = layers[l].matrix, *bias = layers[l].bias;
        float* values = layers[l].values;
#pragma acc parallel loop gang vector deviceptr(in, matrix, bias, values)
        for (int64_t at = 0; at < (int64_t)rows * outs; ++at) {
            const float sum = bias[at % outs] + dot(in + at / outs * ins, 1, matrix + at % outs, outs, ins);
            values[at] = relu && sum < 0 ? 0 : sum;
        }
    }
    for (int l = depth - 1; l >= 0; --l) {
        const int ins = layers[l].ins, outs = layers[l].outs;
        const float *in = l ? layers[l - 1].values : x, *values = layers[l].values;
        float *matrix = layers[l].matrix, *bias = layers[l].bias, *deltas = layers[l].deltas;
        if (l == depth - 1) {
#pragma acc parallel loop gang vector deviceptr(values, y, deltas)
            for (int64_t at = 0; at < (int64_t)rows * outs; ++at)
                deltas[at] = loss_gradient(values + at / outs * outs, y + at / outs * outs, outs, at % outs, softmax);
        }
        if (l) {
            float* below = layers[l - 1].deltas;
#pragma acc parallel loop gang vector deviceptr(in, matrix, deltas, below)
            for (int64_t at = 0; at < (int64_t)rows * ins; ++at)
                below[at] = in[at] > 0 ? dot(deltas + at / ins * outs, 1, matrix + at % ins * outs, 1, outs) : 0;
        }
#pragma acc parallel loop gang vector deviceptr(in, matrix, bias, deltas)
        for (int64_t at = 0; at < (int64_t)(ins + 1) * outs; ++at) {
            const int64_t i = at / outs, j = at % outs;
            if (i < ins) {
                matrix[at] -= rate / rows * dot(in + i, ins, deltas + j, outs, rows);
            } else {
                float sum = 0;
                for (int64_t row = 0; row < rows; ++row) sum += deltas[row * outs + j];
                bias[j] -= rate / rows * sum;
            }
        }
    }
}

// Each sample's row of `lists` gets the number of its inputs that are not zero, and then their places.
static void list_nonzero(const float* x, int* lists, int samples, int ins) {
#pragma acc parallel loop gang vector deviceptr(x, lists)
    for (int64_t sample = 0; sample < samples; ++sample) {
        int *list = lists + sample * (ins + 1), found = 0;
        for (int i = 0; i < ins; ++i)
            if (x[sample * ins + i] != 0) list[++found] = i;
        list[0] = found;
    }
}

// Single samples are too little work to pay for a launch, so one gang trains on many in one region: a gang's workers
// wait for one another after each loop, which gangs cannot do. Most pixels are zero, and their weights are skipped.
// Where there are more lanes than outputs, each sum is cut into `splits` (split-K), which are left in `parts`.
static void train_singly(const Layer* layers, int depth, const float* x, const float* y, const int* lists, float* parts,
                         int samples, float rate, int softmax) {
#pragma acc parallel num_gangs(1) num_workers(WORKERS) vector_length(LANES) copyin(layers[0 : depth]) \
    deviceptr(x, y, lists, parts)
    for (int64_t sample = 0; sample < samples; ++sample) {
        const int* list = lists + sample * (layers[0].ins + 1);
        for (int l = 0; l < depth; ++l) {
            const int ins = layers[l].ins, outs = layers[l].outs, used = l ? ins : list[0], splits = SPLITS(outs);
            const float *in = l ? layers[l - 1].values : x + sample * ins, *matrix = layers[l].matrix;
#pragma acc loop worker vector
            for (int at = 0; at < splits * outs; ++at) {
                const float* column = matrix + at % outs;
                float sum = 0;
                for (int n = at / outs; n < used; n += AT_ONCE * splits) {
#pragma GCC unroll 16
                    for (int next = 0; next < AT_ONCE; ++next) {
                        const int i = place(l ? 0 : list, n + next * splits, used);
                        sum += in[i] * column[i * outs] * (n + next * splits < used);
                    }
                }
                parts[at] = sum;
            }
#pragma acc loop worker vector
            for (int j = 0; j < outs; ++j) {
                float sum = layers[l].bias[j];
                for (int split = 0; split < splits; ++split) sum += parts[split * outs + j];
                layers[l].values[j] = l < depth - 1 && sum < 0 ? 0 : sum;
            }
        }
        for (int l = depth - 1; l >= 0; --l) {
            const int ins = layers[l].ins, outs = layers[l].outs, used = l ? ins : list[0], splits = SPLITS(outs);
            const float* in = l ? layers[l - 1].values : x + sample * ins;
            float *matrix = layers[l].matrix, *deltas = layers[l].deltas;
            if (l == depth - 1) {
#pragma acc loop worker vector
                for (int j = 0; j < outs; ++j)
                    deltas[j] = loss_gradient(layers[l].values, y + sample * outs, outs, j, softmax);
            }
            if (l) {
#pragma acc loop worker vector
                for (int i = 0; i < ins; ++i)
                    layers[l - 1].deltas[i] = in[i] > 0 ? dot(deltas, 1, matrix + i * outs, 1, outs) : 0;
            }
#pragma acc loop worker vector
            for (int at = 0; at < splits * outs; ++at) {
                float* column = matrix + at % outs;
                const float step = rate * deltas[at % outs];
                for (int n = at / outs; n < used; n += AT_ONCE * splits) {
                    int places[AT_ONCE];
                    float updated[AT_ONCE];
#pragma GCC unroll 16
                    for (int next = 0; next < AT_ONCE; ++next) {
                        const int i = places[next] = place(l ? 0 : list, n + next * splits, used);
                        updated[next] = column[i * outs] - step * in[i];
                    }
#pragma GCC unroll 16
                    for (int next = 0; next < AT_ONCE; ++next)
                        if (n + next * splits < used) column[places[next] * outs] = updated[next];
                }
                if (at < outs) layers[l].bias[at] -= step;
            }
        }
    }
}

static Layer* layers;  // in host memory, with addresses on the device

// The host side calls this for each layer, from the first up.
void set_layer(int index, int ins, int outs, float* matrix, float* bias, float* values, float* deltas) {
    layers = realloc(layers, (index + 1) * sizeof *layers);
    layers[index] = (Layer){ins, outs, matrix, bias, values, deltas};
}

void train_epoch(int depth, const float* x, const float* y, int* lists, float* parts, int64_t samples, int64_t batch,
                 float rate, int softmax) {
    const int64_t at_once = batch == 1 ? CHUNK : batch;
    for (int64_t first = 0; first < samples; first += at_once) {
        const float *in = x + first * layers[0].ins, *targets = y + first * layers[depth - 1].outs;
        const int rows = samples - first < at_once ? samples - first : at_once;
        if (batch == 1) {
            list_nonzero(in, lists, rows, layers[0].ins);
            train_singly(layers, depth, in, targets, lists, parts, rows, rate, softmax);
        } else {
            train_batch(layers, depth, in, targets, rows, rate, softmax);
        }
    }
}
