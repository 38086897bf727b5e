// Single samples are too little work to pay for a launch, so one work-group runs the whole epoch: its work-items can
// wait for one another, which work-groups cannot. Most pixels are zero, and those rows of the first matrix are skipped.
#pragma once

#define EVERYTHING (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// A kernel cannot take a list of buffers, so the layers are gathered into one, and copied back afterwards.
kernel void copy(global const float* source, long from, global float* target, long to, long count) {
    if (get_global_id(0) < count) target[to + get_global_id(0)] = source[from + get_global_id(0)];
}

// Lists the places where `in` is not zero, in order, and returns how many there are.
static inline int list_nonzero(global const float* in, int ins, local int* counts, local int* places) {
    const int item = get_local_id(0), share = (ins + THREADS - 1) / THREADS, stop = min(ins, (item + 1) * share);
    int found = 0;
    for (int i = item * share; i < stop; ++i) found += in[i] != 0;
    counts[item] = found;
    barrier(EVERYTHING);
    int before = 0, total = 0;
#pragma unroll 16
    for (int other = 0; other < THREADS; ++other) {
        before += other < item ? counts[other] : 0;
        total += counts[other];
    }
    for (int i = item * share; i < stop; ++i)
        if (in[i] != 0) places[before++] = i;
    barrier(EVERYTHING);
    return total;
}

// `weights` holds each layer's matrix with its bias as one more row. `values` and `deltas` hold the layers' outputs
// end to end. `places` has room for sizes[0] numbers, and `parts` for the larger of THREADS and the widest layer.
GROUP_KERNEL void train_singly(global const int* sizes, int depth, global const float* x, global const float* y,
                               global float* weights, global float* values, global float* deltas, local int* places,
                               local float* parts, int samples, float rate, int softmax) {
    local int counts[THREADS];
    const int item = get_local_id(0);
    for (size_t sample = 0; sample < samples; ++sample) {
        global const float* pixels = x + sample * sizes[0];
        const int nonzero = list_nonzero(pixels, sizes[0], counts, places);
        int matrix_at = 0, out_at = 0;

        for (int l = 0; l < depth; ++l) {
            // Where there are more work-items than outputs, each sum is cut into `splits` (split-K).
            const int ins = sizes[l], outs = sizes[l + 1], splits = max(1, THREADS / outs), used = l ? ins : nonzero;
            global const float* in = l ? values + out_at - ins : pixels;
            for (int at = item; at < splits * outs; at += THREADS) {
                global const float* column = weights + matrix_at + at % outs;
                float sum = 0;
#pragma unroll 8
                for (int n = at / outs; n < used; n += splits) {
                    const int i = l ? n : places[n];
                    sum += in[i] * column[i * outs];
                }
                parts[at] = sum;
            }
            barrier(EVERYTHING);
            for (int j = item; j < outs; j += THREADS) {
                float sum = weights[matrix_at + ins * outs + j];
                for (int split = 0; split < splits; ++split) sum += parts[split * outs + j];
                values[out_at + j] = l < depth - 1 ? fmax(sum, 0) : sum;
            }
            barrier(EVERYTHING);
            matrix_at += (ins + 1) * outs;
            out_at += outs;
        }

        const int classes = sizes[depth];
        for (int j = item; j < classes; j += THREADS)
            deltas[out_at - classes + j] =
                loss_gradient_at(values + out_at - classes, y[sample * classes + j], classes, j, softmax);
        barrier(EVERYTHING);

        for (int l = depth - 1; l >= 0; --l) {
            const int ins = sizes[l], outs = sizes[l + 1], splits = max(1, THREADS / outs), used = l ? ins : nonzero;
            matrix_at -= (ins + 1) * outs;
            out_at -= outs;
            global const float* in = l ? values + out_at - ins : pixels;
            for (int i = item; l && i < ins; i += THREADS) {
                float sum = 0;
                for (int j = 0; j < outs; ++j) sum += deltas[out_at + j] * weights[matrix_at + i * outs + j];
                deltas[out_at - ins + i] = in[i] > 0 ? sum : 0;
            }
            barrier(EVERYTHING);
            for (int at = item; at < splits * outs; at += THREADS) {
                global float* column = weights + matrix_at + at % outs;
                const float step = rate * deltas[out_at + at % outs];
                for (int n = at / outs; step != 0 && n < used; n += splits) {
                    const int i = l ? n : places[n];
                    column[i * outs] -= step * in[i];
                }
                if (at < outs) column[ins * outs] -= step;
            }
            barrier(EVERYTHING);
        }
    }
}
