__global__ void logsumexp(const float* x, float* output, int columns) {
    __shared__ float total;
    x += blockIdx.x * columns;
    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x % 32; i < columns; i += 32) top = fmaxf(top, x[i]);
    for (int step = 16; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    if (isinf(top)) top = 0;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += expf(x[i] - top);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
    __syncthreads();
    if (threadIdx.x == 0) output[blockIdx.x] = top + logf(total);
}

void solve(const float* x, float* output, int rows, int columns) {
    // Fault 1: a full mask shuffles a partial warp. https://github.com/NVlabs/cuda-oxide/issues/1310
    int threads = FAULT == 1 ? max(columns, 32) : (columns + 31) / 32 * 32;
    logsumexp<<<rows, min(threads, 128)>>>(x, output, columns);
}
