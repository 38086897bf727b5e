__global__ void sum(const float* x, float* output, int n) {
    __shared__ volatile float sums[256];
    int thread = threadIdx.x;
    float own = 0;
    for (int i = blockIdx.x * 256 + thread; i < n; i += gridDim.x * 256) own += x[i];
    sums[thread] = own;
    for (int step = 128; step > 0; step /= 2) {
        // Fault 1: the last warp is trusted to run in lockstep. https://github.com/ORNL/HeCBench/issues/91
        if (step >= 32 || FAULT != 1) __syncthreads();
        if (thread < step) sums[thread] += sums[thread + step];
    }
    if (thread == 0) atomicAdd(output, sums[0]);
}

void solve(const float* x, float* output, int n) {
    cudaMemsetAsync(output, 0, sizeof(float));
    sum<<<8, 256>>>(x, output, n);
}
