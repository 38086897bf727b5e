__global__ void gemv(const float* a, const float* x, float* output, int rows, int columns) {
    __shared__ float sums[64];
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        float own = 0;
        for (int i = threadIdx.x; i < columns; i += 64) own += a[row * columns + i] * x[i];
        sums[threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int i = 1; i < 64; ++i) own += sums[i];
            output[row] = own;
        }
        // Fault 1: the next row overwrites sums that are being read. https://github.com/NVIDIA/cuml/pull/6578
        if (FAULT != 1) __syncthreads();
    }
}

void solve(const float* a, const float* x, float* output, int rows, int columns) {
    gemv<<<min(rows, 1024), 64>>>(a, x, output, rows, columns);
}
