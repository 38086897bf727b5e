__device__ float block_sum(float value) {
    __shared__ float warps[4];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    // Fault 1: the second sum overwrites the first too soon. https://github.com/pytorch/pytorch/pull/27634
    if (FAULT != 1) __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    return warps[0] + warps[1] + warps[2] + warps[3];
}

__global__ void normalize(const float* x, float* output, int columns) {
    x += blockIdx.x * columns, output += blockIdx.x * columns;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < columns; i += 128) sum += x[i];
    float mean = block_sum(sum) / columns;
    for (int i = threadIdx.x; i < columns; i += 128) squares += (x[i] - mean) * (x[i] - mean);
    float scale = rsqrtf(block_sum(squares) / columns + 1e-5f);
    for (int i = threadIdx.x; i < columns; i += 128) output[i] = (x[i] - mean) * scale;
}

void solve(const float* x, float* output, int rows, int columns) { normalize<<<rows, 128>>>(x, output, columns); }
