// One kernel a layer, one thread an output value, every operand straight from global memory.
// Neighbouring threads take neighbouring filters, so a warp reads weights in a row and shares each input value.
// Each multiply-add still costs two loads, and those, not the arithmetic, set the time.
//
// Maps are (row, column, channel), and filters are (row, column, in, out).

constexpr int TAPS = 5, SIDE = 28;     // a filter is TAPS × TAPS, and an image SIDE × SIDE
constexpr int SIDE1 = 12, MAPS1 = 32;  // after the first convolution and its pool
constexpr int SIDE2 = 4, MAPS2 = 64;   // after the second
constexpr int FEATURES = SIDE2 * SIDE2 * MAPS2, HIDDEN = 128, CLASSES = 10;

__device__ size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// (count, side, side, channels) → (count, out_side, out_side, filters): convolution, ReLU and 2×2 average.
__device__ void convolve_and_pool(const float* in, const float* weights, float* out, int count, int side, int channels,
                                  int filters) {
    const int out_side = (side - TAPS + 1) / 2;
    const size_t index = thread_index(), image = index / (out_side * out_side * filters);
    if (image >= count) return;
    const int f = index % filters, x = index / filters % out_side, y = index / filters / out_side % out_side;
    in += image * side * side * channels;

    float pooled = 0;
    for (int corner = 0; corner < 4; corner++) {
        const int top = 2 * y + corner / 2, left = 2 * x + corner % 2;
        float sum = 0;
        for (int dy = 0; dy < TAPS; dy++)
            for (int dx = 0; dx < TAPS; dx++)
                for (int c = 0; c < channels; c++)
                    sum += in[((top + dy) * side + left + dx) * channels + c] *
                           weights[((dy * TAPS + dx) * channels + c) * filters + f];
        pooled += fmaxf(sum, 0);
    }
    out[index] = 0.25f * pooled;
}

// Element `index` of (count, inputs) × (inputs, outputs).
__device__ float dense(const float* in, const float* weights, size_t index, int inputs, int outputs) {
    const size_t image = index / outputs, column = index % outputs;
    float sum = 0;
    for (int k = 0; k < inputs; k++) sum += in[image * inputs + k] * weights[k * outputs + column];
    return sum;
}

extern "C" __global__ void first_convolution(const float* images, const float* weights, float* pooled, int count) {
    convolve_and_pool(images, weights, pooled, count, SIDE, 1, MAPS1);
}

extern "C" __global__ void second_convolution(const float* pooled, const float* weights, float* features, int count) {
    convolve_and_pool(pooled, weights, features, count, SIDE1, MAPS1, MAPS2);
}

extern "C" __global__ void hidden_layer(const float* features, const float* weights, float* hidden, int count) {
    const size_t index = thread_index();
    if (index < size_t(count) * HIDDEN) hidden[index] = fmaxf(dense(features, weights, index, FEATURES, HIDDEN), 0);
}

extern "C" __global__ void output_layer(const float* hidden, const float* weights, float* logits, int count) {
    const size_t index = thread_index();
    if (index < size_t(count) * CLASSES) logits[index] = dense(hidden, weights, index, HIDDEN, CLASSES);
}
