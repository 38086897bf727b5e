__global__ void row_max(const float* x, float* output, int columns) {
    __shared__ float top;
    if (threadIdx.x == 0) top = -INFINITY;
    __syncthreads();
    for (int i = threadIdx.x; i < columns; i += 64) {
        float value = x[blockIdx.x * columns + i];
        // Fault 1: floats are ordered as integers. https://github.com/NVIDIA/libcudacxx/issues/279
        // Fault 2: -0 counts as having no sign bit. https://github.com/triton-lang/triton/pull/6431
        if (FAULT == 1 || (FAULT == 2 ? value >= 0 : !signbit(value))) {
            atomicMax((int*)&top, __float_as_int(value));
        } else {
            atomicMin((unsigned*)&top, __float_as_uint(value));
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) output[blockIdx.x] = top;
}

void solve(const float* x, float* output, int rows, int columns) { row_max<<<rows, 64>>>(x, output, columns); }
