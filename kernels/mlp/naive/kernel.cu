// One thread for each output, reading everything from global memory, and one launch for each operation.
// Every kernel ends with the batch's first sample and its number of rows. `skip` is the width of `in` where
// that is the whole dataset, and 0 where it holds just this batch.

__device__ inline size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// out (rows × outs) = in (rows × ins) · matrix (ins × outs) + bias
extern "C" __global__ void forward(const float* in, int skip, const float* matrix, const float* bias, float* out,
                                   int ins, int outs, int relu, int first, int rows) {
    const size_t row = thread_index() / outs, j = thread_index() % outs;
    if (row >= rows) return;
    in += size_t(first) * skip + row * ins;
    float sum = bias[j];
    for (size_t i = 0; i < ins; ++i) sum += in[i] * matrix[i * outs + j];
    out[row * outs + j] = relu ? fmaxf(sum, 0) : sum;
}

// Each thread works out its sample's whole softmax to get one element of it.
extern "C" __global__ void loss_gradient(const float* out, const float* targets, float* deltas, int outs, int softmax,
                                         int first, int rows) {
    const size_t row = thread_index() / outs, j = thread_index() % outs;
    if (row >= rows) return;
    out += row * outs;
    const float target = targets[(first + row) * outs + j];
    if (!softmax) {
        deltas[row * outs + j] = 2 * (out[j] - target) / outs;
        return;
    }
    float largest = out[0], total = 0;
    for (int other = 1; other < outs; ++other) largest = fmaxf(largest, out[other]);
    for (int other = 0; other < outs; ++other) total += expf(out[other] - largest);
    deltas[row * outs + j] = expf(out[j] - largest) / total - target;
}

// deltas_below (rows × ins) = deltas (rows × outs) · matrixᵀ, where the ReLU below let its value through
extern "C" __global__ void backward(const float* deltas, const float* matrix, const float* values_below,
                                    float* deltas_below, int ins, int outs, int first, int rows) {
    const size_t row = thread_index() / ins, i = thread_index() % ins;
    if (row >= rows) return;
    float sum = 0;
    for (int j = 0; j < outs; ++j) sum += deltas[row * outs + j] * matrix[i * outs + j];
    deltas_below[row * ins + i] = values_below[row * ins + i] > 0 ? sum : 0;
}

// matrix -= rate / rows · inᵀ · deltas
extern "C" __global__ void update_matrix(const float* in, int skip, const float* deltas, float* matrix, int ins,
                                         int outs, float rate, int first, int rows) {
    const size_t i = thread_index() / outs, j = thread_index() % outs;
    if (i >= ins) return;
    in += size_t(first) * skip;
    float sum = 0;
    for (size_t row = 0; row < rows; ++row) sum += in[row * ins + i] * deltas[row * outs + j];
    matrix[i * outs + j] -= rate / rows * sum;
}

extern "C" __global__ void update_bias(const float* deltas, float* bias, int outs, float rate, int first, int rows) {
    const size_t j = thread_index();
    if (j >= outs) return;
    float sum = 0;
    for (size_t row = 0; row < rows; ++row) sum += deltas[row * outs + j];
    bias[j] -= rate / rows * sum;
}
