__global__ void scan(const float* x, float* output, int columns) {
    __shared__ float warps[4];
    x += blockIdx.x * columns, output += blockIdx.x * columns;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    float carry = 0;
    for (int start = 0; start < columns; start += 128) {
        int i = start + threadIdx.x;
        float sum = i < columns ? x[i] : 0;
        for (int step = 1; step < 32; step *= 2) {
            float before = __shfl_up_sync(~0u, sum, step);
            if (lane >= step) sum += before;
        }
        if (lane == 31) warps[warp] = sum;
        __syncthreads();
        for (int other = 0; other < warp; ++other) sum += warps[other];
        if (i < columns) output[i] = carry + sum;
        carry += warps[0] + warps[1] + warps[2] + warps[3];
        // Fault 1: a barrier is missing between tiles. https://github.com/ggml-org/llama.cpp/pull/18448
        if (FAULT != 1) __syncthreads();
    }
}

void solve(const float* x, float* output, int rows, int columns) { scan<<<rows, 128>>>(x, output, columns); }
